//! The printed commands, run by a shell with Kafka's own tools.

use std::fs;

use kafka_claim_check::limits::{self, Check};
use tokio::process::Command;

use super::{cluster, services};
use crate::support::kafka::Topic;
use crate::support::{deadline, unique, until};

const SIZE: usize = 10_000_000;

/// What Kafka's scripts of these names do.
const TOOLS: &str = r#"
    tool() { java -XX:TieredStopAtLevel=1 org.apache.kafka.tools."$@"; }
    kafka-console-producer.sh() { tool ConsoleProducer "$@"; }
    kafka-console-consumer.sh() { tool consumer.ConsoleConsumer "$@"; }
    kafka-topics.sh() { tool TopicCommand "$@"; }
    kafka-configs.sh() { tool ConfigCommand "$@"; }
"#;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn kafkas_own_tools_carry_the_record_with_the_printed_settings() {
    deadline(async {
        let (topic, folder) = (Topic::real(1, &[]).await, tempfile::tempdir().unwrap());
        let (cluster, classpath) = (cluster(&topic).await, services(&["classpath", "kafka"]));
        let report = Check::new(&topic.name, SIZE).run(&cluster).await.unwrap();
        let snippet = |client| &report.snippets.iter().find(|snippet| snippet.client == client).unwrap().text;
        let shell = async |command: &str| {
            let mut bash = Command::new("bash");
            bash.args(["-c", &format!("{TOOLS}{command}")]).env("CLASSPATH", &classpath).current_dir(&folder);
            bash.kill_on_drop(true).output().await.unwrap()
        };
        let run = async |command: &str| {
            let output = shell(command).await;
            assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
            output.stdout
        };
        let line = [vec![b'x'; SIZE], vec![b'\n']].concat();
        fs::write(folder.path().join("line"), &line).unwrap();

        let new = unique("topic");
        run(&snippet("New topic").replace(&topic.name, &new)).await;
        run(snippet("Existing topic")).await;
        for topic in [&new, &topic.name] {
            until(async || limits::largest_threshold(&cluster, topic, 0).await.is_ok_and(|largest| largest > SIZE))
                .await;
        }

        let (bare_producer, _) = snippet("Console producer").split_once(" --producer-property").unwrap();
        let refused = shell(&format!("{bare_producer} --sync <line")).await;
        assert!(String::from_utf8_lossy(&refused.stderr).contains("RecordTooLargeException"));

        run(&format!("{} --sync <line", snippet("Console producer"))).await;
        let consumed = run(&format!("{} --from-beginning --max-messages 1", snippet("Console consumer"))).await;
        assert!(consumed.ends_with(&line));

        // The Java clients' settings are the ones that have just worked.
        for (java, console) in [("Java producer", "Console producer"), ("Java consumer", "Console consumer")] {
            assert_eq!(
                Vec::from_iter(snippet(java).lines()),
                Vec::from_iter(snippet(console).split(' ').skip(6).step_by(2))
            );
        }
    })
    .await;
}
