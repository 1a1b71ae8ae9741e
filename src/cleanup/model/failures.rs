//! What the scan makes of a topic that is hard or impossible to read whole.

use super::*;
use crate::scan::STALL_TIMEOUT;

const STILL: Rates = Rates { append: 0, commit: 0, copy: 0, compact: 0, trim: 0, elect: 0, batch: 1 };

fn mark_phase(cluster: &Model, scope: ScanScope) -> MarkPhase<Model> {
    MarkPhase::new(ClusterScan::new(cluster.clone(), scope), Vec::new(), ProgressCallback::default())
}

/// Scans the topics `a` and `b`, lets `change` act, adds a record to each partition, and scans again. Returns whether
/// each topic may then be collected.
fn collectable_after(is_independent: bool, change: impl FnOnce(&mut Cluster)) -> [bool; 2] {
    let cluster = Cluster::start(3, STILL);
    let topics = BTreeSet::from(["a", "b"].map(str::to_owned));
    let copies = if is_independent { Copies::Nowhere } else { Copies::Anywhere };
    let scope = ScanScope { may_be_absent: topics.clone(), topics, copies, ..ScanScope::default() };
    let mut mark_phase = mark_phase(&cluster, scope);
    mark_phase.catch_up().unwrap();
    change(&mut cluster.borrow_mut());
    for partition in cluster.borrow_mut().topics.values_mut().flatten() {
        partition.append(Entry::Record { key: 0, object: None });
    }
    mark_phase.catch_up().unwrap();
    ["a", "b"].map(|topic| mark_phase.scan_error_for(topic).is_none())
}

#[test]
fn a_topic_that_cannot_be_read_whole_stops_the_others_unless_they_are_independent() {
    let changes: [fn(&mut Cluster); 5] = [
        |cluster| cluster.recreated = Some("b"),
        |cluster| cluster.unreadable = Some("b"),
        |cluster| drop(cluster.topics.remove("b")),
        |cluster| drop(cluster.topics.get_mut("b").unwrap().pop()),
        |cluster| {
            *cluster.topics.get_mut("b").unwrap().iter_mut().max_by_key(|it| it.end).unwrap() = Partition::default()
        },
    ];
    assert_eq!(collectable_after(false, |_| {}), [true, true]);
    for change in changes {
        assert_eq!(collectable_after(true, change), [true, false]);
        assert_eq!(collectable_after(false, change), [false, false]);
    }
}

#[test]
fn an_offset_out_of_range_that_no_trim_explains_is_taken_for_a_truncation() {
    assert_eq!(collectable_after(true, |cluster| cluster.unexplained_errors = 1), [false, false]);
}

#[test]
fn a_named_topic_that_a_pattern_matches_too_is_scanned_and_no_other_topic_is() {
    let cluster = Cluster::start(3, STILL);
    cluster.borrow_mut().topics.insert("__consumer_offsets".into(), vec![Partition::default()]);
    let copies = Copies::Matching(regex::RegexSet::new(["^a$|offsets"]).unwrap());
    let scope = ScanScope { topics: ["a".to_owned()].into(), copies, ..ScanScope::default() };
    let mut mark_phase = mark_phase(&cluster, scope);
    mark_phase.catch_up().unwrap();
    assert_eq!(Vec::from_iter(mark_phase.home.scanner.topics.keys()), ["a"]);
}

#[test]
fn a_trim_explains_one_error_and_no_more() {
    let after_errors = |errors| {
        collectable_after(true, |cluster| {
            let partition = &mut cluster.topics.get_mut("a").unwrap()[0];
            partition.append(Entry::TransactionMarker);
            partition.trim(partition.end);
            cluster.unexplained_errors = errors;
        })
    };
    // After the first error the topics are read one at a time, so the second fails only one.
    assert_eq!([1, 2].map(after_errors), [[true, true], [false, true]]);
}

#[test]
fn logs_whose_last_offsets_hold_no_record_are_read_to_their_ends_without_a_stall() {
    let cluster = Cluster::start(3, STILL);
    cluster.borrow_mut().topics.values_mut().flatten().for_each(|partition| partition.end += 10);
    let scope = ScanScope { topics: ["a", "b"].map(str::to_owned).into(), ..ScanScope::default() };
    let mut mark_phase = mark_phase(&cluster, scope);
    assert_eq!(mark_phase.catch_up().unwrap().len(), usize::from(OBJECTS) - 1);
    assert!(mark_phase.scan_error_for("a").is_none());
    assert!(cluster.now() - cluster.borrow().began < STALL_TIMEOUT);
}

#[test]
fn a_topic_of_copies_that_is_deleted_or_recreated_stops_nothing() {
    for is_recreated in [false, true] {
        let cluster = Cluster::start(3, STILL);
        let mut mark_phase =
            mark_phase(&cluster, ScanScope { topics: ["a".to_owned()].into(), ..ScanScope::default() });
        mark_phase.catch_up().unwrap();
        let mut changed = cluster.borrow_mut();
        changed.topics.remove("b");
        if is_recreated {
            changed.recreated = Some("b");
            changed.topics.insert("b".into(), vec![Partition::default()]);
            changed.topics.get_mut("b").unwrap()[0].append(Entry::Record { key: 0, object: Some(0) });
        }
        drop(changed);
        assert_eq!(mark_phase.catch_up().unwrap().contains(&id(0)), is_recreated);
        assert!(mark_phase.scan_error_for("a").is_none());
    }
}
