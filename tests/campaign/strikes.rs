//! Carries out the schedule's faults of the gateway.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use crate::schedule::{Fault, Outage, Strike};
use crate::supervisor::{GATEWAY, Supervisor};

/// A fault waits until the gateway serves. One that is still waiting for the store has no clients to fail.
pub struct Strikes {
    waiting: VecDeque<(Strike, Range<Duration>)>,
    current_ends: Option<Duration>,
}

impl Strikes {
    pub fn among(outages: &[Outage]) -> Self {
        let mut waiting = Vec::from_iter(outages.iter().filter_map(|outage| match outage.fault {
            Fault::Gateway(strike) => Some((strike, outage.during.clone())),
            _ => None,
        }));
        waiting.sort_by_key(|(_, during)| during.start);
        Self { waiting: waiting.into(), current_ends: None }
    }

    pub async fn advance(&mut self, elapsed: Duration, supervisor: &mut Supervisor) {
        if self.current_ends.take_if(|end| *end <= elapsed).is_some() {
            supervisor.restore(GATEWAY).await;
        } else if self.current_ends.is_none()
            && supervisor.gateway_serves()
            && let Some((strike, during)) = self.waiting.pop_front_if(|(_, during)| during.start <= elapsed)
        {
            supervisor.strike_gateway(strike).await;
            self.current_ends = Some(elapsed + (during.end - during.start));
        }
    }
}
