//! The methods of [`Reference`], [`RecordBody`] and [`PayloadStore`] that take rdkafka's types.

use std::ffi::CStr;

use bytes::Bytes;
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};

use super::headers;
use crate::claim::{self, RecordHeaders};
use crate::wire::marker;
use crate::{PayloadStore, RecordBody, Reference, Result};

impl Reference {
    /// The header that marks a record's value as a reference.
    pub const HEADER: Header<'static, &'static str> = Header { key: marker::NAME, value: Some(marker::VALUE) };

    /// Parses the reference that a record carries, as a reader with default options does. Returns `None` for an inline
    /// record or a tombstone.
    ///
    /// # Errors
    ///
    /// [`Malformed`](crate::ErrorKind::Malformed) or [`Unsupported`](crate::ErrorKind::Unsupported), as for
    /// [`parse`](Self::parse), if the record is taken for a reference and cannot be read as one.
    pub fn from_message(message: &impl Message) -> Result<Option<Self>> {
        claim::reference_in(message.payload(), is_marked(message), None)
    }
}

impl RecordBody {
    /// Copies rdkafka's headers. Unlike rdkafka's own accessors, this does not panic on a name that is not UTF-8.
    pub fn headers_from(headers: &impl Headers) -> Vec<(String, Option<Bytes>)> {
        let copy =
            |(name, value): (&CStr, Option<&[u8]>)| (name.to_string_lossy().into(), value.map(Bytes::copy_from_slice));
        headers::each(&headers::to_owned(headers)).map(copy).collect()
    }
}

impl PayloadStore {
    /// Returns a copy of a record as the application sent it. A reference is replaced by its payload, and its header is
    /// removed.
    ///
    /// # Errors
    ///
    /// Those of [`Reference::from_message`] and [`fetch`](Self::fetch).
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe, because it only reads.
    pub async fn resolve(&self, message: &impl Message) -> Result<OwnedMessage> {
        let payload = match self.reference_of(message)? {
            Some(reference) => Some(self.download(reference)?.to_vec().await?),
            None => message.payload().map(Vec::from),
        };
        let mut headers = message.headers().map(headers::to_owned);
        headers.unmark();
        let key = message.key().map(Vec::from);
        let topic = message.topic().to_owned();
        Ok(OwnedMessage::new(payload, key, topic, message.timestamp(), message.partition(), message.offset(), headers))
    }

    /// Parses a record's value, if this store takes it for a reference.
    pub(crate) fn reference_of(&self, message: &impl Message) -> Result<Option<Reference>> {
        self.reference_in(message.payload(), is_marked(message))
    }
}

impl RecordHeaders for Option<OwnedHeaders> {
    fn last(&self, name: &CStr) -> Option<&[u8]> {
        headers::last(self.as_ref()?, name)
    }

    fn remove(&mut self, name: &CStr) {
        *self = headers::without(self.take(), name);
    }

    fn append(&mut self, name: &CStr, value: &[u8]) {
        let header = Header { key: &name.to_string_lossy(), value: Some(value) };
        *self = Some(self.take().unwrap_or_default().insert(header));
    }

    fn wire_size(&self) -> usize {
        self.as_ref().map_or(0, headers::wire_size)
    }
}

/// Returns whether a record has the `claim-check` header.
pub fn is_marked(message: &impl Message) -> bool {
    header(message, marker::C_NAME).is_some()
}

/// Returns the value of a record's last header with this name.
pub(crate) fn header<'a>(message: &'a impl Message, name: &CStr) -> Option<&'a [u8]> {
    headers::last(message.headers()?, name)
}
