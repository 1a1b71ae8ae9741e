//! What a check found.

use std::fmt;

/// Whether a record of some size can travel inline, setting by setting.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// One finding for each setting. For a broker setting, it shows the worst of the brokers that hold the topic.
    pub findings: Vec<Finding>,
    /// A claim-check threshold that the topic accepts as it is, with 1 KiB left for key and headers.
    /// `None` if the topic's settings could not be read.
    pub threshold: Option<usize>,
    /// Whether the size is past 10 MiB, where a claim check serves better than higher limits.
    pub claim_check_advised: bool,
    /// Settings for the topic's clients, ready to paste.
    pub snippets: Vec<Snippet>,
}

impl Report {
    /// Returns the worst of the findings' verdicts.
    pub fn verdict(&self) -> Verdict {
        self.findings.iter().map(|finding| finding.verdict).max().unwrap_or(Verdict::Unknown)
    }
}

/// What one setting means for the record.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Finding {
    /// Whose setting it is.
    pub scope: Scope,
    /// Its name.
    pub setting: &'static str,
    /// Its value, if that could be read.
    pub value: Option<usize>,
    /// Where the value comes from.
    pub source: Source,
    /// What that means for the record.
    pub verdict: Verdict,
    /// The reason for the verdict, unless that is [`Fine`](Verdict::Fine).
    pub reason: Option<String>,
    /// What to change, if a change would help.
    pub fix: Option<String>,
}

/// What a setting means for a record, ordered from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// The record gets through.
    Fine,
    /// The record gets through, and a higher value would move such records faster.
    Advice,
    /// The setting could not be checked.
    Unknown,
    /// The record is refused, or is never delivered.
    Fails,
}

impl Verdict {
    /// Returns whether the record is known to get through.
    pub fn passes(self) -> bool {
        self <= Self::Advice
    }
}

/// Whose setting a [`Finding`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scope {
    /// A setting of the topic.
    Topic,
    /// A setting of the broker with this id.
    Broker(i32),
    /// A setting of a librdkafka producer.
    Producer,
    /// A setting of a librdkafka consumer.
    Consumer,
}

/// Where a setting's value comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// An override on the topic.
    TopicOverride,
    /// A dynamic override on one broker.
    BrokerOverride,
    /// A dynamic default for all brokers.
    ClusterOverride,
    /// The broker's `server.properties`.
    ServerProperties,
    /// The client properties that were given.
    ClientProperties,
    /// Kafka's or librdkafka's default.
    Default,
    /// The value could not be read, or the broker did not say.
    Unknown,
}

/// Settings or a command for one kind of client.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Snippet {
    /// Which client, such as `Java producer`.
    pub client: &'static str,
    /// What to paste.
    pub text: String,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fine => "fine",
            Self::Advice => "advice",
            Self::Unknown => "could not check",
            Self::Fails => "fails",
        })
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic => f.pad("topic"),
            Self::Broker(id) => f.pad(&format!("broker {id}")),
            Self::Producer => f.pad("producer"),
            Self::Consumer => f.pad("consumer"),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::TopicOverride => "topic override",
            Self::BrokerOverride => "broker override",
            Self::ClusterOverride => "cluster override",
            Self::ServerProperties => "server.properties",
            Self::ClientProperties => "client properties",
            Self::Default => "default",
            Self::Unknown => "unknown",
        })
    }
}

/// A setting as it was read.
#[derive(Debug, Clone, Copy)]
pub(super) struct Setting {
    pub(super) name: &'static str,
    pub(super) value: usize,
    pub(super) source: Source,
}
