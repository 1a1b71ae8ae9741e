//! Buffers that one transfer reuses, so that its memory use stays constant.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

type Spare = Mutex<Vec<Vec<u8>>>;

#[derive(Default)]
pub(super) struct Pool(Arc<Spare>);

/// A buffer that returns to its pool when dropped, if the transfer is still running.
#[derive(Default)]
pub(crate) struct Chunk {
    bytes: Vec<u8>,
    pool: Weak<Spare>,
}

impl Pool {
    pub(super) fn take(&self, capacity: usize) -> Chunk {
        let mut bytes = self.0.lock().pop().unwrap_or_default();
        bytes.clear();
        bytes.reserve_exact(capacity);
        Chunk { bytes, pool: Arc::downgrade(&self.0) }
    }
}

impl From<Vec<u8>> for Chunk {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, pool: Weak::new() }
    }
}

impl Deref for Chunk {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.bytes
    }
}

impl DerefMut for Chunk {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if self.bytes.capacity() > 0
            && let Some(pool) = self.pool.upgrade()
        {
            pool.lock().push(mem::take(&mut self.bytes));
        }
    }
}
