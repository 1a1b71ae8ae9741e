//! What can be erased of one record.

use rdkafka::Message;

use super::ErasedRecord;
use crate::transfer::Object;
use crate::wire::search::{ids_within, references_within};
use crate::{Error, PayloadStore, Reference, Result};

/// A payload of a selected record.
pub(super) struct Found {
    pub(super) record: ErasedRecord,
    /// Its object, if that may be erased.
    pub(super) object: Option<Object>,
    /// Whether its reference is only a part of the record's value.
    pub(super) is_wrapped: bool,
}

impl Found {
    /// Describes each payload of a record. A tombstone has none. `may_erase` says which topics' folders are in reach.
    pub(super) fn in_record(
        store: &PayloadStore,
        record: &impl Message,
        may_erase: impl Fn(&str) -> bool,
    ) -> Vec<Self> {
        let Some(value) = record.payload() else { return Vec::new() };
        let describe = |reference: Result<Reference>, is_wrapped| {
            let uri = reference.as_ref().ok().map(|reference| reference.uri().to_owned());
            let object = reference.and_then(|reference| store.erasable(&reference, &may_erase));
            let (topic, partition, offset) = (record.topic().to_owned(), record.partition(), record.offset());
            let refusal = object.as_ref().err().cloned();
            let record = ErasedRecord { topic, partition, offset, uri, refusal, is_inline: false, is_missing: false };
            Self { record, object: object.ok(), is_wrapped }
        };
        let refused = |why: &str| describe(Err(Error::invalid(why)), false);

        if let Some(reference) = store.reference_of(record).transpose() {
            return vec![describe(reference, false)];
        }
        if Reference::resembles(value) {
            return vec![refused("it looks like a reference that has lost its header: use `resolve_unmarked`")];
        }
        #[cfg(feature = "bakdata")]
        if crate::bakdata::is_stored(record.key(), Some(value), |name| crate::kafka::adapter::header(record, name)) {
            return vec![refused("its object is in bakdata's format: delete it in the store")];
        }
        let mut found = Vec::from_iter(references_within(value).into_iter().map(|reference| describe(reference, true)));
        if store.options().resolve_unmarked == Some(false) {
            found.iter_mut().for_each(|it| it.refuse("its value holds a reference, and `resolve_unmarked` is false"));
        }
        if found.len() < ids_within(value).len() {
            found.push(refused("its value names an object, in a form that cannot be read"));
        }
        let mut own_bytes =
            refused("its value is in the record itself, which only Kafka's retention or compaction removes");
        own_bytes.record.is_inline = true;
        found.push(own_bytes);
        found
    }

    pub(super) fn refuse(&mut self, why: &str) {
        (self.record.refusal, self.object) = (Some(Error::invalid(why)), None);
    }
}
