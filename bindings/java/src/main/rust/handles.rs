//! Objects that Java names by number. A number that has been freed is an error, and never a dangling pointer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;

use crate::{Result, closed};

/// No number is used twice, whatever it names.
static NEXT: AtomicI64 = AtomicI64::new(1);

pub(crate) struct Handles<T>(Mutex<BTreeMap<i64, Arc<T>>>);

impl<T> Handles<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub(crate) fn insert(&self, object: T) -> i64 {
        let handle = NEXT.fetch_add(1, Ordering::Relaxed);
        self.0.lock().insert(handle, Arc::new(object));
        handle
    }

    pub(crate) fn get(&self, handle: i64) -> Result<Arc<T>> {
        self.0.lock().get(&handle).cloned().ok_or_else(closed)
    }

    pub(crate) fn remove(&self, handle: i64) -> Option<Arc<T>> {
        self.0.lock().remove(&handle)
    }
}
