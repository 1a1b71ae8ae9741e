//! Results go to standard output; progress and messages go to standard error.

use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;
use std::{fmt, iter};

use anyhow::Result;
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use kafka_claim_check::RecordBody;
use kafka_claim_check::cleanup::Progress;
use kafka_claim_check::rdkafka::error::KafkaError;
use kafka_claim_check::rdkafka::message::Headers;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, Stdout};

/// Standard output. It is asynchronous so that Ctrl-C works while a pipe is full.
pub struct Output {
    pub json: bool,
    /// Whether a payload has been written only in part.
    pub is_mid_payload: bool,
    stdout: Stdout,
}

/// The reader of standard output closed it, as `head` does. This is not a failure.
#[derive(Debug)]
pub struct ClosedPipe;

impl Output {
    pub fn new(json: bool) -> Self {
        Self { json, is_mid_payload: false, stdout: tokio::io::stdout() }
    }

    pub fn is_terminal(&self) -> bool {
        io::stdout().is_terminal()
    }

    /// Prints a result in the form that was asked for. A closed pipe stops the command.
    pub async fn result(&mut self, text: &str, json: Value) -> Result<()> {
        let line = if self.json { format!("{}\n", escape_controls(&json)) } else { format!("{text}\n") };
        self.write(line.as_bytes()).await
    }

    /// Like [`result`](Self::result), for a command whose work and exit status matter even if nobody reads.
    pub async fn report(&mut self, text: &str, json: Value) -> Result<()> {
        self.result(text, json).await.or_else(|error| error.downcast().map(|ClosedPipe| ()))
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let written = async {
            self.stdout.write_all(bytes).await?;
            self.stdout.flush().await
        };
        written.await.map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => ClosedPipe.into(),
            _ => anyhow::Error::new(error).context("cannot write to standard output"),
        })
    }
}

impl fmt::Display for ClosedPipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output was closed")
    }
}

impl Error for ClosedPipe {}

/// Prints one line on standard error.
pub fn note(label: &str, message: impl fmt::Display) {
    // If this fails too, there is nowhere left to say so.
    let _ = writeln!(io::stderr(), "{label}: {}", printable(&message.to_string()));
}

/// Formats an error and its causes. Many errors repeat their cause in their own message, so repeats are omitted.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = iter::successors(Some(error), |&error| if error.is::<KafkaError>() { None } else { error.source() });
    let text = causes
        .map(ToString::to_string)
        .reduce(|all, cause| if all.contains(&cause) { all } else { format!("{all}: {cause}") });
    // The library's messages name builder methods. Replace them with the matching flags.
    [
        "adopt",
        "also_cluster",
        "also_read",
        "also_scan",
        "grace",
        "ignore_range",
        "known_as",
        "no_copies",
        "resolve_unmarked",
    ]
    .iter()
    .fold(text.unwrap_or_default(), |text, option| {
        text.replace(&format!("`{option}`"), &format!("--{}", option.trim_end_matches("_range").replace('_', "-")))
    })
}

/// Formats a record's position, for a line of output or a file name.
pub fn position(topic: &str, partition: i32, offset: i64) -> String {
    format!("{topic}-{partition}-{offset}")
}

/// Converts headers to JSON, as pairs of name and value.
pub fn headers(headers: Option<&impl Headers>) -> Value {
    let headers = headers.map(RecordBody::headers_from).unwrap_or_default();
    headers.iter().map(|(name, value)| json!([name, value.as_deref().map(String::from_utf8_lossy)])).collect()
}

/// Escapes control characters, so that the text cannot control a terminal or start a new line.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Formats JSON. serde_json leaves DEL and the control characters above it as they are, and a terminal obeys some.
fn escape_controls(json: &Value) -> String {
    json.to_string()
        .chars()
        .map(|c| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() })
        .collect()
}

/// Creates a progress bar. It is drawn only on a terminal, and cleared when dropped.
pub fn progress(name: &str, bytes: Option<u64>) -> ProgressBar {
    let (bar, template) = match bytes {
        Some(bytes) => (ProgressBar::new(bytes), "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}"),
        None => (ProgressBar::no_length(), "{msg} {bytes} {bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    bar.with_style(style).with_message(printable(name)).with_finish(ProgressFinish::AndClear)
}

/// Like [`progress`], for work of unknown length.
pub fn spinner() -> ProgressBar {
    let line = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    line.enable_steady_tick(Duration::from_millis(200));
    line
}

/// A [`spinner`] for `gc`, `verify` and `erase`.
pub fn cleanup_progress() -> impl Fn(Progress) + Send + Sync {
    let line = spinner();
    move |progress| {
        line.set_message(match progress {
            Progress::Scanned(records) => format!("scanned {records} records"),
            Progress::Listed(objects) => format!("listed {objects} objects"),
            Progress::Settling(wait) => format!("waiting {} before the first delete", HumanDuration(wait)),
            Progress::Deleted(objects) => format!("deleted {objects} objects"),
            Progress::Checked(references) => format!("checked {references} references"),
            _ => return,
        });
    }
}
