//! Fetch requests and their responses.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::api::Header;
use super::endpoints::{Advertise, readdress_leaders};
use super::metadata::TopicKey;
use super::{Decoder, Field, Rope, Splice, code};
use crate::Result;

/// The session epoch of a request that wants no session. Epoch 0 asks for one, and later ones continue it.
const SESSIONLESS: i32 = -1;

pub(crate) type PartitionKey = (Arc<TopicKey>, i32);

pub(crate) struct FetchRequest {
    pub(crate) header: Header,
    pub(crate) max_bytes: usize,
    pub(crate) is_read_committed: bool,
    /// `min_bytes`, and then `max_bytes`.
    limits: Range<usize>,
    session_epoch: Option<Field<i32>>,
    topics: Field<Vec<Field<FetchTopic>>>,
}

struct FetchTopic {
    key: Arc<TopicKey>,
    /// The index and the fetch offset of each.
    partitions: Vec<Field<(i32, i64)>>,
}

pub(crate) struct FetchResponse {
    header: Header,
    pub(crate) partitions: Vec<Fetched>,
    leaders: Option<Field<Rope>>,
}

/// What the broker has returned for one partition.
pub(crate) struct Fetched {
    pub(crate) key: PartitionKey,
    error: Range<usize>,
    pub(crate) aborted: Vec<AbortedTransaction>,
    pub(crate) records: Field<Range<usize>>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct AbortedTransaction {
    pub(crate) producer_id: i64,
    pub(crate) first_offset: i64,
}

/// What a client gets for a partition in place of the broker's records.
pub(crate) enum Replacement {
    /// There may be none. A partition is never left out, because Java would then read nothing.
    Records(Rope),
    Error(i16),
}

impl FetchRequest {
    pub(crate) fn parse(header: Header, request: &[u8]) -> Result<Self> {
        let version = header.version;
        let mut body = header.request_body(request)?;
        body.skip_if(version <= 14, 4)?;
        body.i32()?;
        let limits = body.field(|limits| limits.i32().and_then(|_| limits.i32()))?;
        let is_read_committed = body.i8()? == 1;
        body.skip_if(version >= 7, 4)?;
        let session_epoch = if version >= 7 { Some(body.field(Decoder::i32)?) } else { None };
        let partition = |partition: &mut Decoder<'_>| {
            let index = partition.i32()?;
            partition.skip_if(version >= 9, 4)?;
            let offset = partition.i64()?;
            partition.skip_if(version >= 12, 4)?;
            partition.skip_if(version >= 5, 8)?;
            partition.i32().map(|_| (index, offset))
        };
        let topics = body.field(|body| {
            body.array(|topic| Ok(FetchTopic { key: topic_key(header, topic)?, partitions: topic.array(partition)? }))
        })?;
        let max_bytes = limits.value.try_into().unwrap_or(0);
        Ok(Self { header, max_bytes, is_read_committed, limits: limits.range, session_epoch, topics })
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = &TopicKey> {
        self.topics.value.iter().map(|topic| &*topic.value.key)
    }

    /// Returns how many topics and partitions it lists.
    pub(crate) fn entries(&self) -> usize {
        self.topics.value.iter().map(|topic| 1 + topic.value.partitions.len()).sum()
    }

    pub(crate) fn offsets(&self) -> impl Iterator<Item = (PartitionKey, i64)> {
        self.topics.value.iter().flat_map(|Field { value: topic, .. }| {
            topic.partitions.iter().map(|&Field { value: (index, offset), .. }| ((topic.key.clone(), index), offset))
        })
    }

    /// Returns the response to a request that continues a session. The gateway lets none begin.
    pub(crate) fn session_not_found(&self) -> Option<Rope> {
        self.session_epoch.as_ref().filter(|epoch| epoch.value > 0)?;
        let response = self.header.start_response().i32(0).i16(code::FETCH_SESSION_ID_NOT_FOUND);
        Some(response.i32(0).length(0).no_tags().into())
    }

    /// Returns the request without a session, so that each one has its offsets.
    ///
    /// With `rank`, it is answered at once, and its partitions are sorted. A broker fills its response from the first.
    pub(crate) fn rewrite(
        &self,
        request: &Bytes,
        max_bytes: usize,
        rank: Option<&dyn Fn(&PartitionKey) -> u64>,
    ) -> Rope {
        let mut splice = Splice::new(request);
        let (min_bytes, max_bytes_at) =
            (self.limits.start..self.limits.start + 4, self.limits.start + 4..self.limits.end);
        if rank.is_some() {
            splice.replace(min_bytes, 1_i32.to_be_bytes());
        }
        if max_bytes < self.max_bytes {
            splice.replace(max_bytes_at, (max_bytes as i32).to_be_bytes());
        }
        if let Some(epoch) = &self.session_epoch {
            splice.replace(epoch.range.clone(), SESSIONLESS.to_be_bytes());
        }
        if let Some(rank) = rank {
            splice.replace(self.topics.range.clone(), self.sorted_topics(request, rank));
        }
        splice.finish()
    }

    /// Each topic stays in one piece, because sarama keeps only the last piece of one in a response.
    fn sorted_topics(&self, request: &Bytes, rank: &dyn Fn(&PartitionKey) -> u64) -> Vec<u8> {
        let rank_in = |topic: &FetchTopic, partition: &Field<(i32, i64)>| rank(&(topic.key.clone(), partition.value.0));
        let mut topics = Vec::from_iter(&self.topics.value);
        topics.sort_by_cached_key(|it| it.value.partitions.iter().map(|partition| rank_in(&it.value, partition)).max());
        let mut sorted = self.header.encoder().length(topics.len()).into_vec();
        for Field { value: topic, range } in topics {
            let mut partitions = Vec::from_iter(&topic.partitions);
            partitions.sort_by_cached_key(|partition| rank_in(topic, partition));
            let mut splice = Splice::within(request, range.clone());
            for (place, partition) in topic.partitions.iter().zip(partitions) {
                splice.replace(place.range.clone(), request.slice(partition.range.clone()));
            }
            sorted.extend(splice.finish().to_vec());
        }
        sorted
    }
}

impl FetchResponse {
    pub(crate) fn parse(header: Header, response: &Bytes, advertise: Advertise<'_>) -> Result<Self> {
        let version = header.version;
        let mut body = header.response_body(response)?;
        body.i32()?;
        body.skip_if(version >= 7, 2 + 4)?;
        let mut partitions = Vec::new();
        body.array(|topic| {
            let key = topic_key(header, topic)?;
            topic.array(|partition| {
                let (key, error) = ((key.clone(), partition.i32()?), partition.field(Decoder::i16)?.range);
                partition.take(8 + 8)?;
                partition.skip_if(version >= 5, 8)?;
                let aborted =
                    partition.array(|it| Ok(AbortedTransaction { producer_id: it.i64()?, first_offset: it.i64()? }))?;
                partition.skip_if(version >= 11, 4)?;
                let aborted = aborted.into_iter().map(|transaction| transaction.value).collect();
                partitions.push(Fetched { key, error, aborted, records: partition.field(Decoder::bytes)? });
                Ok(())
            })
        })?;
        Ok(Self { header, partitions, leaders: readdress_leaders(header, response, body, advertise)? })
    }

    /// Returns the response with some partitions replaced. `replacements` has an entry for each.
    pub(crate) fn rewrite(self, response: &Bytes, replacements: impl IntoIterator<Item = Option<Replacement>>) -> Rope {
        let mut splice = Splice::new(response);
        for (partition, replacement) in self.partitions.into_iter().zip(replacements) {
            let records = match replacement {
                None => continue,
                Some(Replacement::Records(records)) => records,
                Some(Replacement::Error(code)) => {
                    splice.replace(partition.error, code.to_be_bytes());
                    Rope::default()
                }
            };
            splice.replace(partition.records.range, self.header.encoder().bytes(records));
        }
        if let Some(leaders) = self.leaders {
            splice.replace(leaders.range, leaders.value);
        }
        splice.finish()
    }
}

fn topic_key(header: Header, topic: &mut Decoder<'_>) -> Result<Arc<TopicKey>> {
    Ok(Arc::new(if header.version >= 13 {
        TopicKey::Id(topic.uuid()?)
    } else {
        TopicKey::Name(topic.topic_name()?.into())
    }))
}
