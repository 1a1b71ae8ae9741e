//! What only the bindings ask of a client: its token, and its id in its group.

use std::ffi::{CString, c_char};

use rdkafka::bindings as sys;
use rdkafka::client::{Client, ClientContext, OAuthToken};

use super::native::text;
use crate::{Error, Result};

/// Gives a client its OAUTHBEARER token. rdkafka's own way needs a poll, and cannot pass SASL extensions.
///
/// # Errors
///
/// [`InvalidInput`](crate::ErrorKind::InvalidInput) if librdkafka refuses the token.
pub fn set_token(
    client: &Client<impl ClientContext>,
    token: OAuthToken,
    extensions: Vec<(String, String)>,
) -> Result<()> {
    let c_text = |text: String| CString::new(text).map_err(|_| Error::invalid("a token cannot hold a NUL"));
    let (value, principal) = (c_text(token.token)?, c_text(token.principal_name)?);
    let extensions = extensions.into_iter().flat_map(<[String; 2]>::from).map(c_text).collect::<Result<Vec<_>>>()?;
    let mut pointers = Vec::from_iter(extensions.iter().map(|text| text.as_ptr()));
    let mut reason: [c_char; 512] = [0; 512];
    // SAFETY: the client is alive, each string outlives the call and is copied by it, and the two lengths are those of
    // their buffers. librdkafka ends the reason with a NUL.
    let refusal = unsafe {
        let code = sys::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            token.lifetime_ms,
            principal.as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            reason.as_mut_ptr(),
            reason.len(),
        );
        if code == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR { None } else { text(reason.as_ptr()) }
    };
    refusal.map_or(Ok(()), |reason| Err(Error::invalid(format!("the token is refused: {reason}"))))
}

/// Returns the id that the group's coordinator has given a consumer.
pub fn member_id(client: &Client<impl ClientContext>) -> Option<String> {
    // SAFETY: the client is alive. The result is null or a string that the caller must free, once it has been copied.
    unsafe {
        let id = sys::rd_kafka_memberid(client.native_ptr());
        let copy = text(id)?;
        sys::rd_kafka_mem_free(client.native_ptr(), id.cast());
        Some(copy).filter(|id| !id.is_empty())
    }
}
