//! What is deleted when, and what is tidied away.

use std::fs;
use std::pin::pin;
use std::sync::Arc;

use kafka_claim_check::ErrorKind;
use tokio::sync::Notify;

use super::*;
use crate::support::faulty::{Faulty, Op};
use crate::support::{assert_waits, deadline};

#[tokio::test]
async fn by_default_an_orphan_is_kept_for_a_day_and_deleted_after_five_minutes() {
    let (topic, place, hour) = (Topic::embedded(1), Place::filesystem(), DAY / 24);
    let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
    let gc = Gc::new(&topic.name).delete(true).adopt(true).on_progress(move |step| report.send(step).unwrap());
    let mut collecting = pin!(run(gc, &topic, &place));

    let (old, young, wait) = deadline(async {
        topic.fill(&place.store(), 0, [200]).await;
        let (old, young) =
            (plant(&place, &name(&topic, DAY + hour)).await, plant(&place, &name(&topic, DAY - hour)).await);
        let collected = run(Gc::new(&topic.name).adopt(true), &topic, &place).await.unwrap();
        assert_eq!((collected.young.count, collected.garbage.count), (1, 1));

        let settles = async {
            assert_eq!(
                (reports.recv().await, reports.recv().await),
                (Some(Progress::Scanned(1)), Some(Progress::Listed(1)))
            );
            let Some(Progress::Settling(wait)) = reports.recv().await else { panic!("it did not settle") };
            wait
        };
        tokio::select! {
            early = &mut collecting => panic!("it did not wait: {early:?}"),
            wait = settles => (old, young, wait),
        }
    })
    .await;
    assert!((150..=300).contains(&wait.as_secs()), "{wait:?}");

    // The clock jumps between the deadlines, which it would otherwise run out.
    let last_part = Duration::from_secs(30);
    advance_clock(wait - last_part).await;
    deadline(async {
        assert_waits(&mut collecting).await;
        assert!(stored(&place).await.contains(&old));
        advance_clock(last_part).await;
        collecting.await.unwrap();
        let stored = stored(&place).await;
        assert!(!stored.contains(&old) && stored.contains(&young), "{stored:?}");
    })
    .await;
}

async fn advance_clock(by: Duration) {
    tokio::time::pause();
    tokio::time::advance(by).await;
    tokio::time::resume();
}

#[tokio::test]
async fn a_run_that_is_cut_short_is_finished_by_the_next_and_neither_reads_a_payload() {
    deadline(async {
        let (topic, faulty) = (Topic::embedded(1), Faulty::default());
        let (store, cluster) = (faulty.store(), cluster(&topic, &[]).await);
        topic.fill(&store, 0, [200]).await;
        for _ in 0..1_500 {
            store.offload(&topic.name, payload(7, 7)).await.unwrap();
        }
        faulty.fail(|request| request.op == Op::Get && [7, 200].contains(&request.size));

        let stop = Arc::new(Notify::new());
        let stopper = stop.clone();
        let first = gc(&topic).adopt(true).on_progress(move |progress| {
            if matches!(progress, Progress::Deleted(_)) {
                stopper.notify_one();
            }
        });
        tokio::select! {
            biased;
            () = stop.notified() => {}
            whole = first.run(&cluster, &store) => panic!("it was not cut short: {whole:?}"),
        }
        let second = gc(&topic).run(&cluster, &store).await.unwrap();
        assert_eq!((second.garbage.count, second.referenced.count), (500, 1));
        assert_eq!(faulty.count(Op::Get), 2, "each run reads the note, and nothing else");
    })
    .await;
}

#[tokio::test]
async fn stale_temporary_files_and_past_days_folders_go_from_a_filesystem() {
    deadline(async {
        let (topic, place) = (Topic::embedded(1), Place::filesystem());
        topic.fill(&place.store(), 0, [200]).await;
        let local = |name: String| std::path::Path::new(&place.url).join(name);
        let (stale, live) = (local(name(&topic, 9 * DAY) + "#1"), local(name(&topic, Duration::ZERO) + "#1"));
        let foreign = local(name(&topic, 5 * DAY) + "#draft");
        let about_to_be_written = local(name(&topic, DAY / 2)).parent().unwrap().to_owned();
        fs::create_dir_all(&about_to_be_written).unwrap();
        for file in [&stale, &live, &foreign] {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "part").unwrap();
        }

        let collected = run(gc(&topic).adopt(true).grace(DAY), &topic, &place).await.unwrap();
        assert_eq!((collected.unfinished.count, collected.unfinished.bytes, collected.folders), (1, 4, 2));
        assert!(!stale.ancestors().nth(2).unwrap().exists());
        assert!(live.exists() && foreign.exists() && about_to_be_written.exists());
    })
    .await;
}

#[cfg(feature = "hdfs")]
#[tokio::test]
#[ignore = "needs HDFS"]
async fn stale_temporary_files_and_past_days_folders_go_from_hdfs() {
    deadline(async {
        let (topic, place) = (Topic::embedded(1), Place::hdfs());
        topic.fill(&place.store(), 0, [200]).await;
        // An upload that is dropped shows what the client really calls its temporary file.
        let abandon = async |age| {
            let path = Path::from(format!("{}/{}", place.prefix, name(&topic, age)));
            drop(place.client.put_multipart(&path).await.unwrap());
        };
        abandon(Duration::ZERO).await;
        plant(&place, &(name(&topic, 5 * DAY) + ".bak")).await;
        let expected = stored(&place).await;
        abandon(9 * DAY).await;
        plant(&place, &name(&topic, 8 * DAY)).await;

        let collected = run(gc(&topic).adopt(true).grace(DAY), &topic, &place).await.unwrap();
        assert_eq!((collected.unfinished.count, collected.garbage.count, collected.folders), (1, 1, 4));
        assert_eq!((expected.len(), stored(&place).await), (3, expected));
        let days = place.client.list_with_delimiter(Some(&place.prefix.clone().join(&*topic.name))).await.unwrap();
        assert_eq!(days.common_prefixes.len(), 2);
    })
    .await;
}

#[cfg(unix)]
#[tokio::test]
async fn no_link_is_followed_out_of_the_store() {
    deadline(async {
        let (topic, place, outside) = (Topic::embedded(1), Place::filesystem(), Place::filesystem());
        topic.fill(&place.store(), 0, [200]).await;
        let local = |place: &Place, name: &str, up| {
            std::path::Path::new(&place.url).join(name).ancestors().nth(up).unwrap().to_owned()
        };
        // Moves the file, or a folder above it, out of the store, and leaves a link.
        let move_out = |name: &str, up| {
            fs::create_dir_all(local(&outside, name, up + 1)).unwrap();
            fs::rename(local(&place, name, up), local(&outside, name, up)).unwrap();
            std::os::unix::fs::symlink(local(&outside, name, up), local(&place, name, up)).unwrap();
        };
        for up in 0..3 {
            let name = name(&topic, DAY * (5 + up as u32));
            plant(&place, &name).await;
            move_out(&name, up);
        }
        assert_eq!(run(gc(&topic), &topic, &place).await.unwrap().garbage.count, 0);

        let listed = name(&topic, 9 * DAY);
        plant(&place, &listed).await;
        let ends = (cluster(&topic, &[]).await, place.store());
        let error =
            run_paused(gc(&topic).adopt(true), ends, settling, async { move_out(&listed, 2) }).await.unwrap_err();
        assert!(error.to_string().contains("by a link"), "{error:?}");

        let linked = Place::filesystem();
        std::os::unix::fs::symlink(local(&outside, &topic.name, 0), local(&linked, &topic.name, 0)).unwrap();
        assert_eq!(run(gc(&topic).adopt(true), &topic, &linked).await.unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(outside.objects().await.len(), 4);
    })
    .await;
}

#[cfg(feature = "s3")]
#[tokio::test]
async fn a_key_that_is_no_path_is_left_alone_wherever_it_sorts() {
    use crate::support::mock_s3::{Behaviour, MockS3};
    deadline(async {
        let (topic, s3) = (Topic::embedded(1), MockS3::start(|_| Behaviour::Serve).await);
        let store = s3.builder().build().unwrap();
        topic.fill(&store, 0, [200]).await;
        let (folder, garbage) = (&topic.name, [8, 9, 10].map(|days| name(&topic, days * DAY)));
        let odd = [
            format!("{folder}//first"),
            format!("{}/../between", garbage[1]),
            format!("{}//between", garbage[1]),
            format!("{folder}/notes//readme.txt"),
        ];
        let odd = [&odd[..], &["/outside/any/folder".into()]].concat();
        let key = |name: &String| format!("/bucket/prefix/{name}");
        s3.state.lock().objects.extend(odd.iter().chain(&garbage).map(|name| (key(name), b"old".to_vec())));

        let everywhere = at_once(Gc::all_topics()).adopt(true);
        let collected = everywhere.run(&cluster(&topic, &[]).await, &store).await.unwrap();
        assert_eq!((collected.referenced.count, collected.garbage.count), (1, 3));
        let is_there = |name| s3.state.lock().objects.contains_key(&key(name));
        assert!(odd.iter().all(is_there) && !garbage.iter().any(is_there));
    })
    .await;
}
