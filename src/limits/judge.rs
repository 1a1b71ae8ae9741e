//! What each setting means for a record. No I/O.
//!
//! Since KIP-74, a broker returns at least one batch to a consumer or a replica, however low the fetch limit is. So a
//! low fetch limit is only advice, although older guides treat it as a failure.

use std::cmp::Reverse;

use super::clients::{Consumer, Producer};
use super::report::{Finding, Scope, Setting, Source, Verdict};
use super::servers::{BROKER_LIMIT, Broker, REPLICA_FETCH, REQUEST, SEGMENT, Servers, TOPIC_LIMIT};
use super::size::{ENVELOPE, Size};
use crate::Result;

const ON_TOPIC: &str = "on the topic, which needs no restart and spares other topics";
const ON_BROKERS: &str = "in each broker's server.properties, and restart it";
const ON_PRODUCER: &str = "on the producer";
const ON_CONSUMER: &str = "on the consumer";

/// Returns the findings, in the order in which the settings apply to a record.
pub(super) fn judge(size: Size, producer: &Producer, servers: &Servers, consumer: &Consumer) -> Vec<Finding> {
    let judge = Judge { size, limit: size.limit().ok(), producer, servers, consumer };
    let brokers = |name, setting: fn(&Broker) -> &Result<Setting>, rule: fn(&Judge, usize) -> Option<Problem>| {
        let findings =
            servers.brokers.iter().map(|broker| judge.read(Scope::Broker(broker.id), name, setting(broker), rule));
        findings.max_by_key(|finding| (finding.verdict, Reverse(finding.value)))
    };
    [
        Some(judge.known(Scope::Producer, producer.limit, Judge::producer_limit)),
        Some(judge.known(Scope::Producer, producer.queue_kib, Judge::producer_queue)),
        Some(judge.known(Scope::Producer, producer.batch, Judge::producer_batch)),
        brokers(REQUEST, |broker| &broker.request, |judge, value| judge.request(value)),
        brokers(BROKER_LIMIT, |broker| &broker.limit, |judge, value| judge.broker_limit(value)),
        Some(judge.read(Scope::Topic, TOPIC_LIMIT, &servers.limit, Judge::topic_limit)),
        Some(judge.read(Scope::Topic, SEGMENT, &servers.segment, Judge::segment)),
        brokers(REPLICA_FETCH, |broker| &broker.replica_fetch, |judge, value| judge.replica_fetch(value)),
        Some(judge.known(Scope::Consumer, consumer.partition_fetch, Judge::partition_fetch)),
        Some(judge.known(Scope::Consumer, consumer.fetch, Judge::fetch)),
        Some(judge.known(Scope::Consumer, consumer.receive, Judge::receive)),
    ]
    .into_iter()
    .flatten()
    .collect()
}

struct Judge<'a> {
    size: Size,
    /// The limit to recommend, or `None` if no limit is high enough for the record.
    limit: Option<usize>,
    producer: &'a Producer,
    servers: &'a Servers,
    consumer: &'a Consumer,
}

struct Problem {
    verdict: Verdict,
    reason: String,
    fix: Option<String>,
}

/// Each method checks one setting's value, and returns `None` if it is fine.
impl Judge<'_> {
    fn producer_limit(&self, value: usize) -> Option<Problem> {
        let needed = self.size.in_producer();
        (value < needed).then(|| Problem {
            verdict: Verdict::Fails,
            reason: format!("the producer refuses the record, which it counts as {needed} bytes"),
            fix: set(self.producer.limit.name, self.limit, ON_PRODUCER),
        })
    }

    fn producer_queue(&self, kib: usize) -> Option<Problem> {
        (kib < self.size.value().div_ceil(1024)).then(|| Problem {
            verdict: Verdict::Fails,
            reason: "the record never fits the producer's queue".into(),
            fix: set(self.producer.queue_kib.name, self.limit.map(|limit| limit.div_ceil(1024)), ON_PRODUCER),
        })
    }

    fn producer_batch(&self, value: usize) -> Option<Problem> {
        let Ok((accepted, _)) = self.servers.limits() else {
            return Some(needs_topic_limit());
        };
        (accepted < value.min(self.producer.limit.value)).then(|| Problem {
            verdict: Verdict::Fails,
            reason: "records sent close together form a batch past the topic's limit, and all are refused".into(),
            fix: set(self.producer.batch.name, Some(accepted), ON_PRODUCER),
        })
    }

    fn request(&self, value: usize) -> Option<Problem> {
        let fix = set(REQUEST, self.limit, ON_BROKERS);
        self.enveloped(value, "the broker drops the producer's connection", fix)
    }

    fn broker_limit(&self, value: usize) -> Option<Problem> {
        if self.servers.has_override() {
            return None;
        }
        if self.servers.limit.is_err() {
            return Some(needs_topic_limit());
        }
        self.topic_limit(value).map(|problem| Problem { reason: "the topic inherits this limit".into(), ..problem })
    }

    fn topic_limit(&self, value: usize) -> Option<Problem> {
        let needed = self.size.in_batch();
        (value < needed).then(|| Problem {
            verdict: Verdict::Fails,
            reason: format!("the broker refuses the record, which is a batch of {needed} bytes uncompressed"),
            fix: set(TOPIC_LIMIT, self.limit, ON_TOPIC),
        })
    }

    fn segment(&self, value: usize) -> Option<Problem> {
        (value < self.size.in_batch()).then(|| Problem {
            verdict: Verdict::Fails,
            reason: "the broker refuses a batch that is larger than a segment of the log".into(),
            fix: set(SEGMENT, self.limit, ON_TOPIC),
        })
    }

    fn replica_fetch(&self, value: usize) -> Option<Problem> {
        self.slow(value, "replication works, one such record to a fetch", set(REPLICA_FETCH, self.limit, ON_BROKERS))
    }

    fn partition_fetch(&self, value: usize) -> Option<Problem> {
        let fix = set(self.consumer.partition_fetch.name, self.limit, ON_CONSUMER);
        self.slow(value, "such records are delivered, one to a fetch", fix)
    }

    fn fetch(&self, value: usize) -> Option<Problem> {
        let fix = set(self.consumer.fetch.name, self.advised_fetch(), ON_CONSUMER);
        if value < self.consumer.request {
            let reason = "the consumer does not start while this is below its message.max.bytes".into();
            return Some(Problem { verdict: Verdict::Fails, reason, fix });
        }
        self.slow(value, "such records are delivered, one to a fetch", fix)
    }

    fn receive(&self, value: usize) -> Option<Problem> {
        let fix = set(self.consumer.receive.name, self.advised_fetch().map(|fetch| fetch + ENVELOPE), ON_CONSUMER);
        if value < self.consumer.fetch.value + ENVELOPE {
            let reason = format!("the consumer does not start unless this is {ENVELOPE} above its fetch.max.bytes");
            return Some(Problem { verdict: Verdict::Fails, reason, fix });
        }
        self.enveloped(value, "the consumer drops the broker's response, and stalls at the record", fix)
    }
}

impl Judge<'_> {
    fn advised_fetch(&self) -> Option<usize> {
        self.limit.map(|limit| limit.max(self.consumer.request).max(self.consumer.fetch.value))
    }

    fn slow(&self, value: usize, reason: &str, fix: Option<String>) -> Option<Problem> {
        (value < self.size.in_batch()).then(|| Problem { verdict: Verdict::Advice, reason: reason.into(), fix })
    }

    /// Checks a limit on a whole request or response, whose exact size depends on names and protocol versions.
    fn enveloped(&self, value: usize, failure: &str, fix: Option<String>) -> Option<Problem> {
        let (verdict, reason) = match value.saturating_sub(self.size.in_batch()) {
            0 => (Verdict::Fails, failure),
            1..ENVELOPE => (Verdict::Unknown, "too close to call: the protocol's own bytes decide"),
            _ => return None,
        };
        Some(Problem { verdict, reason: reason.into(), fix })
    }

    fn known(&self, scope: Scope, setting: Setting, rule: impl Fn(&Self, usize) -> Option<Problem>) -> Finding {
        finding(scope, setting.name, Some(setting), rule(self, setting.value))
    }

    fn read(
        &self,
        scope: Scope,
        name: &'static str,
        setting: &Result<Setting>,
        rule: impl Fn(&Self, usize) -> Option<Problem>,
    ) -> Finding {
        match setting {
            Ok(setting) => self.known(scope, *setting, rule),
            Err(error) => finding(scope, name, None, Some(unknown(error.to_string()))),
        }
    }
}

fn finding(scope: Scope, name: &'static str, setting: Option<Setting>, problem: Option<Problem>) -> Finding {
    let (verdict, reason, fix) = match problem {
        Some(Problem { verdict, reason, fix }) => (verdict, Some(reason), fix),
        None => (Verdict::Fine, None, None),
    };
    let value = setting.map(|setting| setting.value);
    let source = setting.map_or(Source::Unknown, |setting| setting.source);
    Finding { scope, setting: name, value, source, verdict, reason, fix }
}

fn unknown(reason: String) -> Problem {
    Problem { verdict: Verdict::Unknown, reason, fix: None }
}

fn needs_topic_limit() -> Problem {
    unknown(format!("it depends on the topic's {TOPIC_LIMIT}"))
}

fn set(name: &str, value: Option<usize>, place: &str) -> Option<String> {
    value.map(|value| format!("set {name}={value} {place}"))
}

#[cfg(test)]
mod tests {
    use rdkafka::ClientConfig;

    use super::*;
    use crate::{Error, ErrorKind};

    fn setting(name: &'static str, value: usize) -> Result<Setting> {
        Ok(Setting { name, value, source: Source::ServerProperties })
    }

    fn broker(id: i32, limit: usize) -> Broker {
        let (request, replica_fetch) = (setting(REQUEST, 100 << 20), setting(REPLICA_FETCH, 1 << 20));
        Broker { id, limit: setting(BROKER_LIMIT, limit), request, replica_fetch }
    }

    fn servers(brokers: Vec<Broker>) -> Servers {
        Servers { limit: setting(TOPIC_LIMIT, 8_000_000), segment: setting(SEGMENT, 1 << 30), brokers }
    }

    fn broker_finding(servers: &Servers, name: &str) -> (Scope, Verdict) {
        let (producer, consumer) = (Producer::read(&ClientConfig::new()), Consumer::read(&ClientConfig::new()));
        let findings = judge(Size::new(5_000_000), &producer.unwrap(), servers, &consumer.unwrap());
        let found = findings.iter().find(|f| matches!(f.scope, Scope::Broker(_)) && f.setting == name).unwrap();
        (found.scope, found.verdict)
    }

    #[test]
    fn one_broker_with_a_low_limit_fails_a_topic_until_it_has_an_override() {
        let mut servers = servers(vec![broker(1, 8_000_000), broker(2, 2_000_000), broker(3, 9_000_000)]);
        assert_eq!(broker_finding(&servers, BROKER_LIMIT), (Scope::Broker(2), Verdict::Fails));
        assert_eq!(servers.limits().unwrap(), (2_000_000, 9_000_000));

        servers.limit.as_mut().unwrap().source = Source::TopicOverride;
        assert_eq!(broker_finding(&servers, BROKER_LIMIT).1, Verdict::Fine);
        assert_eq!(servers.limits().unwrap(), (8_000_000, 8_000_000));
    }

    #[test]
    fn a_broker_that_cannot_be_read_is_not_hidden_by_those_that_can() {
        let silent = Broker { request: Err(Error::new(ErrorKind::Unavailable, "no answer")), ..broker(2, 8_000_000) };
        let servers = servers(vec![broker(1, 8_000_000), silent, broker(3, 8_000_000)]);
        assert_eq!(broker_finding(&servers, REQUEST), (Scope::Broker(2), Verdict::Unknown));
    }
}
