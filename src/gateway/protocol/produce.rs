//! Produce requests and their responses.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::api::Header;
use super::endpoints::{Advertise, readdress_leaders};
use super::{Field, Rope, Splice, code};
use crate::Result;

pub(crate) struct ProduceRequest {
    pub(crate) header: Header,
    /// With `acks=0`, there is no response.
    pub(crate) is_answered: bool,
    pub(crate) timeout: Duration,
    pub(crate) partitions: Vec<PartitionData>,
}

pub(crate) struct PartitionData {
    pub(crate) topic: Arc<str>,
    pub(crate) index: i32,
    pub(crate) records: Field<Range<usize>>,
}

pub(crate) struct ProduceResponse {
    header: Header,
    pub(crate) partitions: Vec<PartitionResult>,
    leaders: Option<Field<Rope>>,
}

pub(crate) struct PartitionResult {
    pub(crate) topic: Arc<str>,
    pub(crate) index: i32,
    pub(crate) error: Field<i16>,
    message: Option<Range<usize>>,
}

/// An error that the gateway gives for one partition.
#[derive(Debug, Clone)]
pub(crate) struct PartitionError {
    pub(crate) code: i16,
    pub(crate) message: String,
}

impl ProduceRequest {
    pub(crate) fn parse(header: Header, request: &[u8]) -> Result<Self> {
        let mut body = header.request_body(request)?;
        body.skip_string()?;
        let is_answered = body.i16()? != 0;
        let timeout = Duration::from_millis(body.i32()?.try_into().unwrap_or(0));
        let mut partitions = Vec::new();
        body.array(|topic| {
            let name = Arc::<str>::from(topic.topic_name()?);
            topic.array(|data| {
                let (index, records) = (data.i32()?, data.field(|it| it.bytes())?);
                partitions.push(PartitionData { topic: name.clone(), index, records });
                Ok(())
            })
        })?;
        Ok(Self { header, is_answered, timeout, partitions })
    }

    /// Returns the request with other records for some partitions. `records` has an entry for each.
    pub(crate) fn rewrite(&self, request: &Bytes, records: impl IntoIterator<Item = Option<Rope>>) -> Rope {
        let mut splice = Splice::new(request);
        for (partition, records) in self.partitions.iter().zip(records) {
            if let Some(records) = records {
                splice.replace(partition.records.range.clone(), self.header.encoder().bytes(records));
            }
        }
        splice.finish()
    }

    /// Returns a response that fails every partition.
    pub(crate) fn failure(&self, error: &PartitionError) -> Rope {
        let version = self.header.version;
        let topics = Vec::from_iter(self.partitions.chunk_by(|a, b| a.topic == b.topic));
        let response = self.header.start_response().array(topics.into_iter(), |response, partitions| {
            response.string(&partitions[0].topic).array(partitions.iter(), |response, partition| {
                let response = response.i32(partition.index).i16(error.code).i64(-1).i64(-1);
                let response = if version >= 5 { response.i64(-1) } else { response };
                if version >= 8 { response.length(0).string(&error.message) } else { response }
            })
        });
        response.i32(0).no_tags().into()
    }
}

impl ProduceResponse {
    pub(crate) fn parse(header: Header, response: &Bytes, advertise: Advertise<'_>) -> Result<Self> {
        let mut body = header.response_body(response)?;
        let mut partitions = Vec::new();
        body.array(|topic| {
            let name = Arc::<str>::from(topic.topic_name()?);
            topic.array(|result| {
                let (index, error) = (result.i32()?, result.field(|it| it.i16())?);
                result.take(8 + 8)?;
                result.skip_if(header.version >= 5, 8)?;
                let mut message = None;
                if header.version >= 8 {
                    result.array(|record_error| record_error.i32().and_then(|_| record_error.skip_string()))?;
                    message = Some(result.field(|it| it.skip_string())?.range);
                }
                partitions.push(PartitionResult { topic: name.clone(), index, error, message });
                Ok(())
            })
        })?;
        body.i32()?;
        Ok(Self { header, partitions, leaders: readdress_leaders(header, response, body, advertise)? })
    }

    /// Returns the response with the gateway's own error for each partition that it had refused.
    ///
    /// Such a partition went to the broker without records. A broker's complaint about anything else has priority.
    pub(crate) fn rewrite<'a>(
        self,
        response: &Bytes,
        refusal: impl Fn(&PartitionResult) -> Option<&'a PartitionError>,
    ) -> Rope {
        let mut splice = Splice::new(response);
        for result in &self.partitions {
            if let (code::NONE | code::INVALID_RECORD, Some(error)) = (result.error.value, refusal(result)) {
                splice.replace(result.error.range.clone(), error.code.to_be_bytes());
                if let Some(message) = result.message.clone() {
                    splice.replace(message, self.header.encoder().string(&error.message));
                }
            }
        }
        if let Some(leaders) = self.leaders {
            splice.replace(leaders.range, leaders.value);
        }
        splice.finish()
    }
}
