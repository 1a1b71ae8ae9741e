//! `claim-check erase`

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args};
use kafka_claim_check::operator::{self, ErasedRecord};
use serde_json::json;

use crate::Usage;
use crate::options::store::StoreArgs;
use crate::options::topics::TopicsArgs;
use crate::output::{self, Output, position, printable};
use crate::signal::unless_stopped;

const EXAMPLES: &str = "\
Examples:
  claim-check erase -b localhost:9092 -t videos --store s3://bucket/payloads --key user-7
  claim-check erase -b localhost:9092 --all-topics --store s3://bucket/payloads --key user-7 --delete
  claim-check erase -b localhost:9092 -t videos --store s3://bucket/payloads --at 0:1234 --delete

Exit status: 0 all erased, 3 only inline values remain, 1 a stored payload remains, 2 wrong usage.";

/// The exit status if every stored payload could be erased, and some values are in the records themselves.
const ONLY_INLINE_REMAIN: u8 = 3;

const MAY_REMAIN: [&str; 4] = [
    "the records' keys and headers, which are in Kafka",
    "earlier values that compaction has replaced, until `gc` collects them",
    "copies that were uploaded again, to this or another topic",
    "old versions, soft-deleted objects, replicas and backups",
];

/// Delete the payloads of chosen records, so that consumers skip them. A dry run without --delete
#[derive(Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("records").required(true).args(["key", "at"]))]
pub struct Erase {
    /// Select every record with this key. This reads the whole of each topic
    #[arg(short, long)]
    key: Option<OsString>,

    /// Select the record at this position
    #[arg(long, value_name = "PARTITION:OFFSET", value_parser = crate::options::partition_and_offset)]
    at: Option<(i32, i64)>,

    /// Erase the payloads instead of only listing them
    #[arg(long)]
    delete: bool,

    #[command(flatten)]
    kafka: TopicsArgs,

    #[command(flatten)]
    store: StoreArgs,
}

impl Erase {
    pub async fn run(self, mut output: Output) -> Result<ExitCode> {
        let key = self.key.clone().unwrap_or_default().into_encoded_bytes();
        let erase = match (self.at, self.kafka.single()) {
            (Some((partition, offset)), Some(topic)) => operator::Erase::at(topic, partition, offset),
            (Some(_), None) => bail!(Usage("--at is a position in one topic")),
            (None, _) => self.kafka.select(
                || operator::Erase::key_in_all_topics(key.clone()),
                |topic| operator::Erase::key(topic, key.clone()),
                operator::Erase::topic,
            ),
        };
        let (cluster, ()) = tokio::try_join!(self.kafka.connect(true), self.store.check_reachable())?;
        let erase = erase.delete(self.delete).on_progress(output::cleanup_progress());
        let store = self.store.builder()?.build()?;
        let erased = unless_stopped(erase.run(&cluster, &store)).await?.context("interrupted: run it again")??;
        drop(erase);

        let done = if self.delete { "erased" } else { "would erase" };
        for ErasedRecord { topic, partition, offset, uri, refusal, is_inline, is_missing, .. } in &erased.records {
            let refusal = refusal.as_ref().map(|refusal| output::describe(refusal));
            let url = uri.as_deref().unwrap_or("");
            let outcome = match &refusal {
                Some(why) => format!("not erased: {why}"),
                None if *is_missing => format!("{done} {url} (not found in the store)"),
                None => format!("{done} {url}"),
            };
            let json = json!({
                "topic": topic,
                "partition": partition,
                "offset": offset,
                "uri": uri,
                "erased": self.delete && refusal.is_none(),
                "inline": is_inline,
                "missing": is_missing,
                "error": refusal,
            });
            output.report(&format!("{}\t{}", position(topic, *partition, *offset), printable(&outcome)), json).await?;
        }

        let found = erased.records.len();
        let refused = erased.records.iter().filter(|it| it.refusal.is_some()).count();
        let inline = erased.records.iter().filter(|it| it.is_inline).count();
        let missing = erased.records.iter().filter(|it| it.is_missing).count();
        let mut text = format!("Of {found} records, {done} {}.", found - refused);
        if missing > 0 {
            text +=
                &format!(" The store lacked {missing} of the objects: check that it is the right one, and is mounted.");
        }
        if !self.delete {
            text += " This was a dry run: add --delete.";
        }
        if !erased.other_topics.is_empty() {
            let topics = erased.other_topics.join(", ");
            text += &format!(" These topics have payloads too, and were not searched (use --all-topics): {topics}.");
        }
        text += &format!(" These may remain:\n- {}", MAY_REMAIN.join("\n- "));
        let json = json!({
            "records": found,
            "refused": refused,
            "inline": inline,
            "missing": missing,
            "not_searched": erased.other_topics,
            "dry_run": !self.delete,
            "versioned": erased.is_versioned,
            "may_remain": MAY_REMAIN,
        });
        output.report(&text, json).await?;
        if erased.is_versioned {
            output::note(
                "warning",
                "the bucket is versioned or has soft delete, and may keep these payloads until they are purged there",
            );
        }
        if found == 0 {
            output::note("warning", "no record with a value was found");
        }
        Ok(match refused {
            0 => ExitCode::SUCCESS,
            _ if refused == inline => ONLY_INLINE_REMAIN.into(),
            _ => ExitCode::FAILURE,
        })
    }
}
