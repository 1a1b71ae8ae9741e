//! Property tests of the parsers and of the rewrites. They build their inputs from Kafka's schemas.

use bytes::Bytes;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use super::invariants::{Seen, check_batches, check_frame, offload, readdress, resolve, see, see_all};
use super::protocol::Encoder;
use super::protocol::api::{Api, Header};
use super::protocol::endpoints::Endpoint;
use super::records::{Batch, Codec, HEADER_LEN, batches};
use crate::claim::Resolution;
use crate::{Error, ErrorKind};

const BROKER: &str = "real-broker";
const BASE_OFFSET: i64 = 1_000;

/// The gap to the previous offset, the key, the value and the headers.
type Record = (i32, Option<Vec<u8>>, Option<Vec<u8>>, Vec<(Vec<u8>, Option<Vec<u8>>)>);

fn any_records() -> impl Strategy<Value = Vec<Record>> {
    let bytes = |len| vec(any::<u8>(), 0..len);
    let look_alike =
        format!(r#"{{"v":1,"uri":"a://b/c","size":1,"checksum":"blake3:{:064}","type":"claim-check"}}"#, 0);
    let name = prop_oneof![Just(b"twice".to_vec()), Just(b"claim-check".to_vec()), bytes(4)];
    let data = (0..3, option::of(bytes(9)), option::of(bytes(200)), vec((name, option::of(bytes(4))), 0..4));
    vec(prop_oneof![9 => data, 1 => Just((0, None, Some(look_alike.into_bytes()), Vec::new()))], 1..12)
}

/// `header` fills the fields that the gateway must not touch. The batch's last offsets have been compacted away.
fn batch_of(records: &[Record], codec: Codec, header: &[u8]) -> Batch {
    let field = |encoder: Encoder, bytes: Option<&[u8]>| {
        encoder.varint(bytes.map_or(-1, |bytes| bytes.len() as i64)).raw(bytes.unwrap_or_default())
    };
    let (mut body, mut delta) = (Encoder::new(false), -1);
    for (gap, key, value, headers) in records {
        delta += 1 + gap;
        let record = Encoder::new(false).raw(&[0]).varint(-i64::from(delta) << 33).varint(delta.into());
        let mut record = field(field(record, key.as_deref()), value.as_deref()).varint(headers.len() as i64);
        for (name, value) in headers {
            record = field(field(record, Some(name)), value.as_deref());
        }
        body = field(body, Some(&record.into_vec()));
    }
    let mut header = header.to_vec();
    header[..8].copy_from_slice(&BASE_OFFSET.to_be_bytes());
    header[16] = 2;
    let body = codec.compress(&body.into_vec()).unwrap();
    let batch =
        Batch::parse(header.into()).unwrap().unwrap().rewrite(body.into(), codec, records.len() as i32, delta + 2);
    Batch::parse(batch.to_vec().into()).unwrap().unwrap()
}

fn any_batch() -> impl Strategy<Value = Batch> {
    (any_records(), prop::sample::select(&Codec::ALL[..]), vec(any::<u8>(), HEADER_LEN))
        .prop_map(|(records, codec, header)| batch_of(&records, codec, &header))
}

fn any_header() -> impl Strategy<Value = Header> {
    prop::sample::select(&[0, 1, 3, 10, 60][..])
        .prop_flat_map(|key| Api::of(key).versions().prop_map(move |version| Header::new(key, version, 7)))
}

trait Versioned: Sized {
    fn when(self, is_present: bool, write: impl FnOnce(Self) -> Self) -> Self {
        if is_present { write(self) } else { self }
    }
}

impl Versioned for Encoder {}

/// A response with two of everything, which names `BROKER` if its version can.
fn response(header: Header) -> Bytes {
    let (v, start) = (header.version, header.start_response());
    let broker = |it: Encoder, node| it.i32(node).string(BROKER).i32(9092);
    let leaders = |it: Encoder| {
        let list = header.encoder().array(1..3, |it, node| broker(it, node).string("rack")).into_vec();
        // Tag 0, and one that is unknown.
        it.raw(&[2, 0]).unsigned_varint(list.len() as u64).raw(&list).raw(&[9, 1, 0xff])
    };
    let end = |it: Encoder, has_leaders| if has_leaders { leaders(it) } else { it.no_tags() };
    let response = match header.api {
        Api::Metadata => start
            .when(v >= 3, |it| it.i32(0))
            .array(1..3, |it, node| broker(it, node).when(v >= 1, |it| it.string("rack")))
            .raw(b"the rest is not read"),
        Api::FindCoordinator if v >= 4 => {
            start.i32(0).array(1..3, |it, node| broker(it.string("group"), node).i16(0).string(""))
        }
        Api::FindCoordinator => broker(start.when(v >= 1, |it| it.i32(0)).i16(0).when(v >= 1, |it| it.string("")), 1),
        Api::DescribeCluster => {
            let start = start.i32(0).i16(0).string("").when(v >= 1, |it| it.raw(&[1])).string("cluster").i32(1);
            start.array(1..3, |it, node| broker(it, node).string("rack").when(v >= 2, |it| it.raw(&[0])))
        }
        Api::Produce => {
            let partition = |it: Encoder, index| {
                let it = it.i32(index).i16(6).i64(1).i64(2).when(v >= 5, |it| it.i64(3));
                it.when(v >= 8, |it| it.array(0..2, |it, record| it.i32(record).string("bad")).string("why"))
            };
            end(start.array(0..2, |it, _| it.string("topic").array(0..2, partition)).i32(0), v >= 10)
        }
        _ => {
            let partition = |it: Encoder, index| {
                let it = it.i32(index).i16(0).i64(1).i64(2).when(v >= 5, |it| it.i64(3));
                it.array(0..2, |it, _| it.i64(4).i64(5)).when(v >= 11, |it| it.i32(-1)).length(3).raw(b"abc")
            };
            let start = start.i32(0).when(v >= 7, |it| it.i16(0).i32(0));
            end(start.array(0..2, |it, _| fetched_topic(it, v).array(0..2, partition)), v >= 16)
        }
    };
    response.into_vec().into()
}

fn fetched_topic(encoder: Encoder, version: i16) -> Encoder {
    if version >= 13 { encoder.raw(&[3; 16]) } else { encoder.string("topic") }
}

fn request(header: Header) -> Vec<u8> {
    let (v, start) = (header.version, header.start_request());
    if header.api == Api::Produce {
        let topic = |it: Encoder, _| it.string("topic").array(0..2, |it, index| it.i32(index).length(3).raw(b"abc"));
        return start.string("transaction").i16(-1).i32(30_000).array(0..2, topic).no_tags().into_vec();
    }
    let partition = |it: Encoder, index| {
        let it = it.i32(index).when(v >= 9, |it| it.i32(1)).i64(index.into());
        it.when(v >= 12, |it| it.i32(2)).when(v >= 5, |it| it.i64(3)).i32(4)
    };
    let start = start.when(v <= 14, |it| it.i32(-1)).i32(500).i32(9).i32(999).raw(&[1]).when(v >= 7, |it| it.i64(0));
    start.array(0..2, |it, _| fetched_topic(it, v).array(0..3, partition)).raw(b"the rest is not read").into_vec()
}

/// Overwrites some bytes, and cuts off the end.
fn damaged(valid: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![Just(0xff), Just(0x7f), any::<u8>()];
    (valid, vec((any::<prop::sample::Index>(), byte), 0..4), 0..3usize).prop_map(|(mut bytes, changes, cut)| {
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        bytes.truncate(bytes.len() - cut);
        bytes
    })
}

fn as_input(header: Header, response: &[u8]) -> Vec<u8> {
    Encoder::new(false).i16(header.key).i16(header.version).raw(response).into_vec()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_response_loses_every_brokers_address_and_nothing_else(header in any_header()) {
        let response = response(header);
        prop_assert_eq!(readdress(header, &response, &|real| Ok(real.clone())).unwrap().to_vec(), response.clone());
        let named = |host: &'static str| move |it: &Endpoint| Ok(Endpoint { host: host.into(), ..it.clone() });
        let moved = readdress(header, &response, &named("a-name-of-another-length")).unwrap().to_vec();
        prop_assert_eq!(memchr::memmem::find(&moved, BROKER.as_bytes()), None);
        prop_assert_eq!(readdress(header, &moved.into(), &named(BROKER)).unwrap().to_vec(), response);
    }

    #[test]
    fn a_request_can_be_rewritten_in_every_version(header in any_header().prop_filter("", |it| it.key <= 1)) {
        prop_assert!(check_frame(&request(header)) >= 1);
    }

    #[test]
    fn no_damage_to_a_frame_breaks_an_invariant(
        frame in damaged(any_header().prop_flat_map(|it| prop_oneof![Just(request(it)), Just(as_input(it, &response(it)))]))
    ) {
        check_frame(&frame);
    }

    #[test]
    fn a_batch_comes_back_as_it_was_sent(batch in any_batch()) {
        prop_assert_eq!(check_batches(batch.bytes()), 1);
    }

    #[test]
    fn no_damage_to_a_batch_breaks_an_invariant(batch in damaged(any_batch().prop_map(|it| it.bytes().to_vec()))) {
        check_batches(&batch);
    }

    #[test]
    fn offloading_and_resolving_return_the_very_same_bytes(records in any_records(), header in vec(any::<u8>(), HEADER_LEN)) {
        let unmarked = records.into_iter().filter(|(.., headers)| headers.iter().all(|(name, _)| name != b"claim-check"));
        let batch = batch_of(&Vec::from_iter(unmarked), Codec::None, &header);
        let (offloaded, payloads) = offload(&batch, &batch.body()).unwrap();
        let prefix = resolve(&offloaded, 0, usize::MAX, |reference, _| Resolution::Ready(payloads[reference].clone()));
        prop_assert_eq!(prefix.batches.to_vec(), batch.bytes().clone());
    }

    /// The client goes on from the last batch's last offset, as real ones do.
    #[test]
    fn a_client_gets_each_record_once_however_the_batch_is_cut(
        records in any_records(),
        start in 0..6i64,
        max_bytes in 0..700usize,
        fates in vec(0..4u8, 12),
    ) {
        let batch = batch_of(&records, Codec::None, &[0; HEADER_LEN]);
        let (offloaded, payloads) = offload(&batch, &batch.body()).unwrap();
        let fate = |payload: &[u8]| fates[payload.len() % fates.len()];
        let is_erased = |payload: &[u8]| payloads.values().any(|stored| stored == payload) && fate(payload) == 0;
        let (mut position, end) = (BASE_OFFSET + start, batch.offset_at(batch.last_offset_delta()));
        let mut got: Vec<Seen> = Vec::new();
        for round in 0..60u8 {
            if position > end {
                break;
            }
            let prefix = resolve(&offloaded, position, max_bytes, |reference, room| match &payloads[reference] {
                payload if is_erased(payload) => Resolution::Failed(Error::new(ErrorKind::Erased, "")),
                payload if payload.len() > room || round % fate(payload) != 0 => Resolution::Pending(None),
                payload => Resolution::Ready(payload.clone()),
            });
            let seen = see_all(&prefix.batches);
            if prefix.batches.to_vec() != *offloaded.bytes() {
                prop_assert!(seen.len() <= 1 || prefix.batches.len() <= max_bytes);
                prop_assert!(seen.iter().all(|(offset, ..)| *offset >= position));
            }
            got.extend(seen.into_iter().filter(|(offset, ..)| *offset >= position));
            if let Some(last) = batches(prefix.batches.to_vec().into()).last() {
                let last = Batch::parse(last).unwrap().unwrap();
                position = last.offset_at(last.last_offset_delta()) + 1;
            }
        }
        let references = see(&offloaded, &offloaded.body()).into_iter().map(|(_, value, _)| value);
        let is_kept = references.map(|value| !value.and_then(|it| payloads.get(&it)).is_some_and(|it| is_erased(it)));
        let expected = see(&batch, &batch.body()).into_iter().zip(is_kept);
        let expected = expected.filter_map(|(seen, is_kept)| (is_kept && seen.0 >= BASE_OFFSET + start).then_some(seen));
        prop_assert_eq!(got, Vec::from_iter(expected));
        prop_assert!(position > end);
    }
}

#[test]
fn every_codec_stops_at_its_limit() {
    for codec in Codec::ALL {
        let packed = codec.compress(&[0; 100_000]).unwrap();
        assert_eq!(codec.decompress(&packed, 100_000).unwrap(), Some(vec![0; 100_000]), "{codec:?}");
        assert_eq!(codec.decompress(&packed, 99_999).unwrap(), None, "{codec:?}");
    }
}
