//! The age format, with a fresh identity for each object.

use std::io::{self, BufReader, Cursor, Read};
use std::iter;

use age::secrecy::ExposeSecret;
use age::stream::StreamWriter;
use age::x25519::Identity;
use age::{Decryptor, Encryptor};

use super::{BlockingReader, Layer};

/// This crate's headers are a few hundred bytes. Without a limit, age would buffer a header of any length.
const MAX_HEADER_SIZE: u64 = 16 << 10;

/// Returns an encrypting writer, and the key that decrypts its output.
pub(super) fn writer(below: Box<dyn Layer>) -> io::Result<(Box<dyn Layer>, String)> {
    #[allow(deprecated, reason = "older stock tools cannot open post-quantum keys, and no recipient is published")]
    let identity = Identity::generate();
    let encryptor = Encryptor::with_recipients(iter::once(&identity.to_public() as _)).map_err(io::Error::other)?;
    Ok((Box::new(encryptor.wrap_output(below)?), identity.to_string().expose_secret().to_owned()))
}

pub(super) fn reader(mut stored: BlockingReader, key: &str) -> io::Result<BlockingReader> {
    let identity: Identity = key.parse().map_err(|_| io::Error::other("the reference's key is not an age identity"))?;

    let mut start = Vec::new();
    stored.by_ref().take(MAX_HEADER_SIZE).read_to_end(&mut start)?;
    let mut lines = start.split_inclusive(|byte| *byte == b'\n');
    if !lines.any(|line| line.starts_with(b"--- ") && line.ends_with(b"\n")) {
        return Err(io::Error::other("it does not start with an age header"));
    }

    let decryptor = Decryptor::new_buffered(Cursor::new(start).chain(stored));
    match decryptor.and_then(|decryptor| decryptor.decrypt(iter::once(&identity as _))) {
        Ok(reader) => Ok(Box::new(BufReader::new(reader))),
        Err(age::DecryptError::Io(error)) => Err(error),
        Err(_) => Err(io::Error::other("the reference's key does not open it")),
    }
}

impl Layer for StreamWriter<Box<dyn Layer>> {
    fn finish(self: Box<Self>) -> io::Result<()> {
        StreamWriter::finish(*self)?.finish()
    }
}
