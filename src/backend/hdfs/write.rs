//! Writes a whole file, without the half second that hdfs-native often sleeps when it closes one.
//!
//! The NameNode refuses to close a file until a DataNode has reported the last block. The report usually comes a few
//! milliseconds after the request, and hdfs-native asks again only after 500 ms.

use std::time::Duration;

use hdfs_native::file::FileWriter;
use hdfs_native::{Client, HdfsError, Result, WriteOptions};
use object_store::PutPayload;
use object_store::path::Path;
use tokio::time::sleep;
use uuid::Uuid;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LEASE_EXPIRED: &str = "org.apache.hadoop.hdfs.server.namenode.LeaseExpiredException";

/// The file gets its name only once it is whole and closed.
pub(super) async fn write_file(client: &Client, path: &Path, payload: PutPayload) -> Result<()> {
    let path = format!("/{path}");
    let temporary = temporary_name(&path);
    let len = payload.content_length();
    let mut file = client.create(&temporary, WriteOptions::default()).await?;
    for bytes in payload {
        file.write_bytes(bytes).await?;
    }
    close(file, client, &temporary, len).await?;
    client.rename(&temporary, &path, true).await
}

/// Follows the pattern of hdfs-native's object store, by which cleanup recognizes what a failed upload has left.
fn temporary_name(path: &str) -> String {
    let (folder, name) = path.rsplit_once('/').unwrap_or_default();
    let (attempt, ..) = Uuid::new_v4().as_fields();
    format!("{folder}/.{name}.tmp.{attempt}")
}

/// Closes a file, and asks the NameNode again as soon as it has the report.
async fn close(mut file: FileWriter, client: &Client, path: &str, len: usize) -> Result<()> {
    let until_whole = async {
        let mut pause = FIRST_PAUSE;
        sleep(pause).await;
        while !is_whole(client, path, len).await {
            pause = pause.saturating_mul(2);
            sleep(pause).await;
        }
    };
    // `close` also sends the last bytes, so it must not be dropped before the file is whole.
    tokio::select! {
        biased;
        closed = file.close() => return closed,
        () = until_whole => {}
    }
    match file.close().await {
        // The first request has closed the file, and only its response was late.
        Err(HdfsError::RPCError(exception, _)) if exception == LEASE_EXPIRED && is_whole(client, path, len).await => {
            Ok(())
        }
        closed => closed,
    }
}

/// The length that a reader gets includes the last block only once the writer has committed it and a DataNode has
/// reported it.
async fn is_whole(client: &Client, path: &str, len: usize) -> bool {
    client.read(path).await.is_ok_and(|file| file.file_length() == len)
}
