//! Tells a fault of one record from a fault of the store. A caller may skip the first kind, so doubt blames the store.

use crate::backend::is_archived;
use crate::{Error, ErrorKind, PayloadStore, Reference};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Blame {
    Record,
    Store,
}

impl Blame {
    pub(super) async fn of(failed_download: &Error, store: &PayloadStore, reference: &Reference) -> Self {
        let is_records = match failed_download.kind() {
            ErrorKind::Missing | ErrorKind::Corrupt | ErrorKind::Erased => true,
            ErrorKind::Denied => is_archived(failed_download),
            // A store answers 400 to a name that it cannot have, and also to a wrong region. Only the first spares other names.
            ErrorKind::InvalidInput => store.answers_beside(reference).await,
            _ => false,
        };
        if is_records { Self::Record } else { Self::Store }
    }
}
