//! A limit on the memory that transfers hold.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A semaphore counts in `u32`, which in bytes would cap a budget at 4 GiB.
const UNIT: usize = 1 << 10;

/// A memory budget that serves requests in order. One request is charged at most seven eighths of it, so that small
/// requests can proceed beside a very large one.
#[derive(Debug, Clone)]
pub(crate) struct Budget {
    free: Arc<Semaphore>,
    units: u32,
}

/// Reserved memory, which is released on drop. The default permit reserves nothing.
#[derive(Debug, Default)]
pub(crate) struct Permit {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Budget {
    pub(crate) fn new(bytes: usize) -> Self {
        let units = (bytes / UNIT).clamp(1, Semaphore::MAX_PERMITS.min(u32::MAX as usize));
        Self { free: Arc::new(Semaphore::new(units)), units: units as u32 }
    }

    /// Returns a budget without a limit, for a transfer whose memory is counted elsewhere.
    pub(crate) fn unlimited() -> Self {
        Self::new(usize::MAX)
    }

    pub(crate) async fn take(&self, bytes: usize) -> Permit {
        Permit { _permit: self.free.clone().acquire_many_owned(self.units_for(bytes)).await.ok() }
    }

    /// Reserves memory only if all of it is free now.
    pub(crate) fn try_take(&self, bytes: usize) -> Option<Permit> {
        let units = bytes.div_ceil(UNIT).try_into().ok()?;
        Some(Permit { _permit: Some(self.free.clone().try_acquire_many_owned(units).ok()?) })
    }

    fn units_for(&self, bytes: usize) -> u32 {
        bytes.div_ceil(UNIT).min((self.units - self.units / 8) as usize) as u32
    }
}
