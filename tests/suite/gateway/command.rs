//! The gateway as an operator runs it.

use std::net::SocketAddr;
use std::time::Duration;

use kafka_claim_check::Reference;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{plain_producer, raw, send, value};
use crate::support::gateway::{Embedded, Process};
use crate::support::kafka::{BROKER, Topic};
use crate::support::ports::free_ports;
use crate::support::{deadline, output_of, signal, until};

async fn get(address: SocketAddr, path: &str) -> Option<String> {
    let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(30)).build().unwrap();
    client.get(format!("http://{address}{path}")).send().await.ok()?.text().await.ok()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn it_takes_variables_prints_its_ports_and_names_a_record_that_blocks() {
    deadline(async {
        let (topic, store) = (Topic::real(1, &[]).await, tempfile::tempdir().unwrap());
        let (address, metrics, broker) = (free_ports(), free_ports(), free_ports());
        let mut command = Process::command(address, "");
        command.env("CLAIM_CHECK_BROKERS", BROKER).env("CLAIM_CHECK_STORE", store.path()).envs([
            ("CLAIM_CHECK_THRESHOLD", "1 KiB"),
            ("CLAIM_CHECK_ENCRYPT", "True"),
            ("CLAIM_CHECK_STORE_OPTION", "checksum=sha256\nhedge=false\n"),
            ("CLAIM_CHECK_BROKER_PORT", &format!("1={}", broker.port())),
            ("CLAIM_CHECK_METRICS", &metrics.to_string()),
        ]);
        let gateway = Process::spawn(address, &mut command).await;
        let brokers = json!([{ "id": 1, "address": broker.to_string() }]);
        assert_eq!(gateway.announcement, json!({ "bootstrap": address.to_string(), "brokers": brokers }));
        assert_eq!(get(metrics, "/health").await.unwrap(), "OK");

        let through = topic.through(address);
        assert_eq!(send(&plain_producer(&through, &[]), &through, &[1_024, 1_025]).await, [None; 2]);
        let reference = Reference::from_message(&topic.raw_records().await[1]).unwrap().unwrap();
        assert!(reference.encoding() == ["age"] && reference.checksum().starts_with("sha256"));
        std::fs::remove_file(reference.uri().strip_prefix("file://").unwrap()).unwrap();
        assert_eq!(raw::Client::connect(broker.port(), &topic.name).await.next_from(1).await.error, 91);

        let line = gateway.logs("cannot be resolved").await;
        assert!(line.contains(&format!("erase -t {} --at 0:1", topic.name)) && !line.contains("AGE-SECRET"), "{line}");
        let shown = get(metrics, "/metrics").await.unwrap();
        let blocked = format!("claim_check_gateway_blocked_offset{{topic=\"{}\",partition=\"0\"}} 1\n", topic.name);
        assert!(
            shown.contains(&blocked) && shown.contains(r#"{direction="produce",route="offloaded"} 1025"#),
            "{shown}"
        );
    })
    .await;
}

#[cfg(feature = "s3")]
#[tokio::test]
#[ignore = "needs Kafka and S3"]
async fn on_sigterm_it_finishes_what_it_has_read_and_takes_no_more() {
    use std::sync::{Arc, RwLock};

    use crate::relay::{self, Fate};

    deadline(async {
        let (topic, gate, metrics) = (Topic::real(1, &[]).await, Arc::new(RwLock::new(())), free_ports());
        let (began, mut requests) = tokio::sync::mpsc::unbounded_channel();
        let held = gate.clone();
        let endpoint = relay::start("127.0.0.1:8333".parse().unwrap(), move || {
            drop((began.send(()), held.read()));
            Fate::Delayed(Duration::ZERO)
        });
        let place = crate::support::stores::Place::s3_at(endpoint.leak());
        let arguments = format!("-b {BROKER} --threshold 100 --metrics {metrics} {}", place.arguments());
        let mut gateway = Process::start(&arguments).await;

        while requests.try_recv().is_ok() {}
        let (open, opened) = std::sync::mpsc::channel::<()>();
        let (close, closed) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || drop((gate.write(), close.send(()), opened.recv())));
        closed.await.unwrap();
        let mut client = raw::Client::connect(gateway.address.port(), &topic.name).await;
        client.start_produce(-1, 30_000, &[(0, &raw::batch(&[value(500)]))]).await;
        requests.recv().await;
        signal(&gateway.child, "-TERM").await;
        until(async || get(metrics, "/health").await.is_none()).await;
        gateway.logs("draining").await;
        until(async || tokio::net::TcpStream::connect(gateway.address).await.is_err()).await;
        client.start_produce(-1, 30_000, &[(0, &raw::batch(&[value(5)]))]).await;

        drop(open);
        assert_eq!((client.produced().await[0].0, client.receive().await), (0, None));
        assert!(gateway.child.wait().await.unwrap().success());
        assert_eq!((topic.sizes().await, place.writer_notes().await.len()), (vec![Some(500)], 1));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_bad_frame_closes_its_connection_with_the_cause_in_the_log() {
    deadline(async {
        let store = tempfile::tempdir().unwrap();
        let gateway = Process::start(&format!("-b {BROKER} --store {}", store.path().display())).await;
        let framed = |frame: &[u8]| [&(frame.len() as u32).to_be_bytes()[..], frame].concat();
        let produce = [0, 0, 0, 8, 0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff, 0, 1, 0, 0, 0, 0];
        for (bytes, cause) in [
            (200_000_000_u32.to_be_bytes().to_vec(), "a frame of 200000000 bytes"),
            (b"\x16\x03\x01\x02\x00".to_vec(), "speaks TLS"),
            (framed(b"\0"), "ends in the middle"),
            (framed(&[&produce[..], &[0x7f, 0xff, 0xff, 0xff]].concat()), "lists more than"),
            (framed(&[0, 0, 0, 2, 0, 0, 0, 1]), "Produce version 2 is not served"),
            (framed(&[0, 17, 0, 0, 0, 0, 0, 1]), "SaslHandshake version 0"),
            (framed(&[0, 78, 0, 1, 0, 0, 0, 1]), "share groups"),
        ] {
            let mut client = raw::Client::connect(gateway.address.port(), "").await;
            client.socket.write_all(&bytes).await.unwrap();
            assert_eq!(client.receive().await, None);
            gateway.logs(cause).await;
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_connection_over_the_limit_is_refused_until_another_ends() {
    deadline(async {
        let store = kafka_claim_check::PayloadStore::in_memory();
        let gateway = Embedded::start(BROKER, store, |options| options.max_connections = 1).await;
        let served = async || {
            let mut client = raw::Client::connect(gateway.address.port(), "").await;
            client.send(18, 0, &[]).await;
            client.receive().await.map(|_| client)
        };
        let first = served().await.unwrap();
        assert!(served().await.is_none());
        drop(first);
        until(async || served().await.is_some()).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn it_does_not_start_without_its_store_its_brokers_or_a_port_for_each() {
    deadline(async {
        let (folder, taken) = (tempfile::tempdir().unwrap(), free_ports());
        let _in_use = std::net::TcpListener::bind(("127.0.0.1", taken.port() + 2)).unwrap();
        std::fs::write(folder.path().join("file"), "").unwrap();
        for (address, arguments, cause) in [
            (free_ports(), format!("-b {BROKER} --store file/store"), "cannot write"),
            (free_ports(), format!("-b {} --store store", free_ports()), "cannot connect to the broker"),
            (taken, format!("-b {BROKER} --store store"), "--broker-port 1=PORT"),
            (([0, 0, 0, 0], taken.port()).into(), format!("-b {BROKER} --store store"), "--advertise"),
            (free_ports(), format!("-b {BROKER} --store store --advertise host:9092"), "without a port"),
            (free_ports(), format!("-b {BROKER} --store store --topics ''"), "empty"),
            (free_ports(), format!("-b {BROKER} --store store --topics a{{1,2}},b"), "a|b"),
        ] {
            let output = Process::command(address, &arguments).current_dir(&folder).output().await.unwrap();
            let error = String::from_utf8_lossy(&output.stderr);
            assert!(!output.status.success() && error.contains(cause), "{error}");
        }
    })
    .await;
}

#[tokio::test]
async fn limits_prints_each_clients_settings_without_a_cluster() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_claim-check"));
    let printed = deadline(output_of(command.args(["limits", "gateway", "--size", "50 MB"]))).await;
    let printed = String::from_utf8(printed).unwrap();
    for setting in ["message.max.bytes=", "max.request.size=", "max_request_size => ", "max_message_bytes: "] {
        assert!(printed.contains(&format!("{setting}50016384")), "{printed}");
    }
}
