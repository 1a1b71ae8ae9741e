//! The records of bakdata's kafka-large-message-serde. Nothing here runs unless a builder is given a [`Bakdata`].

mod codec;
mod framing;

use object_store::path::Path;
use url::Url;

pub(crate) use framing::is_stored;

use crate::claim::{Claim, Field, Format, Native, RecordHeaders, Stored, Wrapped};
use crate::wire::names::{ObjectId, is_collectable, topic_folder};
use crate::{Error, PayloadStore, Reference, Result};
use framing::Flagged;

/// The format of bakdata's kafka-large-message-serde, which Kafka Streams and Connect users run.
///
/// Give it to [`ProducerBuilder::bakdata`](crate::ProducerBuilder::bakdata) or
/// [`ConsumerBuilder::bakdata`](crate::ConsumerBuilder::bakdata), with the same options as the Java side. The default
/// matches the serde's default: a flag byte before each value. The format has no checksum, and cleanup never deletes
/// its objects.
///
/// ```no_run
/// # use kafka_claim_check::{Bakdata, ClaimCheckConsumer, PayloadStore, rdkafka::ClientConfig};
/// # async fn example(config: ClientConfig, store: PayloadStore) -> kafka_claim_check::Result<()> {
/// let format = Bakdata::default().accept_no_headers(true);
/// let consumer = ClaimCheckConsumer::builder(&config, store).bakdata(format).build()?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Bakdata {
    use_headers: bool,
    accept_no_headers: bool,
    keys: bool,
}

impl Bakdata {
    /// Makes a producer write a header instead of the flag byte, like `large.message.use.headers`. Consumers read both.
    pub fn use_headers(mut self, on: bool) -> Self {
        self.use_headers = on;
        self
    }

    /// Makes a consumer treat a record without the header as plain, with no flag byte, like
    /// `large.message.accept.no.headers`.
    pub fn accept_no_headers(mut self, on: bool) -> Self {
        self.accept_no_headers = on;
        self
    }

    /// Applies the format to keys too. A consumer then fetches offloaded keys. A producer flags keys, but keeps them
    /// inline.
    pub fn keys(mut self, on: bool) -> Self {
        self.keys = on;
        self
    }
}

impl Format for Bakdata {
    fn check_store(&self, store: &PayloadStore) -> Result<()> {
        check_writable(store.home().base.url(), store.transfers().encodes())
    }

    /// Also refuses an object that cleanup could delete, because cleanup does not see references in this format.
    fn check_reference(&self, Reference { uri, encoding, .. }: &Reference) -> Result<()> {
        if Path::from_url_path(uri.path()).is_ok_and(|path| is_collectable(&path)) {
            let why = "a record in the bakdata format would not keep cleanup from deleting it. Send its bytes instead";
            return Err(Error::invalid(format!("{uri} is an offloaded payload, and {why}")));
        }
        check_writable(uri, !encoding.is_plain())
    }

    fn overhead(&self) -> usize {
        self.flags_len()
    }

    /// The path has no date folder, so cleanup ignores it.
    fn object_path(&self, topic: &str, id: ObjectId) -> Result<Path> {
        Ok(topic_folder(topic)?.join("values").join(id.to_string()))
    }

    fn is_collected(&self) -> bool {
        false
    }

    fn wrap(
        &self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &mut dyn RecordHeaders,
        reference: Option<&Reference>,
    ) -> Wrapped {
        self.frame(key, value, reference.map(Reference::uri), headers)
    }

    /// This crate's own records are read too, so that a topic can migrate.
    fn claim(
        &self,
        store: &PayloadStore,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &dyn RecordHeaders,
    ) -> Result<Option<Claim>> {
        let native = Native.claim(store, key, value, headers)?;
        if native.is_some() || headers.is_marked() {
            return Ok(native);
        }
        let (key, value, decoder) = self.parse(key, value, headers)?;
        let locate = |flagged| match flagged {
            Flagged::Plain => Ok(Field::Inline(0)),
            Flagged::AfterFlagByte => Ok(Field::Inline(1)),
            Flagged::Stored(uri) => {
                store.locate(&uri).map(|object| Field::Stored(Stored::Bare(object, decoder).into()))
            }
        };
        Ok(Some(Claim { key: locate(key)?, value: locate(value)? }))
    }

    fn remove_headers(&self, headers: &mut dyn RecordHeaders) {
        Native.remove_headers(headers);
        framing::remove_flags(headers);
    }
}

/// Refuses objects that the Java side could not read.
fn check_writable(place: &Url, encoded: bool) -> Result<()> {
    if !["s3", "az", "gs"].contains(&place.scheme()) {
        return Err(Error::invalid(format!(
            "the bakdata format can name objects on S3, Azure and GCS, not in {place}"
        )));
    }
    if encoded {
        return Err(Error::invalid("the bakdata format cannot describe this store's compression or encryption"));
    }
    Ok(())
}

/// Runs the parsers on any bytes.
#[cfg(fuzzing)]
pub fn fuzz(value: &[u8]) {
    use std::io::Read;
    let Some((&id, body)) = value.split_first() else { return };
    _ = framing::parse_field(Some(value), None, true);
    _ = framing::parse_field(Some(body), Some(&[id]), true);
    if let Ok(Some(decoder)) = codec::decoder(&[id]) {
        let reader = decoder(Box::new(std::io::Cursor::new(body.to_vec())));
        _ = reader.and_then(|reader| std::io::copy(&mut reader.take(1 << 20), &mut std::io::sink()));
    }
}
