//! Writes the protocol's primitive types.

use super::Rope;

pub(crate) struct Encoder {
    bytes: Vec<u8>,
    is_flexible: bool,
}

impl Encoder {
    pub(crate) fn new(is_flexible: bool) -> Self {
        Self { bytes: Vec::new(), is_flexible }
    }

    pub(crate) fn raw(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    pub(crate) fn i16(self, value: i16) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub(crate) fn i32(self, value: i32) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub(crate) fn i64(self, value: i64) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub(crate) fn unsigned_varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.raw(&[value as u8])
    }

    pub(crate) fn varint(self, value: i64) -> Self {
        self.unsigned_varint((value << 1 ^ value >> 63) as u64)
    }

    /// Writes a string, cut to the longest that the protocol has.
    pub(crate) fn string(self, text: &str) -> Self {
        let text = &text[..text.floor_char_boundary(i16::MAX as usize)];
        let with_length = if self.is_flexible { self.length(text.len()) } else { self.i16(text.len() as i16) };
        with_length.raw(text.as_bytes())
    }

    /// Writes the length of an array or of a field of bytes.
    pub(crate) fn length(self, len: usize) -> Self {
        if self.is_flexible { self.unsigned_varint(len as u64 + 1) } else { self.i32(len as i32) }
    }

    /// Writes an array of structures without tagged fields.
    pub(crate) fn array<T>(self, elements: impl ExactSizeIterator<Item = T>, write: impl Fn(Self, T) -> Self) -> Self {
        let encoder = self.length(elements.len());
        elements.fold(encoder, |encoder, element| write(encoder, element).no_tags())
    }

    pub(crate) fn no_tags(self) -> Self {
        if self.is_flexible { self.raw(&[0]) } else { self }
    }

    /// Ends with a field of bytes, which are not copied.
    pub(crate) fn bytes(self, contents: Rope) -> Rope {
        Rope::from(self.length(contents.len())).then(contents)
    }

    pub(crate) fn into_vec(self) -> Vec<u8> {
        self.bytes
    }
}

impl From<Encoder> for Rope {
    fn from(encoder: Encoder) -> Self {
        encoder.bytes.into()
    }
}
