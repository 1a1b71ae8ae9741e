//! A cache for credentials that expire.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::Mutex;

use crate::Result;
use crate::backend::failure::wrap;

pub(super) const RENEW_BEFORE: Duration = Duration::from_secs(5 * 60);

pub(super) struct Renewing<C>(Mutex<Option<(Arc<C>, SystemTime)>>);

impl<C> Renewing<C> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    /// Awaits `renew` only if the credentials expire soon. If it fails, they are used until they do expire.
    pub(super) async fn get(
        &self,
        renew: impl Future<Output = Result<(C, SystemTime)>>,
    ) -> object_store::Result<Arc<C>> {
        let mut cached = self.0.lock().await;
        let lasts = |margin| cached.clone().filter(|(_, expiry)| *expiry > SystemTime::now() + margin);
        if let Some((credential, _)) = lasts(RENEW_BEFORE) {
            return Ok(credential);
        }
        match renew.await {
            Ok((fresh, expiry)) => Ok(cached.insert((Arc::new(fresh), expiry)).0.clone()),
            Err(error) => lasts(Duration::ZERO).map(|(credential, _)| credential).ok_or_else(|| wrap(error)),
        }
    }
}
