//! The format that a producer writes.

use object_store::path::Path;
use rdkafka::message::OwnedHeaders;

use super::record::Record;
use crate::store::name::ObjectId;
use crate::{PayloadStore, Reference, Result};

#[derive(Debug, Default)]
pub(super) enum Format {
    #[default]
    ClaimCheck,
    #[cfg(feature = "bakdata")]
    Bakdata(crate::Bakdata),
}

/// A record's parts as Kafka is to carry them.
pub(crate) struct Wire {
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Option<OwnedHeaders>,
}

impl Format {
    #[cfg_attr(not(feature = "bakdata"), allow(unused_variables))]
    pub(super) fn check(&self, store: &PayloadStore) -> Result<()> {
        match self {
            Self::ClaimCheck => Ok(()),
            #[cfg(feature = "bakdata")]
            Self::Bakdata(_) => crate::bakdata::check_writable(store.home().base.url(), store.settings().encodes()),
        }
    }

    #[cfg_attr(not(feature = "bakdata"), allow(unused_variables))]
    pub(super) fn check_reference(&self, reference: &Reference) -> Result<()> {
        match self {
            Self::ClaimCheck => Ok(()),
            #[cfg(feature = "bakdata")]
            Self::Bakdata(_) => crate::bakdata::check_reference(reference),
        }
    }

    /// The most that it adds to an inline record.
    pub(super) fn overhead(&self) -> usize {
        match self {
            Self::ClaimCheck => 0,
            #[cfg(feature = "bakdata")]
            Self::Bakdata(format) => format.overhead(),
        }
    }

    /// Whether cleanup looks after its objects.
    pub(super) fn is_collected(&self) -> bool {
        matches!(self, Self::ClaimCheck)
    }

    pub(super) fn object_path(&self, topic: &str, id: ObjectId) -> Result<Path> {
        match self {
            Self::ClaimCheck => id.path(topic),
            #[cfg(feature = "bakdata")]
            Self::Bakdata(_) => crate::bakdata::object_path(topic, id),
        }
    }

    pub(super) fn wrap(&self, record: &Record, reference: Option<&Reference>) -> Wire {
        let headers = record.headers.clone();
        match self {
            Self::ClaimCheck => Wire {
                key: record.key.clone(),
                value: reference.map(|reference| reference.to_json().into()),
                headers: Some(headers.unwrap_or_default().insert(Reference::HEADER)),
            },
            #[cfg(feature = "bakdata")]
            Self::Bakdata(format) => {
                format.frame(record.key.as_deref(), record.payload.as_deref(), reference.map(Reference::uri), headers)
            }
        }
    }
}
