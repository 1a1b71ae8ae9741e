//! The client for HDFS.

mod client;
mod name_service;
mod write;

use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use url::Url;

use super::connect::BackendOptions;
use crate::{Error, Result};
use client::Client;
use name_service::NameService;

pub(super) fn connect(url: &Url, options: &BackendOptions) -> Result<Arc<dyn ObjectStore>> {
    // A read may wait four times for one DataNode before it tries a replica. That must fit within `stall_timeout`.
    let server_timeout = (options.stall_timeout / 5).max(Duration::from_millis(1));
    let mut properties = vec![("dfs.client.socket-timeout".to_owned(), server_timeout.as_millis().to_string())];
    properties.extend(options.named.iter().cloned());
    let server = &url[..url::Position::BeforePath];
    let client = Client::connect(server, &properties).map_err(|error| {
        if !error.to_string().contains("No NameNode hosts found") {
            return Error::invalid(format!("cannot set up {url}: {error}"));
        }
        let advice = format!("add the NameNode's port, as in {server}:8020, or set HADOOP_CONF_DIR");
        Error::invalid(format!("{server} has no port, and is not a name service in Hadoop's configuration: {advice}"))
    })?;
    if url.port().is_some() {
        return Ok(client);
    }
    Ok(Arc::new(NameService::new(url, client, properties, server_timeout)))
}
