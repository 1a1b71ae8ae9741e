//! Reports the partitions' health as metrics.

use std::collections::BTreeSet;
use std::sync::Weak;
use std::time::Duration;

use rdkafka::consumer::ConsumerContext;

use super::shared::Shared;
use crate::consumer::{PartitionHealth, PartitionState};
use crate::telemetry::{self, PartitionGauges};

const PERIOD: Duration = Duration::from_secs(2);

/// Updates the gauges until the consumer is closed. It runs as a task, so it continues while the application is stuck.
pub(crate) async fn report<C: ConsumerContext + 'static>(shared: Weak<Shared<C>>, group: String) {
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
        // A gauge cannot be removed, so those of revoked partitions are set to zero.
        for (topic, partition) in revoked {
            telemetry::partition(&group, &topic, partition, PartitionGauges::default());
        }
        if health.is_none() {
            return;
        }
    }
}
