//! Which records to read: where to start, and when to stop.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use chrono::DateTime;
use clap::{Args, value_parser};
use kafka_claim_check::internal::Selection;
use kafka_claim_check::operator::Start;

use crate::Usage;

#[derive(Args)]
#[command(next_help_heading = "Records")]
pub struct RangeArgs {
    /// Read only this partition
    #[arg(short, long, value_parser = value_parser!(i32).range(0..))]
    pub partition: Option<i32>,

    /// Start each partition at: beginning, end, an offset, -N for its last N records, or s@TIME (milliseconds or RFC 3339) [default: beginning]
    #[arg(short, long, allow_negative_numbers = true, value_parser = offset)]
    pub offset: Option<Start>,

    /// Stop after this many records
    #[arg(short, long)]
    pub count: Option<u64>,

    /// Stop at the end of the topic
    #[arg(short, long)]
    pub exit: bool,
}

impl RangeArgs {
    pub fn select(&self, topic: &str, group: Option<&str>) -> Result<Selection, Usage> {
        if group.is_some() && !matches!(self.offset, None | Some(Start::Beginning | Start::End)) {
            return Err(Usage("a group resumes where it left off: with -G, -o is beginning or end"));
        }
        let (topic, group) = (topic.to_owned(), group.map(str::to_owned));
        Ok(Selection { topic, start: self.offset.clone(), group, count: self.count, stops_at_end: self.exit })
    }
}

fn offset(text: &str) -> Result<Start> {
    let text = text.trim().to_ascii_uppercase();
    Ok(match (&*text, text.strip_prefix("S@")) {
        ("BEGINNING", _) => Start::Beginning,
        ("END", _) => Start::End,
        (_, Some(time)) => Start::Time(match time.parse::<u64>() {
            Ok(millis) => UNIX_EPOCH + Duration::from_millis(millis.min(i64::MAX.cast_unsigned())),
            Err(_) => DateTime::parse_from_rfc3339(time)
                .context("expected milliseconds, or a time such as 2026-01-31T09:00:00Z")?
                .into(),
        }),
        (number, None) => match number.parse::<i64>().context("expected beginning, end, a number or s@TIME")? {
            back @ ..0 => Start::Last(back.unsigned_abs()),
            offset => Start::Offset(offset),
        },
    })
}
