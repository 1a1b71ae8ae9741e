//! The Metadata request that the gateway makes itself, to learn about topics and what a client may do with them.

use super::Rope;
use super::api::Header;
use super::endpoints::{self, Endpoint};
use crate::Result;

/// The first version that finds a topic by its id. Kafka has it from 3.1 on.
pub(super) const VERSION: i16 = 12;

/// A topic, as a request names it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum TopicKey {
    Name(String),
    Id(u128),
}

pub(crate) struct Metadata {
    pub(crate) brokers: Vec<Endpoint>,
    pub(crate) cluster_id: String,
    pub(crate) topics: Vec<TopicMetadata>,
}

#[derive(Debug, Clone)]
pub(crate) struct TopicMetadata {
    /// It is empty for an id that the broker does not know, or will not tell this client about.
    pub(crate) name: String,
    /// It is zero for a name that the broker does not know.
    pub(crate) id: u128,
    /// One bit for each of the ACL operations that the client is allowed.
    operations: i32,
}

pub(crate) fn header() -> Header {
    Header::new(3, VERSION, -1)
}

/// It creates no topic. A broker takes either names or ids in one request.
pub(crate) fn request(topics: &[TopicKey]) -> Rope {
    let request = header().start_request().array(topics.iter(), |request, topic| match topic {
        TopicKey::Name(name) => request.raw(&[0; 16]).string(name),
        TopicKey::Id(id) => request.raw(&id.to_be_bytes()).unsigned_varint(0),
    });
    let (creates_topics, lists_operations) = (false, true);
    request.raw(&[creates_topics.into(), lists_operations.into()]).no_tags().into()
}

impl Metadata {
    pub(crate) fn parse(response: &[u8]) -> Result<Self> {
        let mut body = header().response_body(response)?;
        let brokers = endpoints::in_metadata(header(), &mut body)?.into_iter().map(|it| it.value).collect();
        let cluster_id = body.string()?.into();
        body.i32()?;
        let topics = body.array(|topic| {
            topic.i16()?;
            let (name, id) = (topic.string()?.into(), topic.uuid()?);
            topic.i8()?;
            topic.array(|partition| {
                partition.take(2 + 4 + 4 + 4)?;
                (0..3).try_for_each(|_| partition.skip_i32_array())
            })?;
            Ok(TopicMetadata { name, id, operations: topic.i32()? })
        })?;
        Ok(Self { brokers, cluster_id, topics: topics.into_iter().map(|topic| topic.value).collect() })
    }
}

impl TopicMetadata {
    pub(crate) fn may_read(&self) -> bool {
        self.operations & 1 << 3 != 0
    }

    pub(crate) fn may_write(&self) -> bool {
        self.operations & 1 << 4 != 0
    }
}
