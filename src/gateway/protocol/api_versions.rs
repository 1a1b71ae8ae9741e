//! Keeps clients to the requests and versions that the gateway serves.

use bytes::Bytes;

use super::api::{Api, Header};
use super::{Encoder, Rope, Splice, code, metadata};
use crate::{Error, ErrorKind, Result};

/// The gateway's own request. Every broker answers version 0, even before a sign-in.
pub(crate) fn request() -> (Header, Rope) {
    let header = Header::new(18, 0, -1);
    (header, header.start_request().into())
}

/// Returns the name that a client gives its software. Versions before 3 have none.
pub(crate) fn software_name(header: Header, request: &[u8]) -> Option<&str> {
    header.request_body(request).ok().filter(|_| header.version >= 3)?.string().ok()
}

/// Lowers the highest versions in a broker's response. The lowest stay, because librdkafka reads features from them.
pub(crate) fn cap(header: Header, response: &Bytes) -> Result<Rope> {
    let mut body = header.response_body(response)?;
    // An error may have the shape of version 0, and lists nothing to cap.
    if body.i16()? != code::NONE {
        return Ok(response.clone().into());
    }
    let listed =
        body.field(|body| body.array(|api| Ok((Api::of(api.i16()?), api.i16()?, api.field(|it| it.i16())?))))?;
    let served = Vec::from_iter(listed.value.iter().filter(|entry| entry.value.0 != Api::Share));
    let mut apis = Rope::from(header.encoder().length(served.len()));
    for entry in served {
        let (api, _, highest) = &entry.value;
        if *api == Api::Metadata && highest.value < metadata::VERSION {
            return Err(Error::new(ErrorKind::Unsupported, "the gateway needs brokers of Kafka 3.1 or later"));
        }
        let mut capped = Splice::within(response, entry.range.clone());
        capped.replace(highest.range.clone(), highest.value.min(*api.versions().end()).to_be_bytes());
        apis.push(capped.finish());
    }
    let mut splice = Splice::new(response);
    splice.replace(listed.range, apis.to_vec());
    Ok(splice.finish())
}

/// Answers a request that is too new, as a broker does. The client then asks again.
pub(crate) fn too_new(header: Header) -> Rope {
    let start = Encoder::new(false).i32(header.correlation_id).i16(code::UNSUPPORTED_VERSION);
    start.length(1).i16(header.key).i16(0).i16(*header.api.versions().end()).into()
}
