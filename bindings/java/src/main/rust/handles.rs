//! Objects that Java refers to by number. Using a freed handle is an error, and freeing it again does nothing.
//!
//! A call holds an `Arc` to its object, so another thread may free the handle during the call.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;

use crate::{Result, closed};

/// Handles are never reused, and all types share this counter.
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
