//! A limit on the memory that transfers hold.

use std::sync::Arc;

use bytes::Bytes;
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
#[cfg_attr(not(feature = "_gateway"), allow(dead_code, reason = "it is held for its drop"))]
pub(crate) struct Permit(Option<OwnedSemaphorePermit>);

struct Charged<T> {
    bytes: T,
    _memory: Permit,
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

    pub(crate) fn size(&self) -> usize {
        self.units as usize * UNIT
    }

    pub(crate) async fn take(&self, bytes: usize) -> Permit {
        Permit(self.free.clone().acquire_many_owned(self.units_for(bytes)).await.ok())
    }

    /// Reserves memory only if all of it is free now.
    pub(crate) fn try_take(&self, bytes: usize) -> Option<Permit> {
        let units = bytes.div_ceil(UNIT).try_into().ok()?;
        Some(Permit(Some(self.free.clone().try_acquire_many_owned(units).ok()?)))
    }

    /// Like [`take`](Self::take), but returns `None` instead of waiting.
    pub(crate) fn take_now(&self, bytes: usize) -> Option<Permit> {
        self.try_take(self.units_for(bytes) as usize * UNIT)
    }

    /// Returns whether nothing is free. That is so whenever someone waits, because a waiter gets all that comes free.
    #[cfg(feature = "_gateway")]
    pub(crate) fn is_exhausted(&self) -> bool {
        self.free.available_permits() == 0
    }

    /// Returns the most that one request is charged of a budget of this size.
    pub(crate) fn largest_charge(size: usize) -> usize {
        size - size / 8
    }

    fn units_for(&self, bytes: usize) -> u32 {
        bytes.div_ceil(UNIT).min(Self::largest_charge(self.units as usize)) as u32
    }
}

impl Permit {
    /// Holds the memory for as long as anyone has a slice of the bytes.
    pub(crate) fn attach(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        Bytes::from_owner(Charged { bytes, _memory: self })
    }

    #[cfg(feature = "_gateway")]
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        if let Some(permit) = &mut self.0 {
            drop(permit.split(permit.num_permits().saturating_sub(bytes.div_ceil(UNIT))));
        }
    }
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Charged<T> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}
