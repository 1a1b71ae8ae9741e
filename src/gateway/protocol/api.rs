//! Which requests the gateway looks into, in which versions, and the headers of requests and responses.

use std::ops::RangeInclusive;

use super::{Decoder, Encoder, malformed};
use crate::{Error, ErrorKind, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(clippy::enum_variant_names, reason = "they are Kafka's names")]
pub(crate) enum Api {
    Produce,
    Fetch,
    Metadata,
    FindCoordinator,
    DescribeCluster,
    ApiVersions,
    SaslHandshake,
    SaslAuthenticate,
    /// A share consumer's records are acquired before the gateway sees them, and one that it withheld would be lost.
    Share,
    /// It holds no records and no broker's address.
    Opaque,
    /// It is newer than Kafka 4.4, or a vendor's own.
    Unknown,
}

/// What a request's header says. It is also the key to its response.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Header {
    pub(crate) key: i16,
    pub(crate) api: Api,
    pub(crate) version: i16,
    pub(crate) correlation_id: i32,
}

impl Api {
    pub(crate) fn of(key: i16) -> Self {
        match key {
            0 => Self::Produce,
            1 => Self::Fetch,
            3 => Self::Metadata,
            10 => Self::FindCoordinator,
            17 => Self::SaslHandshake,
            18 => Self::ApiVersions,
            36 => Self::SaslAuthenticate,
            60 => Self::DescribeCluster,
            76 | 78 | 79 => Self::Share,
            2..=94 => Self::Opaque,
            _ => Self::Unknown,
        }
    }

    pub(crate) fn versions(self) -> RangeInclusive<i16> {
        match self {
            // Version 13 only replaces the topics' names with ids.
            Self::Produce => 3..=12,
            Self::Fetch => 4..=18,
            Self::Metadata => 0..=13,
            Self::FindCoordinator => 0..=6,
            Self::DescribeCluster => 0..=2,
            Self::ApiVersions => 0..=5,
            // The tokens that follow version 0 have no header.
            Self::SaslHandshake => 1..=i16::MAX,
            Self::SaslAuthenticate | Self::Share | Self::Opaque | Self::Unknown => 0..=i16::MAX,
        }
    }

    /// Returns whether a broker takes this request from a client that has not signed in.
    pub(crate) fn precedes_sign_in(self) -> bool {
        matches!(self, Self::ApiVersions | Self::SaslHandshake | Self::SaslAuthenticate)
    }
}

impl Header {
    pub(crate) fn new(key: i16, version: i16, correlation_id: i32) -> Self {
        Self { key, api: Api::of(key), version, correlation_id }
    }

    pub(crate) fn parse(request: &[u8]) -> Result<Self> {
        let mut decoder = Decoder::new(request, 0, false);
        Ok(Self::new(decoder.i16()?, decoder.i16()?, decoder.i32()?))
    }

    pub(crate) fn require_served(self) -> Result<()> {
        let Self { api, version, .. } = self;
        let why = match api {
            Api::Share => "share groups are not served, because a withheld record would be lost".into(),
            _ if api.versions().contains(&version) => return Ok(()),
            Api::SaslHandshake => "SaslHandshake version 0 is not served: set the client to use version 1".into(),
            _ => format!("{api:?} version {version} is not served, only {:?}", api.versions()),
        };
        Err(Error::new(ErrorKind::Unsupported, why))
    }

    /// Returns a decoder at the start of the request's body.
    pub(crate) fn request_body(self, request: &[u8]) -> Result<Decoder<'_>> {
        // The client id has a classic length in every version.
        let mut classic = Decoder::new(request, 8, false);
        classic.skip_string()?;
        let mut body = Decoder::new(request, classic.position(), self.is_flexible());
        body.skip_tags().map(|()| body)
    }

    /// Returns a decoder at the start of the response's body.
    pub(crate) fn response_body(self, response: &[u8]) -> Result<Decoder<'_>> {
        let mut body = Decoder::new(response, 4, self.is_flexible());
        // A client must be able to read this header before it knows the broker's versions.
        if self.api != Api::ApiVersions {
            body.skip_tags()?;
        }
        Ok(body)
    }

    pub(crate) fn require_answered_by(self, response: &[u8]) -> Result<()> {
        if response.starts_with(&self.correlation_id.to_be_bytes()) {
            return Ok(());
        }
        Err(malformed("the broker has answered another request than the next one"))
    }

    pub(crate) fn encoder(self) -> Encoder {
        Encoder::new(self.is_flexible())
    }

    pub(crate) fn start_request(self) -> Encoder {
        let classic = Encoder::new(false).i16(self.key).i16(self.version).i32(self.correlation_id);
        self.encoder().raw(&classic.string("claim-check-gateway").into_vec()).no_tags()
    }

    pub(crate) fn start_response(self) -> Encoder {
        self.encoder().i32(self.correlation_id).no_tags()
    }

    fn is_flexible(self) -> bool {
        self.version
            >= match self.api {
                Api::Produce | Api::Metadata => 9,
                Api::Fetch => 12,
                Api::FindCoordinator | Api::ApiVersions => 3,
                // Of the others, only DescribeCluster is decoded.
                _ => 0,
            }
    }
}
