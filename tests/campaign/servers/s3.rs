//! An S3 server. The workers reach it through a link, and then through a relay that spoils the responses.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::process::Command;

use super::{Link, Server};
use crate::relay::{self, Fate};

pub const BUCKET: &str = "campaign";
pub const KEY: &str = "campaign";
pub const SECRET: &str = "campaign-secret";
pub const DIRECT: &str = "http://127.0.0.1:7334";
/// Nothing is answered here until a run's faults end.
pub const HANGING: &str = "http://127.0.0.1:7336";
pub const OPTIONS: [(&str, &str); 3] =
    [("endpoint", "http://127.0.0.1:7335"), ("access_key_id", KEY), ("secret_access_key", SECRET)];

/// `scripts/services` says why the gRPC port is not the default one.
const WEED: &str = "server -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.port=7333 -volume.port=7080 -filer.port=7888 -s3 \
    -s3.port=7334 -s3.port.iceberg=0 -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0 \
    -master.port.grpc=17340";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Responses {
    Normal,
    Slow,
    /// A few come so late that the request is hedged.
    Late,
    /// The server carries requests out, and the client gives up before it hears so.
    Hanging,
    Refused,
    CutShort,
}

pub struct S3 {
    pub server: Server,
    pub responses: Arc<Mutex<Responses>>,
    pub link: Link,
    pub hanging_link: Link,
}

impl S3 {
    pub async fn start(folder: &Path, log: &File) -> Self {
        let mut command = Command::new(crate::from_script("WEED"));
        command.args(WEED.split_whitespace()).arg(format!("-dir={}", folder.display()));
        command.env("AWS_ACCESS_KEY_ID", KEY).env("AWS_SECRET_ACCESS_KEY", SECRET);
        let responses = Arc::new(Mutex::new(Responses::Normal));
        let current = responses.clone();
        let relay = relay::start(address(DIRECT).parse().unwrap(), move || current.lock().fate());
        Self {
            server: Server::start(command, log),
            responses,
            link: Link::open(address(OPTIONS[0].1), address(&relay)).await,
            hanging_link: Link::open(address(HANGING), address(DIRECT)).await,
        }
    }
}

impl Responses {
    pub const SPOILED: [Self; 5] = [Self::Slow, Self::Late, Self::Hanging, Self::Refused, Self::CutShort];

    fn fate(self) -> Fate {
        match self {
            Self::Slow => Fate::Delayed(Duration::from_millis(fastrand::u64(..1_500))),
            Self::Late if fastrand::u8(..25) == 0 => Fate::Delayed(Duration::from_secs(2)),
            Self::Hanging => Fate::Delayed(Duration::from_secs(30)),
            Self::Refused if fastrand::bool() => Fate::TurnedAway,
            Self::Refused if fastrand::bool() => Fate::Refused,
            Self::CutShort if fastrand::bool() => Fate::CutShort,
            _ => Fate::Delayed(Duration::ZERO),
        }
    }
}

pub async fn has_bucket() -> bool {
    let put = async |path: &str| {
        let mut curl = Command::new("curl");
        curl.args(["-fs", "--max-time", "10", "--aws-sigv4", "aws:amz:us-east-1:s3", "-X", "PUT"]);
        curl.args(["-u", &format!("{KEY}:{SECRET}"), &format!("{DIRECT}/{path}")]);
        curl.output().await.unwrap().status.success()
    };
    put(BUCKET).await | put(&format!("{BUCKET}/ready")).await
}

fn address(url: &str) -> &str {
    url.trim_start_matches("http://")
}
