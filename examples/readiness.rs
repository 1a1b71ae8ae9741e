//! A readiness probe over HTTP, which fails while a partition is stuck.

mod common;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kafka_claim_check::{ClaimCheckConsumer, PayloadStore};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// How long a partition may be stuck. In production, allow a few minutes.
const TOLERATED: Duration = Duration::from_secs(1);

#[tokio::main]
async fn main() -> common::Result {
    let demo = common::Demo::start(1).await?;
    // This is the wrong store on purpose, so that the partition becomes blocked.
    let consumer = Arc::new(ClaimCheckConsumer::from_config(&demo.consumer_config(), PayloadStore::in_memory())?);
    consumer.subscribe(&["input"])?;
    tokio::spawn(consumer.clone().stream_owned().for_each(async |next| next.iter().for_each(|message| message.ack())));

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(serve(listener, consumer.clone()));

    // Call the probe as an orchestrator such as Kubernetes would.
    let mut response = String::new();
    while !response.contains("503") {
        tokio::time::sleep(TOLERATED).await;
        let mut probe = TcpStream::connect(address).await?;
        probe.write_all(b"GET /ready HTTP/1.0\r\n\r\n").await?;
        response.clear();
        probe.read_to_string(&mut response).await?;
        println!("{}", response.trim());
    }
    Ok(consumer.close().await?)
}

/// Returns the reason that the consumer is not ready, or `None` if it is ready.
fn problem(consumer: &ClaimCheckConsumer) -> Option<String> {
    match consumer.health() {
        Ok(partitions) => {
            let stuck = partitions.iter().find(|partition| partition.state.stuck_for() > TOLERATED)?;
            Some(format!("{} [{}] is {}", stuck.topic, stuck.partition, stuck.state))
        }
        Err(closed) => Some(closed.to_string()),
    }
}

/// Serves the probe. A real service would use its web framework for this.
async fn serve(listener: TcpListener, consumer: Arc<ClaimCheckConsumer>) -> std::io::Result<()> {
    loop {
        let (mut connection, _) = listener.accept().await?;
        BufReader::new(&mut connection).read_line(&mut String::new()).await?;
        let response = match problem(&consumer) {
            Some(problem) => format!("HTTP/1.0 503 Service Unavailable\r\n\r\n{problem}"),
            None => "HTTP/1.0 200 OK\r\n\r\n".to_owned(),
        };
        connection.write_all(response.as_bytes()).await?;
    }
}
