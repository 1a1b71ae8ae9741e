//! Reading a file that someone else may be writing.
//!
//! A read returns what the file held at one moment, or fails.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::payload::CHUNK_SIZE;

/// A second write within this time of the first may not change the file's timestamp.
const COARSEST_TIMESTAMP: Duration = Duration::from_secs(2);

/// An open file that is checked for changes as it is read. All methods block.
pub(super) struct Snapshot {
    file: File,
    opened: Metadata,
    was_just_written: bool,
    /// The length at which to stop reading, even if more is appended.
    len: Option<u64>,
    read: u64,
    crc: crc32fast::Hasher,
}

impl Snapshot {
    /// Opens the file. With `stops_at_len`, a large file is read only up to its current length. A small file is always
    /// read to its end, because files in /proc do not report their true length.
    pub(super) fn open(path: &Path, stops_at_len: bool) -> io::Result<Self> {
        let file = File::open(path)?;
        let opened = file.metadata()?;
        let was_just_written = changed_at(&opened)?.elapsed().unwrap_or_default() < COARSEST_TIMESTAMP;
        let len = Some(opened.len()).filter(|len| stops_at_len && opened.is_file() && *len >= CHUNK_SIZE as u64);
        Ok(Self { file, opened, was_just_written, len, read: 0, crc: crc32fast::Hasher::new() })
    }

    pub(super) fn len(&self) -> Option<u64> {
        self.len
    }

    /// Fills an empty buffer with a whole chunk, or with the last one.
    pub(super) fn read_chunk(&mut self, chunk: &mut Vec<u8>) -> io::Result<()> {
        let wanted = self.len.map_or(u64::MAX, |len| len - self.read).min(CHUNK_SIZE as u64);
        self.read += (&self.file).take(wanted).read_to_end(chunk)? as u64;
        self.crc.update(chunk);
        if chunk.len() < CHUNK_SIZE && self.opened.is_file() && !self.is_intact()? {
            return Err(io::Error::other("it was changed while it was being read"));
        }
        Ok(())
    }

    /// Returns whether the bytes read so far are still the start of the file. A file that may have changed is read
    /// again, since nothing else distinguishes an append from a rewrite.
    fn is_intact(&mut self) -> io::Result<bool> {
        let now = self.file.metadata()?;
        let has_changed = now.len() != self.opened.len() || changed_at(&now)? != changed_at(&self.opened)?;
        if (has_changed || self.len.is_some()) && self.read < self.opened.len() {
            return Ok(false);
        }
        if !(has_changed || (self.was_just_written && now.len() == self.read)) {
            return Ok(true);
        }
        self.file.rewind()?;
        let mut again = BufReader::with_capacity(1 << 20, (&self.file).take(self.read));
        let mut crc = crc32fast::Hasher::new();
        while let bytes @ [_, ..] = again.fill_buf()? {
            crc.update(bytes);
            let len = bytes.len();
            again.consume(len);
        }
        Ok(again.get_ref().limit() == 0 && crc.finalize() == self.crc.clone().finalize())
    }
}

/// Returns the file's ctime. Unlike the modification time, a program cannot set it back.
#[cfg(unix)]
fn changed_at(file: &Metadata) -> io::Result<SystemTime> {
    use std::os::unix::fs::MetadataExt;
    Ok(SystemTime::UNIX_EPOCH + Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32))
}

#[cfg(not(unix))]
fn changed_at(file: &Metadata) -> io::Result<SystemTime> {
    file.modified()
}
