//! `claim-check gateway`

use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use clap::{Arg, ArgAction, Args};
use kafka_claim_check::internal::prometheus::{self, metrics};
use kafka_claim_check::internal::{self, Address, GatewayOptions, parse_size};
use kafka_claim_check::{ErrorKind, PayloadStore};
use regex::Regex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::Usage;
use crate::options::kafka::ClusterArgs;
use crate::options::store::{EncodingArgs, StoreArgs};
use crate::options::tls::TlsArgs;
use crate::output::{self, Output};
use crate::signal::stopped;

const EXAMPLES: &str = "\
Examples:
  claim-check gateway -b kafka:9092 --store s3://bucket/payloads
  claim-check gateway -b kafka:9093 -X security.protocol=sasl_ssl --store s3://bucket/payloads \\
    --listen 0.0.0.0:19000 --advertise gateway.example.com --tls-cert cert.pem --tls-key key.pem --metrics 0.0.0.0:9404

Of -X and -F, only the brokers and the TLS settings count. Each client signs in by itself.
`claim-check limits gateway --size 10MB` prints the settings that producers need.";

/// Let any Kafka client send and receive large records, through a proxy that offloads and resolves them
#[derive(Args)]
#[command(after_help = EXAMPLES, mut_args = from_the_environment)]
pub struct Gateway {
    /// The address that clients bootstrap from
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:19000", value_parser = socket_address)]
    listen: SocketAddr,

    /// The host name that clients are told [default: the address of --listen]
    #[arg(long, value_name = "HOST", value_parser = host)]
    advertise: Option<String>,

    /// The port for one broker [default: the port of --listen + 1 + the broker's id]
    #[arg(long, value_name = "ID=PORT", value_delimiter = ',', value_parser = broker_port)]
    broker_port: Vec<(i32, u16)>,

    /// Offload and resolve only the topics whose whole name matches. The others pass through unopened
    #[arg(long, value_name = "REGEX", value_parser = whole_name)]
    topics: Option<Regex>,

    /// Offload values larger than this, such as 256KiB [default: 990000]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    threshold: Option<usize>,

    #[command(flatten)]
    encoding: EncodingArgs,

    /// The largest value that a client may send or receive
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value_t = GatewayOptions::MAX_RECORD_SIZE)]
    max_record_size: usize,

    /// The topics' max.message.bytes. Values of 16 KiB and more are offloaded until their batch fits it
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value_t = GatewayOptions::MAX_BATCH_SIZE)]
    max_batch_size: usize,

    /// Refuse clients' connections beyond this many
    #[arg(long, value_name = "COUNT", default_value_t = GatewayOptions::MAX_CONNECTIONS)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    max_connections: usize,

    /// The store's folders whose objects any reader of a reference may get, such as those of mirrored topics
    #[arg(long, value_name = "REGEX", value_parser = whole_name)]
    shared_folders: Option<Regex>,

    /// Serve Prometheus metrics at /metrics, and a health check at /health
    #[arg(long, value_name = "HOST:PORT", value_parser = socket_address)]
    metrics: Option<SocketAddr>,

    #[command(flatten)]
    tls: TlsArgs,

    #[command(flatten)]
    cluster: ClusterArgs,

    #[command(flatten)]
    store: StoreArgs,
}

impl Gateway {
    pub async fn run(self, mut output: Output) -> Result<ExitCode> {
        let options = self.options()?;
        if options.client_tls.is_none() && !self.listen.ip().is_loopback() {
            output::note("warning", "without --tls-cert, payloads and passwords cross the network in the clear");
        }
        let mut stop = pin!(stopped());
        let start = async {
            let store = self.checked_store().await?;
            let gateway = internal::Gateway::start(options.clone(), store).await?;
            anyhow::Ok((gateway, self.metrics.map(serve_metrics).transpose()?))
        };
        let (gateway, health) = tokio::select! {
            biased;
            stopped = &mut stop => return Ok(stopped.map(|()| ExitCode::SUCCESS)?),
            started = start => started?,
        };
        announce(&mut output, &options, &gateway).await?;
        let drain = async {
            _ = stop.await;
            // The health check fails from here on, so that a balancer sends no more clients.
            drop(health);
        };
        gateway.serve(drain).await;
        Ok(ExitCode::SUCCESS)
    }

    fn options(&self) -> Result<GatewayOptions> {
        let config = self.cluster.config(&[])?;
        let brokers = config.get("bootstrap.servers").unwrap_or_default().split([',', ' ']).filter(|it| !it.is_empty());
        let mut options = GatewayOptions::new(brokers.map(str::parse).collect::<Result<_, _>>()?, self.listen);
        match &self.advertise {
            Some(host) => options.advertised_host.clone_from(host),
            None if self.listen.ip().is_unspecified() => {
                bail!(Usage("to listen on every address, name the one that clients reach with --advertise"))
            }
            None => {}
        }
        if self.max_batch_size < 16 << 10 {
            bail!(Usage("--max-batch-size must be at least 16 KiB"));
        }
        (options.client_tls, options.broker_tls) = (self.tls.for_clients()?, self.tls.for_brokers(&config)?);
        Ok(GatewayOptions {
            broker_ports: self.broker_port.iter().copied().collect(),
            topics: self.topics.clone(),
            shared_folders: self.shared_folders.clone(),
            threshold: self.threshold.unwrap_or(options.threshold),
            max_batch_size: self.max_batch_size,
            max_connections: self.max_connections,
            ..options
        })
    }

    /// A gateway beside a consumer may have a role that only reads, and one beside a producer a role that only writes.
    async fn checked_store(&self) -> Result<PayloadStore> {
        let store = self.store.with_short_timeouts()?;
        match (store.check().await, store.check_read_only().await) {
            (Ok(()), Ok(())) => {}
            (Err(error), Ok(())) | (Ok(()), Err(error)) if error.kind() == ErrorKind::Denied => {
                output::note("warning", format!("large records will pass in one direction only: {error}"));
            }
            (Err(error), _) | (_, Err(error)) => return Err(error.into()),
        }
        Ok(self.encoding.apply(self.store.builder()?).max_payload_size(self.max_record_size).build()?)
    }
}

async fn announce(output: &mut Output, options: &GatewayOptions, gateway: &internal::Gateway) -> Result<()> {
    let bootstrap = Address { host: options.advertised_host.clone(), port: options.listen.port() };
    let brokers = gateway.brokers();
    let mut lines = vec![format!("bootstrap.servers={bootstrap}")];
    lines.extend(brokers.iter().map(|(node, address)| format!("broker {node} is at {address}")));
    if gateway.needs_sign_in() {
        lines.push(
            "The brokers need a sign-in, so these ids are a guess. Other ports open as clients learn of them.".into(),
        );
    }
    let brokers = brokers.iter().map(|(node, address)| json!({ "id": node, "address": address.to_string() }));
    let json = json!({ "bootstrap": bootstrap.to_string(), "brokers": Value::from_iter(brokers) });
    output.report(&lines.join("\n"), json).await
}

fn serve_metrics(address: SocketAddr) -> Result<AbortOnDropHandle<()>> {
    let built = prometheus::builder().with_http_listener(address).build();
    let (recorder, server) = built.with_context(|| format!("cannot serve metrics on {address}"))?;
    metrics::set_global_recorder(recorder).map_err(|error| anyhow!("{error}"))?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async { _ = server.await })))
}

/// Lets `CLAIM_CHECK_BROKER_PORT` stand for `--broker-port`. A repeated option has one value on each line.
fn from_the_environment(arg: Arg) -> Arg {
    let Some(name) = arg.get_long().map(|long| format!("CLAIM_CHECK_{}", long.replace('-', "_").to_uppercase())) else {
        return arg;
    };
    let arg = match arg.get_action() {
        ArgAction::SetTrue => arg.value_parser(BoolishValueParser::new()),
        // clap would take the variable for one value, or keep the blank line that ends a block in YAML.
        ArgAction::Append if let Ok(lines) = std::env::var(&name) => {
            let values = lines.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned);
            return arg.default_values(values).hide_default_value(true);
        }
        _ => arg,
    };
    arg.env(name).hide_env_values(true)
}

fn socket_address(text: &str) -> Result<SocketAddr> {
    let addresses =
        text.trim().to_socket_addrs().context("expected HOST:PORT, with a host such as 127.0.0.1 or 0.0.0.0")?;
    let address = addresses.min_by_key(SocketAddr::is_ipv6).context("the host has no address")?;
    anyhow::ensure!(address.port() != 0, "the port must not be 0");
    Ok(address)
}

fn host(text: &str) -> Result<String> {
    let bare = text.trim().trim_matches(['[', ']']);
    let is_host = bare.parse::<std::net::IpAddr>().is_ok() || url::Host::parse(bare).is_ok();
    anyhow::ensure!(!["0.0.0.0", "::"].contains(&bare), "expected a host that clients can connect to");
    anyhow::ensure!(is_host, "expected a host without a port. The ports are those that the gateway listens on");
    Ok(bare.to_owned())
}

fn broker_port(text: &str) -> Result<(i32, u16)> {
    let (node, port) = text.split_once('=').context("expected ID=PORT, as in 1=19101")?;
    Ok((node.trim().parse::<u32>()?.try_into()?, port.trim().parse::<std::num::NonZeroU16>()?.get()))
}

fn whole_name(pattern: &str) -> Result<Regex> {
    // An empty variable would otherwise select nothing, and let references through.
    anyhow::ensure!(!pattern.trim().is_empty(), "the pattern is empty");
    let is_list = Regex::new(r"(^|\})[^{]*,|\s")?.is_match(pattern.trim());
    anyhow::ensure!(!is_list, "no name has a comma or a space: write a|b for several");
    Regex::new(pattern.trim())?;
    Ok(Regex::new(&format!("^(?:{})$", pattern.trim()))?)
}
