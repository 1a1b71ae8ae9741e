//! What a check found.

use std::fmt;

/// Whether a record of some size can travel inline, setting by setting.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// One for each setting. Of the brokers that hold the topic, the one that comes off worst is shown.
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
    /// The worst of the findings' verdicts.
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
    /// Why, unless all is fine.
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
    /// Could not check.
    Unknown,
    /// The record is refused, or is never delivered.
    Fails,
}

impl Verdict {
    /// Whether the record is known to get through.
    pub fn passes(self) -> bool {
        self <= Self::Advice
    }
}

/// Whose setting a [`Finding`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scope {
    /// The topic's.
    Topic,
    /// That of the broker with this id.
    Broker(i32),
    /// A librdkafka producer's.
    Producer,
    /// A librdkafka consumer's.
    Consumer,
}

/// Where a setting's value comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// An override on the topic.
    TopicOverride,
    /// An override on one broker, made while it ran.
    BrokerOverride,
    /// An override for all brokers, made while they ran.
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
