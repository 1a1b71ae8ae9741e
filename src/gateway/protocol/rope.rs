//! Frames that are put together from pieces of others, without copying them.

use std::ops::Range;

use bytes::Bytes;

/// A sequence of bytes in pieces.
#[derive(Default, Clone)]
pub(crate) struct Rope {
    pieces: Vec<Bytes>,
    len: usize,
}

/// Copies a frame while it replaces some ranges, which must be given in ascending order.
pub(crate) struct Splice<'a> {
    source: &'a Bytes,
    /// What is left of the source.
    rest: Range<usize>,
    out: Rope,
}

impl Rope {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn pieces(&self) -> &[Bytes] {
        &self.pieces
    }

    pub(crate) fn push(&mut self, more: impl Into<Rope>) {
        let more = more.into();
        self.len += more.len;
        self.pieces.extend(more.pieces);
    }

    pub(crate) fn then(mut self, more: impl Into<Rope>) -> Self {
        self.push(more);
        self
    }

    pub(crate) fn to_vec(&self) -> Vec<u8> {
        self.pieces.concat()
    }
}

impl From<Bytes> for Rope {
    fn from(bytes: Bytes) -> Self {
        Self { len: bytes.len(), pieces: if bytes.is_empty() { Vec::new() } else { vec![bytes] } }
    }
}

impl From<Vec<u8>> for Rope {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl<const N: usize> From<[u8; N]> for Rope {
    fn from(bytes: [u8; N]) -> Self {
        bytes.to_vec().into()
    }
}

impl<'a> Splice<'a> {
    pub(crate) fn new(source: &'a Bytes) -> Self {
        Self::within(source, 0..source.len())
    }

    /// Copies only a part of the source. Ranges still count from the start of the whole.
    pub(crate) fn within(source: &'a Bytes, part: Range<usize>) -> Self {
        Self { source, rest: part, out: Rope::default() }
    }

    pub(crate) fn replace(&mut self, range: Range<usize>, with: impl Into<Rope>) {
        self.out.push(self.source.slice(self.rest.start..range.start));
        self.out.push(with);
        self.rest.start = range.end;
    }

    pub(crate) fn finish(self) -> Rope {
        let end = self.rest.end;
        self.finish_at(end)
    }

    /// Leaves out the source from this position on.
    pub(crate) fn finish_at(self, end: usize) -> Rope {
        self.out.then(self.source.slice(self.rest.start..end))
    }
}
