//! The partitions' health, as metrics.

use std::collections::BTreeSet;
use std::sync::Weak;
use std::time::Duration;

use rdkafka::consumer::ConsumerContext;

use super::shared::Shared;
use super::{PartitionHealth, PartitionState};
use crate::telemetry::{self, PartitionGauges};

const PERIOD: Duration = Duration::from_secs(2);

/// A task of its own, so that it goes on while the application is stuck. It ends when the consumer is closed.
pub(super) async fn report<C: ConsumerContext + 'static>(shared: Weak<Shared<C>>, group: String) {
    let mut reported = BTreeSet::new();
    loop {
        tokio::time::sleep(PERIOD).await;
        let health = shared.upgrade().and_then(|shared| shared.health().ok());
        let mut revoked = std::mem::take(&mut reported);
        for PartitionHealth { topic, partition, state, lag } in health.iter().flatten().cloned() {
            let mut gauges = PartitionGauges { lag: lag.unwrap_or(0), ..PartitionGauges::default() };
            match state {
                PartitionState::Blocked { .. } => gauges.blocked = state.stuck_for(),
                PartitionState::Held { .. } => gauges.held = state.stuck_for(),
                _ => gauges.downloading = state.stuck_for(),
            }
            telemetry::partition(&group, &topic, partition, gauges);
            revoked.remove(&(topic.clone(), partition));
            reported.insert((topic, partition));
        }
        // A gauge cannot be removed.
        for (topic, partition) in revoked {
            telemetry::partition(&group, &topic, partition, PartitionGauges::default());
        }
        if health.is_none() {
            return;
        }
    }
}
