//! Every metric that the crate reports. Without the `metrics` feature, these functions do nothing.
#![cfg_attr(not(feature = "metrics"), allow(unused_variables, dead_code))]

use std::time::{Duration, Instant};

use crate::ErrorKind;

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Produce,
    Consume,
}

#[derive(Clone, Copy)]
pub(crate) enum Carried {
    Inline,
    Offloaded,
}

/// Counts a record that was given to librdkafka or to the application.
#[inline]
pub(crate) fn record(direction: Direction, route: Carried, payload_bytes: u64) {
    #[cfg(feature = "metrics")]
    {
        // Literal labels make static keys, so a small record costs no allocation.
        macro_rules! count {
            ($direction:literal, $route:literal) => {{
                metrics::counter!("claim_check_records_total", "direction" => $direction, "route" => $route).increment(1);
                metrics::counter!("claim_check_payload_bytes_total", "direction" => $direction, "route" => $route)
                    .increment(payload_bytes);
            }};
        }
        match (direction, route) {
            (Direction::Produce, Carried::Inline) => count!("produce", "inline"),
            (Direction::Produce, Carried::Offloaded) => count!("produce", "offloaded"),
            (Direction::Consume, Carried::Inline) => count!("consume", "inline"),
            (Direction::Consume, Carried::Offloaded) => count!("consume", "offloaded"),
        }
    }
}

/// Counts an error that was returned to the application.
pub(crate) fn error(direction: Direction, kind: ErrorKind) {
    #[cfg(feature = "metrics")]
    metrics::counter!("claim_check_errors_total", "direction" => direction.label(), "kind" => format!("{kind:?}"))
        .increment(1);
}

pub(crate) fn retry(direction: Direction) {
    #[cfg(feature = "metrics")]
    metrics::counter!("claim_check_retries_total", "direction" => direction.label()).increment(1);
}

/// Counts a hedged request, which is a slow request sent a second time, once it is known which one won.
#[cfg(any(feature = "s3", feature = "azure", feature = "gcs"))]
pub(crate) fn hedge(direction: Direction, has_won: bool) {
    #[cfg(feature = "metrics")]
    {
        let outcome = if has_won { "won" } else { "lost" };
        metrics::counter!("claim_check_hedges_total", "direction" => direction.label(), "outcome" => outcome)
            .increment(1);
    }
}

pub(crate) fn erased_record() {
    #[cfg(feature = "metrics")]
    metrics::counter!("claim_check_erased_records_total").increment(1);
}

pub(crate) fn expired_record() {
    #[cfg(feature = "metrics")]
    metrics::counter!("claim_check_expired_records_total").increment(1);
}

#[derive(Clone, Copy, Default)]
pub(crate) struct PartitionGauges {
    pub(crate) lag: u64,
    pub(crate) blocked: Duration,
    pub(crate) held: Duration,
    pub(crate) downloading: Duration,
}

pub(crate) fn partition(group: &str, topic: &str, partition: i32, gauges: PartitionGauges) {
    #[cfg(feature = "metrics")]
    {
        let labels = [("group", group.to_owned()), ("topic", topic.to_owned()), ("partition", partition.to_string())];
        metrics::gauge!("claim_check_partition_lag_records", &labels).set(gauges.lag as f64);
        metrics::gauge!("claim_check_partition_blocked_seconds", &labels).set(gauges.blocked);
        metrics::gauge!("claim_check_partition_held_seconds", &labels).set(gauges.held);
        metrics::gauge!("claim_check_partition_downloading_seconds", &labels).set(gauges.downloading);
    }
}

/// Shows the offset at which a partition of the gateway stands still, and for how long it has.
#[cfg(feature = "_gateway")]
pub(crate) fn blocked(topic: &str, partition: i32, at: Option<(i64, Duration)>) {
    #[cfg(feature = "metrics")]
    {
        let labels = [("topic", topic.to_owned()), ("partition", partition.to_string())];
        let (offset, time) = at.unwrap_or((-1, Duration::ZERO));
        metrics::gauge!("claim_check_gateway_blocked_offset", &labels).set(offset as f64);
        metrics::gauge!("claim_check_gateway_blocked_seconds", &labels).set(time);
    }
}

/// Counts a connection that the gateway has closed for a reason of its own.
#[cfg(feature = "_gateway")]
pub(crate) fn connection_closed(kind: ErrorKind) {
    #[cfg(feature = "metrics")]
    metrics::counter!("claim_check_gateway_closed_connections_total", "kind" => format!("{kind:?}")).increment(1);
}

#[cfg(feature = "_gateway")]
pub(crate) fn connections(change: f64) {
    #[cfg(feature = "metrics")]
    metrics::gauge!("claim_check_gateway_connections").increment(change);
}

/// Records the duration of a whole payload's upload or download.
pub(crate) fn transferred(direction: Direction, started: Instant) {
    #[cfg(feature = "metrics")]
    metrics::histogram!("claim_check_transfer_seconds", "direction" => direction.label()).record(started.elapsed());
}

/// Counts the bytes of a request as in flight until it is dropped.
pub(crate) struct InFlight(Direction, usize);

impl InFlight {
    pub(crate) fn new(direction: Direction, bytes: usize) -> Self {
        let in_flight = Self(direction, bytes);
        in_flight.add(1.0);
        in_flight
    }

    fn add(&self, sign: f64) {
        #[cfg(feature = "metrics")]
        metrics::gauge!("claim_check_bytes_in_flight", "direction" => self.0.label()).increment(sign * self.1 as f64);
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.add(-1.0);
    }
}

impl Direction {
    fn label(self) -> &'static str {
        match self {
            Self::Produce => "produce",
            Self::Consume => "consume",
        }
    }
}
