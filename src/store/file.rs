//! Reading a file that someone else may be writing.
//!
//! The bytes that come out are what the file held at one time, or there is an error.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::payload::CHUNK_SIZE;

/// A second write within this time of the first may leave its timestamp as it is.
const COARSEST_TIMESTAMP: Duration = Duration::from_secs(2);

/// Its calls block.
pub(super) struct Snapshot {
    file: File,
    opened: Metadata,
    was_just_written: bool,
    /// Where to stop, however much is appended.
    len: Option<u64>,
    read: u64,
    crc: crc32fast::Hasher,
}

impl Snapshot {
    /// With `stops_at_len`, a large file is read as far as it reaches now. A small one may be in /proc, and show no true length.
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

    /// Only reading it again tells a file that was appended to from one that was written anew.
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
        let (mut again, mut crc) =
            (BufReader::with_capacity(1 << 20, (&self.file).take(self.read)), crc32fast::Hasher::new());
        while let bytes @ [_, ..] = again.fill_buf()? {
            crc.update(bytes);
            let len = bytes.len();
            again.consume(len);
        }
        Ok(again.get_ref().limit() == 0 && crc.finalize() == self.crc.clone().finalize())
    }
}

/// Unlike the modification time, no program can set this back.
#[cfg(unix)]
fn changed_at(file: &Metadata) -> io::Result<SystemTime> {
    use std::os::unix::fs::MetadataExt;
    Ok(SystemTime::UNIX_EPOCH + Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32))
}

#[cfg(not(unix))]
fn changed_at(file: &Metadata) -> io::Result<SystemTime> {
    file.modified()
}
