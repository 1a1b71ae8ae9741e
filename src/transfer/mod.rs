//! Moves one object up or down: its parts and ranges, its encodings, and its verification.

mod budget;
mod chunk;
mod download;
mod encoding;
mod file;
mod object;
mod parts;
mod payload;
mod ranges;
mod reader;
mod upload;
mod writer;

use std::sync::Arc;

use tokio_util::task::TaskTracker;

pub use payload::Payload;
pub use reader::PayloadReader;

pub(crate) use budget::{Budget, Permit};
pub(crate) use download::{Download, collect, describe_existing};
pub(crate) use encoding::{BlockingReader, check_features, transform};
pub(crate) use object::{Chunks, Object, corrupt};
pub(crate) use parts::MIN_PART_SIZE;
pub(crate) use payload::{Opened, UploadProgress};
pub(crate) use reader::ReadObserver;
pub(crate) use upload::Upload;
pub(crate) use writer::start_multipart;

use crate::ChecksumAlgorithm;
use crate::backend::Timeouts;

/// What all transfers of one store share. The store's builder explains the options.
#[derive(Clone)]
pub(crate) struct TransferOptions {
    pub(crate) checksum: ChecksumAlgorithm,
    pub(crate) compress: bool,
    pub(crate) encrypt: bool,
    pub(crate) max_payload_size: usize,
    pub(crate) part_size: usize,
    pub(crate) parts_in_flight: usize,
    pub(crate) timeouts: Arc<Timeouts>,
    pub(crate) writes_to_disk: bool,
    /// The tasks that abort unfinished uploads. They outlive the sends that started the uploads.
    pub(crate) aborts: TaskTracker,
}

impl TransferOptions {
    /// The most bytes of one object that are in flight at once.
    fn window(&self) -> usize {
        self.part_size.saturating_mul(self.parts_in_flight)
    }

    /// Returns the peak memory use of uploading a payload from memory: the payload, plus any encoded parts.
    pub(crate) fn upload_memory(&self, len: usize) -> usize {
        if self.encodes() { len + len.min(self.window()) } else { len }
    }

    /// Returns the peak memory use of downloading a payload into memory: the payload, plus any ranges in flight.
    pub(crate) fn download_memory(&self, len: usize, stored_len: u64, is_encoded: bool) -> usize {
        let arrives_whole = !is_encoded && len <= self.part_size;
        let ranges = stored_len.min(self.window() as u64) as usize;
        if arrives_whole { len } else { len.saturating_add(ranges) }
    }

    pub(crate) fn encodes(&self) -> bool {
        self.compress || self.encrypt
    }
}
