//! bakdata's Java serde, in a process of its own. `tests/peer/Peer.java` explains its commands.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

pub struct Peer(Child, Lines<BufReader<ChildStdout>>);

impl Peer {
    pub async fn start() -> Self {
        let root = env!("CARGO_MANIFEST_DIR");
        let jars = Command::new(format!("{root}/scripts/services")).args(["classpath", "peer"]).output().await.unwrap();
        assert!(jars.status.success(), "{}", String::from_utf8_lossy(&jars.stderr));
        let mut java = Command::new("java");
        java.args([
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
            "-cp",
            str::from_utf8(&jars.stdout).unwrap().trim(),
        ]);
        Self::spawn(java.arg(format!("{root}/tests/peer/Peer.java")))
    }

    /// Any program that answers each line with a number of seconds.
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, answers)
    }

    /// The seconds that the command took.
    pub async fn run(&mut self, command: &str) -> f64 {
        self.0.stdin.as_mut().unwrap().write_all(format!("{command}\n").as_bytes()).await.unwrap();
        self.1.next_line().await.unwrap().unwrap_or_else(|| panic!("the peer failed at: {command}")).parse().unwrap()
    }
}
