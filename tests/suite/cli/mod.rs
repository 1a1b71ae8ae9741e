//! The built `claim-check` binary, as a user runs it.

mod cleanup;
mod consume;
mod end_of_log;
mod erase;
mod inspect;
mod java_properties;
mod limits;
mod manual;
mod mirrors;
mod operator;
mod produce;
mod properties;
mod runbooks;
mod setup;
mod stores;
mod through_gateway;
mod tokens;

use std::fs;
use std::io::{self, PipeWriter};
use std::path::PathBuf;
use std::process::{Output, Stdio};

use bytes::Bytes;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::support::kafka::Topic;
use crate::support::payload;
use crate::support::stores::is_writer_note;

/// A folder to work in, with a store, and the options that every command gets.
struct Shell {
    folder: TempDir,
    kafka: Vec<String>,
    store: String,
}

struct Finished {
    status: Option<i32>,
    stdout: Vec<u8>,
    stderr: String,
}

impl Shell {
    fn new(topic: &Topic) -> Self {
        Self::with_options(&["-b", &topic.brokers, "-t", &topic.name])
    }

    fn with_options(kafka: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("store")).unwrap();
        Self { folder, kafka: kafka.iter().map(ToString::to_string).collect(), store: "store".into() }
    }

    /// The words of `line` are the arguments.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_claim-check"));
        command.args(shlex::split(line).unwrap()).args(&self.kafka).current_dir(&self.folder).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env_clear().envs([
            ("CLAIM_CHECK_STORE", &*self.store),
            ("AWS_ACCESS_KEY_ID", "claim-check"),
            ("AWS_SECRET_ACCESS_KEY", "claim-check-secret"),
            ("AWS_ENDPOINT", "http://127.0.0.1:8333"),
            ("AWS_ALLOW_HTTP", "true"),
            ("HADOOP_USER_NAME", "claim-check"),
        ]);
        command
    }

    async fn run(&self, line: &str) -> Finished {
        finish(self.command(line).spawn().unwrap()).await
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes files named 0, 1, 2 and so on.
    fn files(&self, sizes: &[usize]) -> Vec<Bytes> {
        let write = |(index, size): (usize, &usize)| {
            let bytes = payload(index as u64, *size);
            fs::write(self.path(&index.to_string()), &bytes).unwrap();
            bytes
        };
        sizes.iter().enumerate().map(write).collect()
    }

    /// The contents of every file below a folder, in the order of their paths. Producers' notes are left out.
    fn contents(&self, folder: &str) -> Vec<Bytes> {
        let mut entries: Vec<_> = fs::read_dir(self.path(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
        entries.retain(|path| !is_writer_note(&path.to_str().unwrap().into()));
        entries.sort();
        let read = |path: PathBuf| {
            if path.is_dir() { self.contents(path.to_str().unwrap()) } else { vec![fs::read(path).unwrap().into()] }
        };
        entries.into_iter().flat_map(read).collect()
    }

    /// The file behind a record's reference.
    async fn object(&self, offset: i64) -> PathBuf {
        let record = self.run(&format!("inspect --json -o {offset} -c 1")).await.succeeds().json().remove(0);
        url::Url::parse(record["uri"].as_str().unwrap()).unwrap().to_file_path().unwrap()
    }
}

impl Finished {
    /// In a pipe, a command that succeeds says nothing on standard error.
    #[track_caller]
    fn succeeds(self) -> Self {
        assert_eq!((self.status, &*self.stderr), (Some(0), ""));
        self
    }

    /// With one message, which holds `cause`.
    #[track_caller]
    fn fails(self, cause: &str) -> Self {
        assert!(self.stderr.contains(cause) && self.stderr.lines().count() == 1, "{cause:?} in {}", self.stderr);
        assert_eq!(self.status, Some(1), "{}", self.stderr);
        self
    }

    fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    fn json(&self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One field of every line.
    fn column(&self, field: &str) -> Value {
        self.json().iter().map(|line| line[field].clone()).collect()
    }
}

async fn finish(child: Child) -> Finished {
    let Output { status, stdout, stderr } = child.wait_with_output().await.unwrap();
    Finished { status: status.code(), stdout, stderr: String::from_utf8(stderr).unwrap() }
}

fn closed_pipe() -> PipeWriter {
    let (_, writer) = io::pipe().unwrap();
    writer
}

async fn signal(child: &Child, name: &str) {
    let kill = Command::new("kill").args(["-s", name, &child.id().unwrap().to_string()]).status().await;
    assert!(kill.unwrap().success());
}
