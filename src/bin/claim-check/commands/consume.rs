//! `claim-check consume`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Args;
use kafka_claim_check::internal::UntilEnd;
use kafka_claim_check::rdkafka::Message;
use kafka_claim_check::{ClaimCheckConsumer, Error, ErrorKind, LazyConsumer, LazyMessage, RecvError};
use serde_json::json;
use tokio::io::AsyncBufReadExt;

use crate::Usage;
use crate::options::format::FormatArgs;
use crate::options::kafka::KafkaArgs;
use crate::options::range::RangeArgs;
use crate::options::sign_in::SignIn;
use crate::options::store::StoreArgs;
use crate::output::{self, ClosedPipe, Output, position, printable};
use crate::signal::unless_stopped;

const EXAMPLES: &str = "\
Examples:
  claim-check consume -b localhost:9092 -t videos --store s3://bucket/payloads --out downloads -e
  claim-check consume -F client.properties -t videos --store /mnt/nas --out inbox -G archivers
  claim-check consume -b localhost:9092 -t backups --store /mnt/nas -p 0 -o -1 -c 1 | psql shop";

/// Write each record's payload to a file, or to standard output
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Consume {
    /// Write each payload to DIR/<topic>-<partition>-<offset> [default: to standard output]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Join this consumer group, and commit each record's offset once it is written
    #[arg(short = 'G', long, conflicts_with = "partition")]
    group: Option<String>,

    /// Skip, with a warning, a record whose object is missing, corrupt or outside the store. To free a stuck group, use
    /// `status` and `erase`
    #[arg(long)]
    skip_unresolvable: bool,

    #[command(flatten)]
    kafka: KafkaArgs,

    #[command(flatten)]
    range: RangeArgs,

    #[command(flatten)]
    store: StoreArgs,

    #[command(flatten)]
    format: FormatArgs,
}

impl Consume {
    pub async fn run(self, mut output: Output) -> Result<ExitCode> {
        if output.json && self.out.is_none() {
            bail!(Usage("--json needs --out: without it, standard output holds the payloads"));
        }
        let (consumer, records) = self.connect().await?;
        if let Some(folder) = &self.out {
            fs::create_dir_all(folder).with_context(|| format!("cannot create {folder:?}"))?;
        }
        let read = unless_stopped(self.read(&consumer, records, &mut output)).await?;
        // Closing commits what was finished, however the reading ended. Dropping the consumer commits nothing.
        let closed = if self.group.is_some() { consumer.close().await } else { Ok(()) };
        match read {
            Some(Err(error)) if !error.is::<ClosedPipe>() => Err(error),
            None if output.is_mid_payload => bail!("stopped within a payload, and what was written of it is not whole"),
            _ => Ok(closed.map(|()| ExitCode::SUCCESS)?),
        }
    }

    async fn connect(&self) -> Result<(LazyConsumer<SignIn>, UntilEnd)> {
        let selection = self.range.select(&self.kafka.topic, self.group.as_deref())?;
        let mut config = self.kafka.cluster.config(&[])?;
        selection.configure(&mut config)?;
        let bakdata = self.format.bakdata()?;
        let kafka = self.kafka.connect(&config, self.range.partition);
        let ((cluster, partitions), ()) = tokio::try_join!(kafka, self.store.check_read_only())?;

        let mut builder = ClaimCheckConsumer::builder_with_context(&config, SignIn, self.store.builder()?.build()?);
        if let Some(bakdata) = bakdata {
            builder = builder.bakdata(bakdata);
        }
        let consumer = builder.build_lazy()?;
        let records = selection.begin_with(&consumer, &cluster, &config, &partitions).await?;
        Ok((consumer, records))
    }

    async fn read(&self, consumer: &LazyConsumer<SignIn>, mut records: UntilEnd, output: &mut Output) -> Result<()> {
        while let Some(next) = records.next(consumer).await? {
            match (next, &self.out) {
                (Ok(message), Some(folder)) => self.save(&message, folder, output).await?,
                (Ok(message), None) => self.pipe(&message, output).await?,
                (Err(error), _) => self.skip(consumer, error)?,
            }
        }
        Ok(())
    }

    async fn save(&self, message: &LazyMessage, folder: &Path, output: &mut Output) -> Result<()> {
        let mut file = None;
        let mut size = None;
        if let Some(reader) = message.reader() {
            let path = folder.join(name(message));
            size = reader.size();
            let bar = output::progress(&name(message), size);
            if let Err(error) = reader.on_progress(move |bytes| bar.set_position(bytes)).save(&path).await {
                return self.skip_if_ignored(&name(message), error).map(|()| message.ack());
            }
            file = Some(path.to_string_lossy().into_owned());
        }
        message.ack();

        let topic = message.topic();
        let partition = message.partition();
        let offset = message.offset();
        let key = message.key().map(String::from_utf8_lossy);
        let mut json =
            json!({ "topic": topic, "partition": partition, "offset": offset, "key": key, "size": size, "file": file });
        json["headers"] = output::headers(message.headers());
        let place = file.as_deref().map_or("tombstone".into(), printable);
        output.result(&format!("{}\t{place}", name(message)), json).await
    }

    async fn pipe(&self, message: &LazyMessage, output: &mut Output) -> Result<()> {
        if let Some(mut reader) = message.reader() {
            // A record can be skipped only if none of its payload has been written.
            if let Err(error) = reader.fill_buf().await {
                return self.skip_if_ignored(&name(message), error.downcast()?).map(|()| message.ack());
            }
            // The bar would be drawn among the payload's bytes.
            let bar = (!output.is_terminal()).then(|| output::progress(&name(message), reader.size()));
            let broke_off = || format!("{} broke off, and what was written of it is not to be trusted", name(message));
            while let chunk @ [_, ..] = reader.fill_buf().await.with_context(broke_off)? {
                let length = chunk.len();
                output.is_mid_payload = true;
                output.write(chunk).await?;
                reader.consume(length);
                if let Some(bar) = &bar {
                    bar.inc(length as u64);
                }
            }
            output.is_mid_payload = false;
        }
        message.ack();
        Ok(())
    }

    fn skip(&self, consumer: &LazyConsumer<SignIn>, error: RecvError) -> Result<()> {
        let name = error.record().map(|record| position(record.topic(), record.partition(), record.offset()));
        self.skip_if_ignored(&name.unwrap_or_default(), error.clone().into())?;
        consumer.skip(&error);
        Ok(())
    }

    /// Prints a warning if the error allows the record to be skipped, and otherwise returns the error.
    fn skip_if_ignored(&self, name: &str, error: Error) -> Result<()> {
        use ErrorKind::{Corrupt, Erased, Expired, Malformed, Missing, OutsideStore, Unsupported};

        match error.kind() {
            // Kafka has deleted the record too, so a slower consumer would never have seen it.
            Expired => {}
            Erased => {}
            Missing | Corrupt | OutsideStore | Malformed | Unsupported if self.skip_unresolvable => {}
            Missing | Corrupt | OutsideStore | Malformed | Unsupported => {
                return Err(error)
                    .context(format!("cannot resolve {name} (--skip-unresolvable goes past such records)"));
            }
            _ => return Err(error).context(format!("stopped at {name}")),
        }
        output::note("warning", format!("skipped {name}: {}", output::describe(&error)));
        Ok(())
    }
}

fn name(message: &LazyMessage) -> String {
    position(message.topic(), message.partition(), message.offset())
}
