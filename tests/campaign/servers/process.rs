//! A server's process.

use std::fs::File;
use std::process::Stdio;

use tokio::process::{Child, Command};

pub struct Server {
    command: Command,
    running: Child,
}

impl Server {
    pub fn start(mut command: Command, log: &File) -> Self {
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap());
        Self { running: command.kill_on_drop(true).spawn().unwrap(), command }
    }

    pub async fn kill(&mut self) {
        self.running.kill().await.unwrap();
    }

    /// Starts the server if it is not running.
    pub fn revive(&mut self) {
        if self.running.try_wait().unwrap().is_some() {
            self.running = self.command.spawn().unwrap();
        }
    }

    pub async fn set_frozen(&self, is_frozen: bool) {
        signal(&self.running, if is_frozen { "STOP" } else { "CONT" }).await;
    }
}

/// A JVM that is quick to start, and light on two cores.
pub fn java(classpath: &str) -> Command {
    let mut java = Command::new("java");
    java.args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classpath]);
    java.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-Dorg.slf4j.simpleLogger.showDateTime=true"]);
    java.arg("-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS");
    java
}

pub async fn run_to_end(command: &mut Command) {
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
}

pub async fn signal(child: &Child, signal: &str) {
    // A child that still has an id has not been reaped, so the id is its own.
    if let Some(pid) = child.id() {
        run_to_end(Command::new("kill").args(["-s", signal, &pid.to_string()])).await;
    }
}
