//! What must hold for any bytes. The property tests and the fuzz targets both check it.
#![allow(clippy::missing_panics_doc, reason = "a panic is how these report a fault")]

use std::collections::HashMap;

use bytes::Bytes;

use super::fetch::{Obstacle, Prefix, Room, Survey};
use super::produce::{Plan, Rules};
use super::protocol::api::{Api, Header};
use super::protocol::endpoints::{self, Endpoint};
use super::protocol::fetch::{FetchRequest, FetchResponse, PartitionKey};
use super::protocol::metadata::Metadata;
use super::protocol::produce::{PartitionError, ProduceRequest, ProduceResponse};
use super::protocol::{Rope, api_versions};
use super::records::{Batch, Codec, batches, records};
use crate::claim::{RecordHeaders, Resolution, reference_in};
use crate::{Reference, Result};

/// A record's offset and value, and its other bytes without the marker.
pub(super) type Seen = (i64, Option<Vec<u8>>, Vec<u8>);

/// Reads the bytes as a request, and what follows its key and version as the response. Returns how many of the two
/// could be read.
pub fn check_frame(bytes: &[u8]) -> usize {
    let Some(header) = Header::parse(bytes).ok().filter(|header| header.require_served().is_ok()) else { return 0 };
    let frame = Bytes::copy_from_slice(bytes);
    [check_request(header, &frame), check_response(header, &frame.slice(4..))].iter().flatten().count()
}

/// Offloads and resolves each batch in the bytes. Returns how many came through.
pub fn check_batches(bytes: &[u8]) -> usize {
    let parsed = batches(Bytes::copy_from_slice(bytes)).filter_map(|bytes| Batch::parse(bytes).ok()?);
    parsed.filter_map(|batch| check_batch(&batch)).count()
}

fn check_request(header: Header, frame: &Bytes) -> Result<()> {
    if header.api == Api::Fetch {
        let request = FetchRequest::parse(header, frame)?;
        let offsets = |request: &FetchRequest| {
            let mut offsets = Vec::from_iter(request.offsets().map(|offset| format!("{offset:?}")));
            offsets.sort();
            offsets
        };
        let sorted = request.rewrite(frame, 1, Some(&|(_, index): &PartitionKey| !(*index as u64))).to_vec();
        let sorted = FetchRequest::parse(header, &sorted).unwrap();
        assert_eq!(offsets(&sorted), offsets(&request));
        assert!(sorted.session_not_found().is_none() && sorted.max_bytes <= 1);
        return Ok(());
    }
    let request = ProduceRequest::parse(header, frame)?;
    assert_eq!(request.rewrite(frame, request.partitions.iter().map(|_| None)).to_vec(), *frame);
    let changed = request.rewrite(frame, request.partitions.iter().map(|_| Some(vec![7; 200].into()))).to_vec();
    let reread = ProduceRequest::parse(header, &changed).unwrap().partitions;
    assert_eq!(reread.len(), request.partitions.len());
    assert!(reread.into_iter().all(|partition| changed[partition.records.value] == [7; 200]));
    if header.api == Api::Produce {
        let failure = request.failure(&PartitionError { code: 19, message: "why".into() }).to_vec();
        let failed = ProduceResponse::parse(header, &failure.into(), &|it| Ok(it.clone())).unwrap().partitions;
        let expected = request.partitions.iter().map(|it| (&it.topic, it.index, 19));
        assert!(failed.iter().map(|it| (&it.topic, it.index, it.error.value)).eq(expected));
    }
    Ok(())
}

fn check_response(header: Header, frame: &Bytes) -> Result<()> {
    _ = Metadata::parse(frame);
    let elsewhere = |real: &Endpoint| Ok(Endpoint { node: real.node, host: "gateway".into(), port: 1 });
    let moved = Bytes::from(readdress(header, frame, &elsewhere)?.to_vec());
    let is_moved = |seen: &Endpoint| {
        assert_eq!(*seen, elsewhere(seen)?);
        Ok(seen.clone())
    };
    assert_eq!(readdress(header, &moved, &is_moved).unwrap().to_vec(), moved);
    Ok(())
}

pub(super) fn readdress(header: Header, frame: &Bytes, advertise: endpoints::Advertise<'_>) -> Result<Rope> {
    match header.api {
        Api::Produce => Ok(ProduceResponse::parse(header, frame, advertise)?.rewrite(frame, |_| None)),
        Api::Fetch => Ok(FetchResponse::parse(header, frame, advertise)?.rewrite(frame, [])),
        Api::ApiVersions => api_versions::cap(header, frame),
        _ => endpoints::readdress(header, frame, advertise),
    }
}

fn check_batch(batch: &Batch) -> Option<()> {
    let codec = batch.codec().ok()?;
    let same = batch.rewrite(batch.body().into(), codec, batch.count(), batch.last_offset_delta()).to_vec();
    assert_eq!(same == *batch.bytes(), batch.require_intact().is_ok());

    let body = Bytes::from(codec.decompress(&batch.body(), 1 << 20).ok()??);
    let (offloaded, payloads) = offload(batch, &body)?;
    let original = see(batch, &body);
    // A reference that is forwarded has no payload here, and only 128 are resolved at a time.
    let prefix = resolve(&offloaded, i64::MIN, usize::MAX, |reference, _| match payloads.get(reference) {
        Some(payload) => Resolution::Ready(payload.clone()),
        None => Resolution::Pending(None),
    });
    let delivered = see_all(&prefix.batches);
    assert!(original.starts_with(&delivered) && (prefix.obstacle.is_some() || delivered == original));
    Some(())
}

/// Returns the batch with its values of over 20 bytes offloaded, and the payload of each reference.
pub(super) fn offload(batch: &Batch, body: &Bytes) -> Option<(Batch, HashMap<Vec<u8>, Bytes>)> {
    let rules = Rules { threshold: 20, max_value: 1 << 20, max_batch: 1 << 20 };
    let plan = Plan::new(batch, body, &rules, || Ok(200)).ok()?;
    let values = plan.values(body);
    let reference = |index| format!(r#"{{"v":1,"uri":"a://b/{index}","size":1,"checksum":"blake3:{:064}"}}"#, 7);
    let references =
        Vec::from_iter((0..values.len()).map(|index| Reference::parse(reference(index).as_bytes()).unwrap()));
    let body = plan.apply(body, &Vec::from_iter(&references));
    let offloaded = batch.rewrite(body, Codec::None, batch.count(), batch.last_offset_delta()).to_vec();
    let payloads = references.iter().map(|reference| reference.to_json().into_bytes()).zip(values).collect();
    Some((Batch::parse(offloaded.into()).unwrap().unwrap(), payloads))
}

/// Returns what a client gets of an uncompressed batch.
pub(super) fn resolve(
    batch: &Batch,
    offset: i64,
    max_bytes: usize,
    take: impl Fn(&[u8], usize) -> Resolution,
) -> Prefix {
    let mut survey = Survey::new(batch.bytes().clone(), offset);
    let classify = |value: Option<&[u8]>, is_marked| {
        reference_in(value, is_marked, None).map(|reference| reference.is_some()).map_err(Obstacle::Unreadable)
    };
    survey.search(0..batch.bytes().len(), batch.clone(), batch.body(), &classify).unwrap();
    Prefix::of(&survey, &mut Room::new(max_bytes), take)
}

pub(super) fn see_all(delivered: &Rope) -> Vec<Seen> {
    let see_one = |bytes| {
        let batch = Batch::parse(bytes).unwrap().unwrap();
        batch.require_intact().unwrap();
        let seen = see(&batch, &batch.body());
        assert_eq!(seen.len(), batch.count() as usize);
        seen
    };
    batches(delivered.to_vec().into()).flat_map(see_one).collect()
}

pub(super) fn see(batch: &Batch, body: &[u8]) -> Vec<Seen> {
    let see_one = |mut record: super::records::Record<'_>| {
        record.headers.unmark();
        (batch.offset_at(record.offset_delta), record.value.map(Vec::from), record.rewrite(None).to_vec())
    };
    records(body, 0).map(|record| see_one(record.unwrap())).collect()
}
