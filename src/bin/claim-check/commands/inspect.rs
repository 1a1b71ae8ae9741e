//! `claim-check inspect`

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use kafka_claim_check::Reference;
use kafka_claim_check::internal::{TOOL_SOFTWARE_NAME, is_marked};
use kafka_claim_check::rdkafka::Message;
use kafka_claim_check::rdkafka::consumer::{Consumer, StreamConsumer};
use serde_json::{Value, json};

use crate::options::kafka::KafkaArgs;
use crate::options::range::RangeArgs;
use crate::options::sign_in::SignIn;
use crate::output::{self, Output, position, printable};
use crate::signal::unless_stopped;

const EXAMPLES: &str = "\
Examples:
  claim-check inspect -b localhost:9092 -t videos
  claim-check inspect -b localhost:9092 -t videos -p 0 -o -10 --json";

/// List a topic's records: position, key, size, and where the payload is. Needs no store
#[derive(Args)]
#[command(after_help = EXAMPLES, mut_arg("exit", |exit| exit.hide(true)))]
pub struct Inspect {
    /// Wait for new records at the end of the topic
    #[arg(short, long, conflicts_with = "exit")]
    follow: bool,

    /// Show the key that decrypts each encrypted object
    #[arg(long)]
    show_encryption_keys: bool,

    #[command(flatten)]
    kafka: KafkaArgs,

    #[command(flatten)]
    range: RangeArgs,
}

impl Inspect {
    pub async fn run(mut self, mut output: Output) -> Result<ExitCode> {
        self.range.exit = !self.follow;
        let selection = self.range.select(&self.kafka.topic, None)?;
        let mut config = self.kafka.cluster.config(&[("client.software.name", TOOL_SOFTWARE_NAME)])?;
        selection.configure(&mut config)?;
        let (cluster, partitions) = self.kafka.connect(&config, self.range.partition).await?;
        let (mut records, starts) = selection.begin(&cluster, &config, &partitions).await?;
        let consumer: StreamConsumer<SignIn> = config.create_with_context(SignIn)?;
        consumer.assign(&starts)?;

        let mut status = ExitCode::SUCCESS;
        let list = async {
            while let Some(record) = records.next(&consumer).await? {
                let reference = Reference::from_message(&record);
                if reference.is_err() {
                    status = ExitCode::FAILURE;
                }
                let (text, json) = self.describe(&record, reference);
                output.result(&text, json).await?;
            }
            anyhow::Ok(())
        };
        unless_stopped(list).await?.transpose()?;
        Ok(status)
    }

    fn describe(
        &self,
        record: &impl Message,
        reference: kafka_claim_check::Result<Option<Reference>>,
    ) -> (String, Value) {
        let topic = record.topic();
        let partition = record.partition();
        let offset = record.offset();
        let mut json = json!({
            "topic": topic,
            "partition": partition,
            "offset": offset,
            "timestamp": record.timestamp().to_millis(),
            "key": record.key().map(String::from_utf8_lossy),
            "headers": output::headers(record.headers()),
        });
        let is_unmarked = !is_marked(record) && record.payload().is_some_and(Reference::resembles);
        if is_unmarked {
            json["unmarked"] = json!(true);
        }
        let (kind, size, place) = match (reference, record.payload()) {
            (Ok(Some(reference)), _) => ("stored", Some(reference.size()), self.stored(&reference, &mut json)),
            (Ok(None), Some(payload)) if is_unmarked => {
                ("inline", Some(payload.len() as u64), "inline, but looks like a reference without its header".into())
            }
            (Ok(None), Some(payload)) => ("inline", Some(payload.len() as u64), "inline".into()),
            (Ok(None), None) => ("tombstone", None, "tombstone".into()),
            (Err(error), _) => {
                let reason = output::describe(&error);
                json["error"] = json!(reason);
                ("unreadable", None, format!("unreadable: {reason}"))
            }
        };
        json["kind"] = json!(kind);
        json["size"] = json!(size);

        let key = record.key().map_or("-".into(), |key| format!("{:?}", String::from_utf8_lossy(key)));
        let size = size.map_or("-".into(), |size| size.to_string());
        (format!("{}\t{key}\t{size}\t{}", position(topic, partition, offset), printable(&place)), json)
    }

    fn stored(&self, reference: &Reference, json: &mut Value) -> String {
        json["uri"] = json!(reference.uri());
        json["checksum"] = json!(reference.checksum());
        json["encoding"] = json!(reference.encoding());
        json["stored_size"] = json!(reference.stored_size());
        let key = if self.show_encryption_keys { reference.expose_key() } else { None };
        if let Some(key) = key {
            json["encryption_key"] = json!(key);
        }
        [vec![reference.uri()], reference.encoding(), Vec::from_iter(key)].concat().join(" ")
    }
}
