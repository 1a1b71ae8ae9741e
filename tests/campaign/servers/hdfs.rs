//! A NameNode and two DataNodes, which each hold every block.

use std::fs::File;
use std::path::Path;

use hdfs_native_object_store::{HdfsObjectStore, HdfsObjectStoreBuilder};
use object_store::ObjectStoreExt;

use super::Server;
use super::process::{java, run_to_end};

pub const URL: &str = "hdfs://127.0.0.1:7020";

/// A DataNode reserves a whole block for each unfinished write, and killed clients leave many. So blocks are small.
const SETTINGS: &str = "dfs.blocksize=1m dfs.replication=2 \
    dfs.permissions.enabled=false dfs.namenode.http-address=127.0.0.1:0 \
    dfs.namenode.redundancy.considerLoad=false dfs.datanode.hostname=127.0.0.1 dfs.datanode.address=127.0.0.1:0 \
    dfs.datanode.ipc.address=127.0.0.1:0 dfs.datanode.http.address=127.0.0.1:0";

const LOGGING: &str = "log4j.rootLogger=ERROR,out
    log4j.appender.out=org.apache.log4j.ConsoleAppender
    log4j.appender.out.layout=org.apache.log4j.SimpleLayout";

pub struct Hdfs {
    _name_node: Server,
    pub data_nodes: [Server; 2],
}

impl Hdfs {
    pub async fn start(folder: &Path, log: &File) -> Self {
        // Neither server starts without these folders on its class path.
        for name in ["hdfs", "datanode", "static"] {
            std::fs::create_dir_all(folder.join("webapps").join(name)).unwrap();
        }
        std::fs::write(folder.join("log4j.properties"), LOGGING).unwrap();
        let classpath = format!("{}:{}", folder.display(), crate::from_script("HDFS_CLASSPATH"));
        let server = |class: &str, name: &str| {
            let mut server = java(&classpath);
            server.arg(format!("org.apache.hadoop.hdfs.server.{class}"));
            server.args(SETTINGS.split_whitespace().map(|setting| format!("-D{setting}")));
            server.args([format!("-Dfs.defaultFS={URL}"), format!("-Dhadoop.tmp.dir={}/{name}", folder.display())]);
            server
        };
        run_to_end(server("namenode.NameNode", "names").arg("-format")).await;
        Self {
            _name_node: Server::start(server("namenode.NameNode", "names"), log),
            data_nodes: ["data-1", "data-2"].map(|name| Server::start(server("datanode.DataNode", name), log)),
        }
    }
}

pub fn client() -> HdfsObjectStore {
    HdfsObjectStoreBuilder::new().with_url(URL).build().unwrap()
}

pub async fn takes_writes() -> bool {
    client().put(&"ready".into(), "ready".into()).await.is_ok()
}
