//! Reads the protocol's primitive types from untrusted bytes.

use std::ops::Range;

use crate::wire::names::MAX_TOPIC_LEN;
use crate::{Error, ErrorKind, Result};

/// The most array elements that are kept from one frame. Each takes far more memory here than on the wire.
const MAX_ELEMENTS: usize = 200_000;

pub(crate) struct Decoder<'a> {
    bytes: &'a [u8],
    position: usize,
    /// Whether lengths are varints, and structures end with tagged fields.
    is_flexible: bool,
    elements: usize,
}

/// A value, and the bytes that it was read from.
#[derive(Debug, Clone)]
pub(crate) struct Field<T> {
    pub(crate) value: T,
    pub(crate) range: Range<usize>,
}

pub(crate) fn malformed(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Malformed, why)
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(bytes: &'a [u8], position: usize, is_flexible: bool) -> Self {
        Self { bytes, position, is_flexible, elements: 0 }
    }

    pub(crate) fn position(&self) -> usize {
        self.position
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.position >= self.bytes.len()
    }

    pub(crate) fn field<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Field<T>> {
        let start = self.position;
        read(self).map(|value| Field { value, range: start..self.position })
    }

    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        let taken = self.bytes.get(self.position..).and_then(|rest| rest.get(..len));
        let taken = taken.ok_or_else(|| malformed("it ends in the middle of a field"))?;
        self.position += len;
        Ok(taken)
    }

    /// Passes over a field of a fixed size that only some versions have.
    pub(crate) fn skip_if(&mut self, is_present: bool, len: usize) -> Result<()> {
        self.take(if is_present { len } else { 0 }).map(drop)
    }

    pub(crate) fn i8(&mut self) -> Result<i8> {
        self.fixed().map(i8::from_be_bytes)
    }

    pub(crate) fn i16(&mut self) -> Result<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub(crate) fn i32(&mut self) -> Result<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub(crate) fn i64(&mut self) -> Result<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    pub(crate) fn uuid(&mut self) -> Result<u128> {
        self.fixed().map(u128::from_be_bytes)
    }

    /// Reads a zigzag varint of up to 64 bits, as records have them.
    #[inline]
    pub(crate) fn varint(&mut self) -> Result<i64> {
        self.unsigned_varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Reads a record's key or value, or a part of a header.
    #[inline]
    pub(crate) fn varint_bytes(&mut self) -> Result<Option<&'a [u8]>> {
        usize::try_from(self.varint()?).ok().map(|len| self.take(len)).transpose()
    }

    /// Reads a string. A null one is returned as empty.
    pub(crate) fn string(&mut self) -> Result<&'a str> {
        let len = self.length(|decoder| decoder.i16().map(i32::from))?;
        str::from_utf8(self.take(len)?).map_err(|_| malformed("it has a string that is not UTF-8"))
    }

    pub(crate) fn topic_name(&mut self) -> Result<&'a str> {
        let name = Some(self.string()?).filter(|name| name.len() <= MAX_TOPIC_LEN);
        name.ok_or_else(|| malformed(format!("it has a topic name of more than {MAX_TOPIC_LEN} bytes")))
    }

    /// Passes over a string, which may be anything: brokers do not check what clients call themselves.
    pub(crate) fn skip_string(&mut self) -> Result<()> {
        let len = self.length(|decoder| decoder.i16().map(i32::from))?;
        self.take(len).map(drop)
    }

    /// Returns where the contents of a field of bytes are. Null is returned as empty.
    pub(crate) fn bytes(&mut self) -> Result<Range<usize>> {
        let len = self.length(Self::i32)?;
        self.take(len).map(|_| self.position - len..self.position)
    }

    /// Reads an array of structures, and each one's tagged fields. Null is returned as empty.
    pub(crate) fn array<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<Field<T>>> {
        let len = self.length(Self::i32)?;
        self.elements = self.elements.saturating_add(len);
        if self.elements > MAX_ELEMENTS {
            return Err(malformed(format!("it lists more than {MAX_ELEMENTS} topics, partitions or the like")));
        }
        let mut element = |decoder: &mut Self| read(decoder).and_then(|value| decoder.skip_tags().map(|()| value));
        (0..len).map(|_| self.field(&mut element)).collect()
    }

    pub(crate) fn skip_i32_array(&mut self) -> Result<()> {
        let len = self.length(Self::i32)?;
        self.take(len.saturating_mul(4)).map(drop)
    }

    pub(crate) fn skip_tags(&mut self) -> Result<()> {
        self.first_tag().map(drop)
    }

    /// Reads a structure's tagged fields, and returns where the contents of tag 0 are. The field includes their length.
    pub(crate) fn first_tag(&mut self) -> Result<Option<Field<Range<usize>>>> {
        let mut first = None;
        for _ in 0..if self.is_flexible { self.unsigned_varint()? } else { 0 } {
            let tag = self.unsigned_varint()?;
            let field = self.field(|decoder| {
                let len = usize::try_from(decoder.unsigned_varint()?).unwrap_or(usize::MAX);
                decoder.field(|decoder| decoder.take(len)).map(|contents| contents.range)
            })?;
            if tag == 0 {
                first = Some(field);
            }
        }
        Ok(first)
    }

    fn length(&mut self, classic: impl FnOnce(&mut Self) -> Result<i32>) -> Result<usize> {
        Ok(if self.is_flexible {
            usize::try_from(self.unsigned_varint()?.saturating_sub(1)).unwrap_or(usize::MAX)
        } else {
            usize::try_from(classic(self)?).unwrap_or(0)
        })
    }

    #[inline]
    fn unsigned_varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.fixed()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(malformed("it has a varint of more than ten bytes"))
    }

    #[inline]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N).map(|bytes| bytes.try_into().expect("it has N bytes"))
    }
}
