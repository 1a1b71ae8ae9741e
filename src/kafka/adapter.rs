//! The methods of [`Reference`], [`RecordBody`] and [`PayloadStore`] that take rdkafka's types.

use std::ffi::CStr;

use bytes::Bytes;
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedMessage};

use super::headers;
use crate::reference::{HEADER_NAME, HEADER_VALUE};
use crate::store::Download;
use crate::{PayloadStore, RecordBody, Reference, Result};

pub(crate) const MARKER: &CStr = c"claim-check";

impl Reference {
    /// The header that marks a record's value as a reference.
    pub const HEADER: Header<'static, &'static str> = Header { key: HEADER_NAME, value: Some(HEADER_VALUE) };

    /// Parses the reference that a record carries. Returns `None` for an inline record or a tombstone.
    ///
    /// # Errors
    ///
    /// [`Malformed`](crate::ErrorKind::Malformed) or [`Unsupported`](crate::ErrorKind::Unsupported), as for
    /// [`parse`](Self::parse), if the record has the [header](Self::HEADER).
    pub fn from_message(message: &impl Message) -> Result<Option<Self>> {
        message.payload().filter(|_| is_marked(message.headers())).map(Self::parse).transpose()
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
        let payload = match self.reference_in(message.payload(), is_marked(message.headers()))? {
            Some(reference) => Some(Download::new(self, reference)?.to_vec().await?),
            None => message.payload().map(Vec::from),
        };
        let headers = headers::without(message.headers().map(headers::to_owned), MARKER);
        let key = message.key().map(Vec::from);
        let topic = message.topic().to_owned();
        Ok(OwnedMessage::new(payload, key, topic, message.timestamp(), message.partition(), message.offset(), headers))
    }
}

pub(crate) fn is_marked(headers: Option<&impl Headers>) -> bool {
    headers.is_some_and(|headers| headers::last(headers, MARKER).is_some())
}
