//! HDFS with two NameNodes and two DataNodes, of which one each may freeze.

use std::process::Stdio;
use std::time::Duration;

use futures::future::try_join_all;
use kafka_claim_check::{ErrorKind, PayloadStore};
use memchr::memmem;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};

use crate::support::ports::free_ports;
use crate::support::{KIB, classpath, deadline, output_of, payload, signal, until};

const SERVER: &str = "org.apache.hadoop.hdfs.server";

struct Cluster {
    folder: TempDir,
    classpath: String,
    /// What a client needs.
    properties: Vec<(String, String)>,
}

impl Cluster {
    async fn configure() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().display();
        let mut properties =
            vec![("dfs.nameservices".into(), "ns".into()), ("dfs.ha.namenodes.ns".into(), "a,b".into())];
        for name in ["rpc-address.ns.a", "rpc-address.ns.b", "http-address.ns.a", "http-address.ns.b"] {
            properties.push((format!("dfs.namenode.{name}"), free_ports().to_string()));
        }
        let servers = format!(
            "fs.defaultFS=hdfs://ns dfs.namenode.shared.edits.dir=file://{path}/edits dfs.replication=2 \
             dfs.permissions.enabled=false dfs.datanode.hostname=127.0.0.1 dfs.datanode.address=127.0.0.1:0 \
             dfs.datanode.ipc.address=127.0.0.1:0 dfs.datanode.http.address=127.0.0.1:0 dfs.heartbeat.interval=1 \
             dfs.ha.namenode.id=${{id}} dfs.namenode.safemode.extension=0 dfs.namenode.redundancy.considerLoad=false"
        );
        let servers = servers.split_whitespace().map(|property| property.split_once('=').unwrap());
        let all = properties.iter().map(|(name, value): &(String, String)| (&**name, &**value)).chain(servers);
        let xml: String = all
            .map(|(name, value)| format!("<property><name>{name}</name><value>{value}</value></property>"))
            .collect();
        for name in ["webapps/hdfs", "webapps/datanode", "webapps/static", "edits"] {
            std::fs::create_dir_all(folder.path().join(name)).unwrap();
        }
        std::fs::write(folder.path().join("hdfs-site.xml"), format!("<configuration>{xml}</configuration>")).unwrap();
        std::fs::copy(folder.path().join("hdfs-site.xml"), folder.path().join("core-site.xml")).unwrap();
        Self { classpath: format!("{path}:{}", classpath("hdfs").await), folder, properties }
    }

    fn java(&self, class: &str) -> Command {
        let mut java = Command::new("java");
        java.args(["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", &self.classpath, class]);
        java.kill_on_drop(true);
        java
    }

    /// A NameNode or DataNode with a folder of its own.
    fn server(&self, class: &str, id: &str) -> Command {
        let mut server = self.java(&format!("{SERVER}.{class}"));
        let folder = format!("-Dhadoop.tmp.dir={}/{id}", self.folder.path().display());
        server.args([folder, format!("-Did={id}")]);
        server
    }

    fn start(&self, class: &str, id: &str) -> Child {
        self.server(class, id).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    }

    async fn admin(&self, arguments: [&str; 2]) {
        let mut admin = self.java("org.apache.hadoop.hdfs.tools.DFSHAAdmin");
        admin.args(arguments);
        until(async || admin.output().await.unwrap().status.success()).await;
    }

    fn store(&self) -> PayloadStore {
        store_with(&self.properties)
    }

    /// A store to which NameNode `a` seems frozen, except that it answers the first request with this text.
    async fn store_that_hears_once_from_a(&self, about: &'static str) -> PayloadStore {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut properties = self.properties.clone();
        let (_, address) = properties.iter_mut().find(|(name, _)| name.ends_with("rpc-address.ns.a")).unwrap();
        let namenode = std::mem::replace(address, listener.local_addr().unwrap().to_string());
        tokio::spawn(async move {
            let (mut requests, mut to_client) = listener.accept().await.unwrap().0.into_split();
            let (mut responses, mut to_namenode) = TcpStream::connect(namenode).await.unwrap().into_split();
            let one_request = async {
                // A connection begins with seven bytes, and a frame that names the protocol.
                tokio::io::copy(&mut (&mut requests).take(7), &mut to_namenode).await?;
                for text in ["ClientProtocol", about] {
                    let mut frame = Vec::new();
                    while memmem::find(&frame, text.as_bytes()).is_none() {
                        frame = vec![0; requests.read_u32().await? as usize];
                        requests.read_exact(&mut frame).await?;
                    }
                    to_namenode.write_u32(frame.len() as u32).await?;
                    to_namenode.write_all(&frame).await?;
                }
                std::io::Result::Ok(())
            };
            _ = tokio::join!(one_request, tokio::io::copy(&mut responses, &mut to_client));
        });
        store_with(&properties)
    }
}

fn store_with(properties: &[(String, String)]) -> PayloadStore {
    let builder = PayloadStore::builder("hdfs://ns/payloads").stall_timeout(Duration::from_secs(8));
    properties.iter().fold(builder, |builder, (name, value)| builder.option(name, value)).build().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Hadoop's jars"]
async fn reads_and_writes_move_on_from_a_frozen_namenode_and_a_frozen_datanode() {
    let cluster = Cluster::configure().await;
    let (store, bytes) = (cluster.store(), payload(0, 300 * KIB));
    let offload = async || try_join_all((0..12).map(|_| store.offload("videos", bytes.clone()))).await.unwrap();
    let servers = deadline(async {
        // The standby starts from a copy of the folder, as `-bootstrapStandby` would make it.
        output_of(cluster.server("namenode.NameNode", "a").args(["-format", "-force"])).await;
        output_of(Command::new("cp").args(["-r", "a", "b"]).current_dir(cluster.folder.path())).await;
        let servers = [
            ("namenode.NameNode", "a"),
            ("namenode.NameNode", "b"),
            ("datanode.DataNode", "c"),
            ("datanode.DataNode", "d"),
        ];
        let servers = servers.map(|(class, id)| cluster.start(class, id));
        cluster.admin(["-transitionToActive", "a"]).await;
        // A block that is on both DataNodes shows that both have registered.
        let has_a_block = |id| {
            let files = walkdir::WalkDir::new(cluster.folder.path().join(id)).into_iter().flatten();
            files
                .map(|file| file.file_name().to_owned())
                .find(|name| name.to_string_lossy().starts_with("blk_"))
                .is_some()
        };
        until(async || store.offload("ready", vec![1]).await.is_ok() && has_a_block("c") && has_a_block("d")).await;
        servers
    })
    .await;

    deadline(async {
        let references = offload().await;
        let read_all = async |store: &PayloadStore, references: &[_]| {
            let payloads = try_join_all(references.iter().map(|reference| store.fetch(reference))).await.unwrap();
            assert!(payloads.iter().all(|payload| *payload == bytes));
        };
        cluster.admin(["-transitionToStandby", "a"]).await;
        cluster.admin(["-transitionToActive", "b"]).await;
        // The one request that is told of the standby takes the client to `b`, and leaves the reads behind. By the time
        // of the probe, they have been sent twice.
        for about in ["videos", "probe"] {
            read_all(&cluster.store_that_hears_once_from_a(about).await, &references).await;
        }

        signal(&servers[0], "-STOP").await;
        read_all(&store, &references).await;
        let later = offload().await;

        signal(&servers[2], "-STOP").await;
        read_all(&store, &[references, later].concat()).await;
    })
    .await;
}

/// There is no Kerberos server here, so the failure is imitated, in hdfs-native's words.
#[tokio::test]
async fn a_failure_to_sign_in_is_a_denial() {
    deadline(async {
        let client = crate::support::faulty::Faulty::default();
        client.on(|_| async {
            let source = "GSSAPI error: GSS_S_NO_CRED 0 No Kerberos credentials available".into();
            Err(object_store::Error::Generic { store: "HdfsObjectStore", source })
        });
        assert_eq!(client.store().offload("videos", vec![1]).await.unwrap_err().kind(), ErrorKind::Denied);
    })
    .await;
}
