//! The `claim-check` command. It parses and prints; the library does the work.

mod commands;
mod metrics_file;
mod options;
mod output;
mod signal;

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::commands::{completions, consume, copy, erase, gateway, gc, inspect, limits, link, produce, status, verify};
use crate::output::{ClosedPipe, Output};

const EXAMPLES: &str = "\
Examples:
  claim-check produce -b localhost:9092 -t videos --store s3://bucket/payloads holiday.mp4
  claim-check consume -b localhost:9092 -t videos --store s3://bucket/payloads --out downloads -e
  claim-check gateway -b localhost:9092 --store s3://bucket/payloads
  claim-check inspect -b localhost:9092 -t videos
  claim-check status -b localhost:9092 -t videos --store s3://bucket/payloads -G viewers
  claim-check limits check -b localhost:9092 -t images --size 5MB
  claim-check gc -b localhost:9092 --all-topics --store s3://bucket/payloads --delete

Exit status: 0 fine, 1 failed or found a problem, 2 wrong usage.";

/// Send files of any size through Kafka, by way of an object store.
#[derive(Parser)]
#[command(name = "claim-check", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print results as JSON, one object per line
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,

    /// Log to standard error. Give it twice for debug messages
    #[arg(short, long, global = true, action = clap::ArgAction::Count, help_heading = "Output")]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    Produce(produce::Produce),
    Consume(consume::Consume),
    Gateway(gateway::Gateway),
    Inspect(inspect::Inspect),
    Status(status::Status),
    Erase(erase::Erase),
    Copy(copy::Copy),
    Link(link::Link),
    #[command(subcommand)]
    Limits(limits::Limits),
    Verify(verify::Verify),
    Gc(gc::Gc),
    Completions(completions::Completions),
}

fn main() -> ExitCode {
    let Cli { command, json, verbose } = Cli::parse();
    let level = match verbose {
        0 => LevelFilter::OFF,
        1 => LevelFilter::INFO,
        _ => LevelFilter::DEBUG,
    };
    // Always warn of a writer note that failed: it leaves objects less protected from another cluster's `gc`.
    let mut filter =
        Targets::new().with_default(level).with_target("kafka_claim_check::store::note_schedule", LevelFilter::WARN);
    if let Command::Gateway(_) = command {
        // A server has no other way to tell. The debug lines of other crates can hold a signed request.
        filter = Targets::new()
            .with_default(LevelFilter::WARN)
            .with_target("kafka_claim_check", level.max(LevelFilter::INFO));
    }
    let log = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(false);
    tracing_subscriber::registry().with(log).with(filter).init();

    match run(command, Output::new(json)) {
        Ok(status) => status,
        Err(error) if error.is::<ClosedPipe>() => ExitCode::SUCCESS,
        Err(error) => {
            output::note("error", output::describe(&*error));
            if error.is::<Usage>() { ExitCode::from(2) } else { ExitCode::FAILURE }
        }
    }
}

fn run(command: Command, output: Output) -> Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let status = runtime.block_on(async {
        match command {
            Command::Produce(command) => command.run(output).await,
            Command::Consume(command) => command.run(output).await,
            Command::Gateway(command) => command.run(output).await,
            Command::Inspect(command) => command.run(output).await,
            Command::Status(command) => command.run(output).await,
            Command::Erase(command) => command.run(output).await,
            Command::Copy(command) => command.run(output).await,
            Command::Link(command) => command.run(output).await,
            Command::Limits(command) => command.run(output).await,
            Command::Verify(command) => command.run(output).await,
            Command::Gc(command) => command.run(output).await,
            Command::Completions(command) => command.run(output).await,
        }
    });
    // Allow time to remove a temporary file. Without a timeout, a blocked read of standard input would never end.
    runtime.shutdown_timeout(Duration::from_secs(1));
    status
}

/// A mistake on the command line that clap cannot see, or would report by repeating a secret.
#[derive(Debug)]
struct Usage(&'static str);

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for Usage {}
