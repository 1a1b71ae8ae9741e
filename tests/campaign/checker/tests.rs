use super::Anomaly::*;
use super::*;
use crate::history::Objects;
use crate::topics::INLINE_PARTITION;
use crate::topics::Topic::{Compacted, Copy, Input, Mixed, Output, Unclean};

const A: (At, Id) = (At(0, 0), Id(1, 0));
const B: (At, Id) = (At(0, 2), Id(1, 1));
const C: (At, Id) = (At(0, 3), Id(1, 2));
const GROUP: Group = Group::Sequential;

fn handed(group: Group, (at, id): (At, Id)) -> Event {
    Event::Handed(group, at, id)
}

fn done(group: Group, (at, id): (At, Id)) -> Event {
    Event::Done(group, at, id, crc32fast::hash(&id.payload()))
}

impl History {
    /// Each entry comes a second after the one before.
    fn push(&mut self, process: u32, event: Event) {
        let micros = self.entries.iter().map(|entry| entry.micros).max().unwrap_or(0) + 1_000_000;
        self.entries.push(Entry { micros, process, event });
    }

    fn find(&mut self, event: Event) -> &mut Entry {
        self.entries.iter_mut().find(|entry| entry.event == event).unwrap()
    }

    fn skip(&mut self, group: Group, record: (At, Id)) {
        self.entries.retain(|entry| entry.event != handed(group, record) && entry.event != done(group, record));
    }

    fn log(&mut self, topic: Topic) -> &mut crate::history::Log {
        self.logs.get_mut(&topic).unwrap()
    }
}

/// The anomalies of a clean history, once `spoil` has changed it. `GROUP`'s member is process 2.
fn after(spoil: impl FnOnce(&mut History)) -> Vec<Anomaly> {
    let objects = Objects {
        referenced: [("x".to_owned(), (Input, A.1))].into(),
        stored: ["x".to_owned()].into(),
        erased: [].into(),
    };
    let mut history = History {
        entries: Vec::new(),
        logs: Topic::ALL.map(|topic| (topic, [A, B, C].into())).into(),
        before_cleanup: objects.clone(),
        after_cleanup: objects,
    };
    [A, B, C].into_iter().for_each(|(at, id)| history.push(1, Event::Acknowledged(Input, at, id)));
    for (group, process) in Group::all().zip(2..) {
        for record in [A, B, C] {
            history.push(process, handed(group, record));
            history.push(process, done(group, record));
        }
        history.push(0, Event::Committed(group, At(0, 4)));
    }
    spoil(&mut history);
    check(&history).into_iter().collect()
}

fn with(process: u32, event: Event) -> Vec<Anomaly> {
    after(|history| history.push(process, event))
}

#[test]
fn a_clean_history_may_have_gaps_repeats_after_a_restart_and_unsent_records() {
    let allowed = [
        Event::Restarted(0),
        handed(GROUP, B),
        handed(GROUP, C),
        Event::NotSent(Input, Id(1, 3)),
        Event::Aborted(Id(9, 1)),
        Event::InTransaction(A.0, Id(9, 0)),
    ];
    assert_eq!(after(|history| allowed.into_iter().for_each(|event| history.push(2, event))), []);
}

#[test]
fn a_producers_anomalies_are_found() {
    let new = Id(1, 3);
    assert_eq!(with(1, Event::Acknowledged(Input, At(0, 4), new)), [Lost(Input, new)]);
    assert_eq!(with(1, Event::Acknowledged(Input, At(0, -1001), new)), [Lost(Input, new)]);
    assert_eq!(with(1, Event::Acknowledged(Unclean, At(0, 4), new)), []);
    assert_eq!(with(1, Event::NotSent(Input, B.1)), [NotSentYetArrived(Input, B.1)]);
    assert_eq!(with(1, Event::Crashed("panic".into())), [Crashed(1, "panic".into())]);
    for topic in [Input, Output, Copy] {
        let swapped = after(|history| history.log(topic).extend([(B.0, C.1), (C.0, B.1)]));
        assert!(swapped.contains(&ProducedOutOfOrder(topic, C.0)));
    }
}

#[test]
fn a_repeat_in_the_input_is_excused_only_after_a_delivery_timed_out() {
    let repeat = |history: &mut History| history.log(Input).extend([(At(0, 1), A.1)]);
    assert!(after(repeat).contains(&ProducedOutOfOrder(Input, At(0, 1))));
    let excused = after(|history| (repeat(history), history.push(1, Event::OutcomeUnknown(Input))).0);
    assert!(!excused.contains(&ProducedOutOfOrder(Input, At(0, 1))) && excused.contains(&NeverCopied(Input, A.1)));
}

#[test]
fn a_consumers_anomalies_are_found() {
    let skipped = after(|history| history.skip(GROUP, B));
    assert_eq!(skipped, [NeverDelivered(GROUP, B.1), DeliveredOutOfOrder(GROUP, C.0), CommittedBeforeDone(GROUP, B.0)]);
    assert_eq!(with(2, handed(GROUP, C)), [DeliveredOutOfOrder(GROUP, C.0)]);
    assert_eq!(with(99, Event::Done(GROUP, A.0, A.1, 7)), [WrongPayload(GROUP, A.0)]);
    assert_eq!(with(99, done(GROUP, (A.0, B.1))), [WrongPayload(GROUP, A.0)]);
    assert_eq!(with(99, Event::Unresolved(GROUP, A.0, "Missing".into())), [Unresolved(GROUP, A.0, "Missing".into())]);
}

#[test]
fn an_erased_record_may_be_passed_over_in_its_own_topic_alone() {
    let erased_in = |topic| after(|history| (history.skip(GROUP, B), history.push(1, Event::Erasing(topic, B.1))).0);
    assert_eq!(erased_in(Input), []);
    assert!(erased_in(Output).contains(&NeverDelivered(GROUP, B.1)));
    let without_a_marker = after(|history| (history.skip(GROUP, A), history.push(1, Event::Erasing(Input, A.1))).0);
    assert!(without_a_marker.contains(&NeverDelivered(GROUP, A.1)));
    assert_eq!(with(1, Event::Erased("x".into())), [ErasedYetStored("x".into())]);
}

#[test]
fn a_record_that_kafka_dropped_is_excused_only_if_it_went_before_the_group_passed_it() {
    let group = Group::Of(Compacted);
    let last_seen_at = |micros| {
        after(|history| {
            history.skip(group, B);
            history.log(Compacted).remove(&B.0);
            history.entries.push(Entry { micros, process: 0, event: Event::Snapshot(Compacted, vec![A, B, C]) });
        })
    };
    assert_eq!(last_seen_at(0), []);
    assert_eq!(last_seen_at(u64::MAX), [NeverDelivered(group, B.1)]);
}

#[test]
fn a_new_record_at_a_reused_offset_must_be_delivered() {
    let new = Id(1, 3);
    assert_eq!(
        after(|history| _ = history.log(Unclean).insert(C.0, new)),
        [Group::Resuming, Group::Of(Unclean)].map(|group| NeverDelivered(group, new))
    );
}

#[test]
fn a_new_record_at_a_reused_offset_is_excused_only_if_another_member_resumed_past_it() {
    let (new, next) = (Id(1, 3), (At(0, 4), Id(1, 4)));
    let is_missed = |by_another: bool| {
        let anomalies = after(|history| {
            history.log(Unclean).extend([(C.0, new), next]);
            let reader = history.find(done(Group::Resuming, C)).process;
            history.push(if by_another { 99 } else { reader }, done(Group::Resuming, next));
        });
        anomalies.contains(&NeverDelivered(Group::Resuming, new))
    };
    assert!(is_missed(false) && !is_missed(true));
}

#[test]
fn a_record_that_kafka_lost_and_brought_back_is_excused_only_if_the_group_got_its_replacement() {
    let (missed, other) = (Id(1, 3), C.1);
    let acknowledged_in_turn = |ids: [Id; 2]| {
        after(|history| {
            ids.into_iter().for_each(|id| history.push(1, Event::Acknowledged(Unclean, C.0, id)));
            history.log(Unclean).insert(C.0, missed);
        })
    };
    assert_eq!(acknowledged_in_turn([missed, other]), []);
    let both_groups = [Group::Resuming, Group::Of(Unclean)].map(|group| NeverDelivered(group, missed));
    assert_eq!(acknowledged_in_turn([other, missed]), both_groups);
    assert_eq!(acknowledged_in_turn([missed, Id(1, 4)]), both_groups);
}

#[test]
fn a_commit_that_is_early_or_never_comes_is_found() {
    assert_eq!(after(|history| history.find(done(GROUP, B)).micros = u64::MAX), [CommittedBeforeDone(GROUP, B.0)]);
    let stuck = after(|history| history.find(Event::Committed(GROUP, At(0, 4))).event = Event::Committed(GROUP, C.0));
    assert_eq!(stuck, [NeverResumed(GROUP, 0)]);
}

#[test]
fn a_healthy_partition_that_makes_no_progress_is_found() {
    let delivered_every = |seconds: i64| {
        let anomalies = after(|history| {
            for offset in 0..60 {
                let record = (At(INLINE_PARTITION, offset), Id(50, offset as u64));
                history.push(50, Event::Acknowledged(Mixed, record.0, record.1));
                if offset % seconds == 0 {
                    history.push(51, handed(Group::Of(Mixed), record));
                }
            }
        });
        anomalies.into_iter().find(|anomaly| matches!(anomaly, Starved(_)))
    };
    assert_eq!([10, 30].map(delivered_every), [None, Some(Starved(30))]);
}

#[test]
fn the_anomalies_of_copies_are_found() {
    let aborted = [Event::Aborted(Id(9, 0)), Event::InTransaction(A.0, Id(9, 0))];
    assert_eq!(after(|history| aborted.into_iter().for_each(|event| history.push(4, event))), [AbortedYetSeen(A.0)]);
    assert_eq!(with(99, done(Group::Of(Output), (At(0, 1), A.1))), [AbortedYetSeen(At(0, 1))]);
    let moved = after(|history| *history.log(Copy) = [A, B, (At(1, 0), C.1)].into());
    assert!(moved.contains(&NeverCopied(Mixed, C.1)) && moved.contains(&CopiedTwice(C.1)));
    let repeated = |topic| after(|history| _ = history.log(topic).insert(C.0, B.1));
    assert!(repeated(Output).contains(&CopiedTwice(B.1)) && repeated(Output).contains(&NeverCopied(Input, C.1)));
    assert!(!repeated(Copy).contains(&CopiedTwice(B.1)) && repeated(Copy).contains(&NeverCopied(Mixed, C.1)));
}

#[test]
fn the_stores_anomalies_are_found() {
    let replace = |objects: &mut Objects| objects.stored = ["y".to_owned()].into();
    assert_eq!(after(|history| replace(&mut history.after_cleanup)), [ReferenceWithoutObject(Input, A.1)]);
    let both = after(|history| [&mut history.before_cleanup, &mut history.after_cleanup].into_iter().for_each(replace));
    assert_eq!(both, [ReferenceWithoutObject(Input, A.1), Orphan("y".into())]);
}

#[test]
fn a_leak_is_found_and_a_spike_is_not() {
    let sampled = |mib: fn(u64) -> u64| {
        after(|history| (0..60).for_each(|second| history.push(1, Event::ResidentKib(mib(second) << 10))))
    };
    assert_eq!(sampled(|second| 20 + 2 * second), [MemoryGrew(1)]);
    assert_eq!(sampled(|second| if second % 10 < 8 { 20 + 2 * second } else { 20 }), []);
}
