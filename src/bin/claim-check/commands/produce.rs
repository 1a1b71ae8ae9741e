//! `claim-check produce`

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, value_parser};
use kafka_claim_check::internal::parse_size;
use kafka_claim_check::rdkafka::message::{Header, OwnedHeaders};
use kafka_claim_check::rdkafka::producer::FutureRecord;
use kafka_claim_check::rdkafka::producer::future_producer::Delivery;
use kafka_claim_check::{ClaimCheckProducer, DeliveryFuture, Payload};
use serde_json::json;

use crate::Usage;
use crate::options::format::FormatArgs;
use crate::options::kafka::KafkaArgs;
use crate::options::sign_in::SignIn;
use crate::options::store::{EncodingArgs, StoreArgs};
use crate::output::{self, Output, position, printable};
use crate::signal::{delay_eof, unless_stopped};

const EXAMPLES: &str = "\
Examples:
  claim-check produce -b localhost:9092 -t videos --store s3://bucket/payloads -k cam-1 *.mp4
  pg_dump shop | claim-check produce -F client.properties -t backups --store /mnt/nas --threshold 0 --encrypt -
  claim-check produce -b localhost:9092 -t videos --store s3://bucket --existing s3://bucket/raw/a.mp4";

const STANDARD_INPUT: &str = "-";

/// Replaces librdkafka's default of five minutes. The timeout starts when the upload has finished.
const DELIVERY_TIMEOUT: (&str, &str) = ("message.timeout.ms", "10000");
/// With more, an idempotent producer can lose its first batch.
const ONE_IN_FLIGHT: (&str, &str) = ("max.in.flight.requests.per.connection", "1");

/// Send each file as one record, in order
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Produce {
    /// The files to send; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The key of every record
    #[arg(short, long)]
    key: Option<OsString>,

    /// Add a header to every record. NAME without =VALUE gives a null value
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE")]
    headers: Vec<String>,

    /// Send to this partition
    #[arg(short, long, value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// Offload files larger than this, such as 256KiB [default: those too large for the Kafka client]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    threshold: Option<usize>,

    #[command(flatten)]
    encoding: EncodingArgs,

    /// Treat each FILE as the URL of an object already in the store, and send a reference to it
    #[arg(long, conflicts_with_all = ["threshold", "compress", "encrypt"])]
    existing: bool,

    #[command(flatten)]
    kafka: KafkaArgs,

    #[command(flatten)]
    store: StoreArgs,

    #[command(flatten)]
    format: FormatArgs,
}

impl Produce {
    pub async fn run(self, mut output: Output) -> Result<ExitCode> {
        if self.files.iter().filter(|file| *file == Path::new(STANDARD_INPUT)).count() > 1 {
            bail!(Usage("standard input can be sent only once"));
        }
        // Check all files first, so that a misspelt name stops the command before anything is sent.
        let sizes: Vec<_> = self.files.iter().map(|file| self.size(file)).collect::<Result<_>>()?;
        let producer = self.connect().await?;

        let mut accepted = 0;
        let mut sent = 0;
        let send_all = async {
            for (file, size) in self.files.iter().zip(sizes) {
                // A mistaken URL may hold a password.
                let name = if self.existing { format!("object {}", sent + 1) } else { format!("{file:?}") };
                let failed = || format!("cannot send {name}");
                let delivery = self.enqueue(&producer, file, size).await.with_context(failed)?;
                accepted += 1;
                let delivery = delivery.await.with_context(failed)?;
                sent += 1;
                self.print(&mut output, file, delivery).await?;
            }
            Ok(ExitCode::SUCCESS)
        };
        let outcome = unless_stopped(send_all).await?;
        // Give an unfinished upload time to abort. Any error here matters less than the outcome above.
        let _ = producer.flush(Duration::from_secs(5)).await;
        let doubt = if accepted > sent { ", and the next may have been sent, whole" } else { "" };
        outcome.unwrap_or_else(|| bail!("stopped after {sent} of {} files{doubt}", self.files.len()))
    }

    /// Checks that the file exists and returns its size, or `None` for a pipe or an existing object.
    fn size(&self, file: &Path) -> Result<Option<u64>> {
        if self.existing {
            return file.to_str().context("a URL must be UTF-8").map(|_| None);
        }
        if file == Path::new(STANDARD_INPUT) {
            return Ok(None);
        }
        let metadata = fs::metadata(file).with_context(|| format!("cannot read {file:?}"))?;
        ensure!(!metadata.is_dir(), "{file:?} is a folder: name the files in it");
        Ok(metadata.is_file().then_some(metadata.len()))
    }

    async fn connect(&self) -> Result<ClaimCheckProducer<SignIn>> {
        let mut config = self.kafka.cluster.config(&[DELIVERY_TIMEOUT, ONE_IN_FLIGHT])?;
        let bakdata = self.format.bakdata()?;
        // An application's properties file may set this, and using its id would fence that application.
        config.remove("transactional.id");
        if config.get("acks") == Some("0") {
            bail!(Usage("with acks=0 there is no telling whether a file was sent"));
        }
        let store_works =
            async { if self.existing { self.store.check_read_only().await } else { self.store.check().await } };
        tokio::try_join!(self.kafka.connect(&config, self.partition), store_works)?;

        let store = self.encoding.apply(self.store.builder()?).build()?;
        let mut builder = ClaimCheckProducer::builder(config.create_with_context(SignIn)?, store);
        if let Some(threshold) = self.threshold {
            builder = builder.threshold(threshold);
        }
        if let Some(bakdata) = bakdata {
            builder = builder.bakdata(bakdata);
        }
        Ok(builder.build()?)
    }

    async fn enqueue(
        &self,
        producer: &ClaimCheckProducer<SignIn>,
        file: &Path,
        size: Option<u64>,
    ) -> Result<DeliveryFuture> {
        let payload = match size {
            Some(_) => Payload::file(file),
            None if self.existing => Payload::existing(file.to_string_lossy()),
            None if file == Path::new(STANDARD_INPUT) => Payload::reader(delay_eof(tokio::io::stdin())),
            None => Payload::reader(delay_eof(tokio::fs::File::open(file).await?)),
        };
        let record = FutureRecord {
            key: self.key.as_ref().map(|key| key.as_encoded_bytes()),
            partition: self.partition,
            headers: self.headers(),
            ..FutureRecord::to(&self.kafka.topic)
        };
        let bar = output::progress(&file.to_string_lossy(), size);
        let payload = payload.on_progress(move |bytes| bar.set_position(bytes));
        Ok(producer.enqueue_payload(record, payload).await?)
    }

    fn headers(&self) -> Option<OwnedHeaders> {
        let headers = self.headers.iter().map(|header| match header.split_once('=') {
            Some((key, value)) => Header { key, value: Some(value) },
            None => Header { key: header, value: None },
        });
        (!self.headers.is_empty()).then(|| headers.fold(OwnedHeaders::new(), OwnedHeaders::insert))
    }

    async fn print(
        &self,
        output: &mut Output,
        file: &Path,
        Delivery { partition, offset, .. }: Delivery,
    ) -> Result<()> {
        let topic = &self.kafka.topic;
        let file = file.to_string_lossy();
        let json = json!({ "topic": topic, "partition": partition, "offset": offset, "file": file });
        output.report(&format!("{}\t{}", position(topic, partition, offset), printable(&file)), json).await
    }
}
