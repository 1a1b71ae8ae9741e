//! Kafka's four compression codecs, as bakdata's serde uses them. The serde pads their output with zeros, so each
//! decoder reads one stream and then stops.

use std::io::BufReader;

use crate::claim::Decoder;
use crate::wire::xerial::Xerial;
use crate::{Error, ErrorKind, Result};

/// The decoders, by the ids that the compression header has.
const DECODERS: [Option<Decoder>; 5] = [
    None,
    Some(|stored| Ok(Box::new(BufReader::new(flate2::bufread::GzDecoder::new(stored))))),
    Some(|stored| Ok(Box::new(BufReader::new(Xerial::new(stored)?)))),
    Some(|stored| Ok(Box::new(BufReader::new(lz4_flex::frame::FrameDecoder::new(stored))))),
    Some(|stored| Ok(Box::new(BufReader::new(zstd::stream::read::Decoder::with_buffer(stored)?.single_frame())))),
];

/// Returns the decoder that a compression header names, or `None` if it says that nothing is compressed.
pub(super) fn decoder(header: &[u8]) -> Result<Option<Decoder>> {
    let decoder = header.first().and_then(|id| DECODERS.get(usize::from(*id)).copied());
    decoder.ok_or_else(|| {
        Error::new(ErrorKind::Unsupported, "the record's bakdata compression header names no known codec")
    })
}
