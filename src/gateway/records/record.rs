//! The records in a batch's body, once that is decompressed.

use std::borrow::Cow;
use std::ffi::CStr;
use std::iter;
use std::ops::Range;

use bytes::Bytes;

use crate::Result;
use crate::claim::RecordHeaders;
use crate::gateway::protocol::{Decoder, Encoder, Field, Rope, malformed};

pub(crate) struct Record<'a> {
    /// Where it is in the body.
    pub(crate) range: Range<usize>,
    pub(crate) offset_delta: i32,
    /// The attributes, the timestamp, the offset and the key, as they are on the wire.
    front: &'a [u8],
    pub(crate) key_len: usize,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: Headers<'a>,
}

/// Headers as they are on the wire, without their count. They are known to be well formed.
pub(crate) struct Headers<'a>(Cow<'a, [u8]>);

type Header<'a> = Field<(&'a [u8], Option<&'a [u8]>)>;

/// Iterates over the records from a position in the body on. It ends after an error.
pub(crate) fn records(body: &[u8], from: usize) -> impl Iterator<Item = Result<Record<'_>>> {
    let mut position = Some(from);
    iter::from_fn(move || {
        let start = position.filter(|start| *start < body.len())?;
        let record = Record::parse(body, start);
        position = record.as_ref().ok().map(|record| record.range.end);
        Some(record)
    })
}

impl<'a> Record<'a> {
    fn parse(body: &'a [u8], start: usize) -> Result<Self> {
        let mut outer = Decoder::new(body, start, false);
        let record = outer.varint_bytes()?.ok_or_else(|| malformed("a record has a negative length"))?;
        let mut fields = Decoder::new(record, 0, false);
        fields.i8()?;
        fields.varint()?;
        let offset_delta = fields.varint()?.try_into().map_err(|_| malformed("a record's offset is out of range"))?;
        let key_len = fields.varint_bytes()?.map_or(0, <[u8]>::len);
        let front = &record[..fields.position()];
        let value = fields.varint_bytes()?;
        let count = fields.varint()?;
        let headers = Headers(record[fields.position()..].into());
        for _ in 0..count {
            header(&mut fields)?;
        }
        if !fields.is_at_end() {
            return Err(malformed("a record has bytes after its headers"));
        }
        Ok(Self { range: start..outer.position(), offset_delta, front, key_len, value, headers })
    }

    /// Returns the record with its headers as they are now, and this value, which is not copied.
    pub(crate) fn rewrite(&self, value: Option<Bytes>) -> Rope {
        let value_len = value.as_ref().map_or(-1, |value| value.len() as i64);
        let before = Encoder::new(false).raw(self.front).varint(value_len).into_vec();
        let after = Encoder::new(false).varint(self.headers.iter().count() as i64).raw(&self.headers.0).into_vec();
        let value = value.unwrap_or_default();
        let length = Encoder::new(false).varint((before.len() + value.len() + after.len()) as i64);
        Rope::from(length.raw(&before)).then(value).then(after)
    }
}

impl Headers<'_> {
    fn iter(&self) -> impl Iterator<Item = Header<'_>> {
        let mut decoder = Decoder::new(&self.0, 0, false);
        iter::from_fn(move || if decoder.is_at_end() { None } else { header(&mut decoder).ok() })
    }
}

impl RecordHeaders for Headers<'_> {
    fn last(&self, name: &CStr) -> Option<&[u8]> {
        let last = self.iter().filter(|header| header.value.0 == name.to_bytes()).last()?;
        Some(last.value.1.unwrap_or_default())
    }

    fn remove(&mut self, name: &CStr) {
        let others = self.iter().filter(|header| header.value.0 != name.to_bytes());
        self.0 = Cow::Owned(others.flat_map(|header| &self.0[header.range]).copied().collect());
    }

    fn append(&mut self, name: &CStr, value: &[u8]) {
        for part in [name.to_bytes(), value] {
            self.0.to_mut().extend(Encoder::new(false).varint(part.len() as i64).raw(part).into_vec());
        }
    }

    fn wire_size(&self) -> usize {
        self.0.len()
    }
}

fn header<'a>(decoder: &mut Decoder<'a>) -> Result<Header<'a>> {
    decoder.field(|header| Ok((header.varint_bytes()?.unwrap_or_default(), header.varint_bytes()?)))
}
