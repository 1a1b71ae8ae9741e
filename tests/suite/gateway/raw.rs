//! A client that shows exactly what is on the wire. It shares no code with the gateway.

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub struct Client {
    pub socket: TcpStream,
    topic: String,
    /// These two go into each fetch.
    pub max_bytes: i32,
    pub session_epoch: i32,
}

#[derive(Debug, Default)]
pub struct Response {
    pub error: i16,
    pub session_id: i32,
    pub partitions: Vec<Partition>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Partition {
    pub index: i32,
    pub error: i16,
    /// The offset and the size of each record.
    pub records: Vec<(i64, usize)>,
    /// Where a client goes on.
    pub next_offset: Option<i64>,
}

pub fn batch(values: &[Bytes]) -> Vec<u8> {
    let mut body = Vec::new();
    for (delta, value) in values.iter().enumerate() {
        let record = [&[0, 0][..], &varint(delta), &[1], &varint(value.len()), value, &[0]].concat();
        body.extend([varint(record.len()), record].concat());
    }
    batch_around(&body, values.len() as i32, 0)
}

pub fn batch_around(body: &[u8], count: i32, codec: i16) -> Vec<u8> {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let mut covered = codec.to_be_bytes().to_vec();
    covered.put_i32(count - 1);
    covered.extend([now.to_be_bytes(); 2].concat());
    // There is no producer id, epoch or sequence.
    covered.extend([0xff; 8 + 2 + 4]);
    covered.put_i32(count);
    covered.extend(body);
    let mut batch = vec![0; 8];
    batch.put_i32(covered.len() as i32 + 9);
    batch.put_i32(-1);
    batch.put_u8(2);
    batch.put_u32(crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, &covered) as u32);
    [batch, covered].concat()
}

impl Client {
    pub async fn connect(port: u16, topic: &str) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        Self { socket, topic: topic.into(), max_bytes: i32::MAX, session_epoch: -1 }
    }

    pub async fn send(&mut self, key: i16, version: i16, body: &[u8]) {
        let frame = [&key.to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 7, 0xff, 0xff], body].concat();
        self.socket.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat()).await.unwrap();
    }

    /// The next response's body, or `None` if the connection is closed.
    pub async fn receive(&mut self) -> Option<Bytes> {
        let mut frame = vec![0; self.socket.read_u32().await.ok()? as usize];
        self.socket.read_exact(&mut frame).await.ok()?;
        Some(Bytes::from(frame).slice(4..))
    }

    pub async fn start_produce(&mut self, acks: i16, timeout_ms: i32, batches: &[(i32, &[u8])]) {
        let mut body = vec![0xff, 0xff];
        body.put_i16(acks);
        body.put_i32(timeout_ms);
        self.put_topic(&mut body, batches.len());
        for (partition, batch) in batches {
            body.put_i32(*partition);
            body.put_i32(batch.len() as i32);
            body.extend(*batch);
        }
        self.send(0, 8, &body).await;
    }

    /// The error and its message, for each partition in order.
    pub async fn produced(&mut self) -> Vec<(i16, String)> {
        let mut body = self.receive().await.expect("the connection is closed");
        body.advance(4);
        string(&mut body);
        let count = body.get_i32();
        let partition = |_| {
            let (index, error) = (body.get_i32(), body.get_i16());
            body.advance(3 * 8);
            assert_eq!(body.get_i32(), 0);
            (index, (error, string(&mut body)))
        };
        std::collections::BTreeMap::from_iter((0..count).map(partition)).into_values().collect()
    }

    pub async fn produce(&mut self, partition: i32, batch: &[u8]) -> (i16, String) {
        self.start_produce(-1, 30_000, &[(partition, batch)]).await;
        self.produced().await.remove(0)
    }

    pub async fn start_fetch(&mut self, offsets: &[(i32, i64)]) {
        let mut body = [-1, 100, 1, self.max_bytes].map(i32::to_be_bytes).concat();
        body.put_u8(0);
        body.extend([0, self.session_epoch].map(i32::to_be_bytes).concat());
        self.put_topic(&mut body, offsets.len());
        for (partition, offset) in offsets {
            body.extend([*partition, -1].map(i32::to_be_bytes).concat());
            body.extend([*offset, -1].map(i64::to_be_bytes).concat());
            body.put_i32(1 << 20);
        }
        body.extend([0; 4 + 2]);
        self.send(1, 11, &body).await;
    }

    pub async fn fetch(&mut self, offsets: &[(i32, i64)]) -> Response {
        self.start_fetch(offsets).await;
        let mut body = self.receive().await.expect("the connection is closed").slice(4..);
        let mut response = Response { error: body.get_i16(), session_id: body.get_i32(), partitions: Vec::new() };
        for _ in 0..body.get_i32() {
            string(&mut body);
            for _ in 0..body.get_i32() {
                let mut partition = Partition { index: body.get_i32(), error: body.get_i16(), ..Partition::default() };
                body.advance(3 * 8 + 4 + 4);
                let len = body.get_i32() as usize;
                partition.read_batches(body.split_to(len));
                response.partitions.push(partition);
            }
        }
        response.partitions.sort_by_key(|partition| partition.index);
        response
    }

    /// Fetches from partition 0 until the gateway has something to say.
    pub async fn next_from(&mut self, offset: i64) -> Partition {
        loop {
            let partition = self.fetch(&[(0, offset)]).await.partitions.remove(0);
            if partition != Partition::default() {
                return partition;
            }
        }
    }

    fn put_topic(&self, body: &mut Vec<u8>, partitions: usize) {
        body.put_i32(1);
        body.put_i16(self.topic.len() as i16);
        body.extend(self.topic.bytes());
        body.put_i32(partitions as i32);
    }
}

impl Partition {
    /// Each value must be one of [`super::value`], and so no reference.
    fn read_batches(&mut self, mut batches: Bytes) {
        while batches.len() >= 12 {
            let (base, len) = (batches.get_i64(), batches.get_i32() as usize);
            if len > batches.len() {
                return;
            }
            let mut batch = batches.split_to(len).slice(11..);
            self.next_offset = Some(base + i64::from(batch.get_i32()) + 1);
            batch.advance(30);
            for _ in 0..batch.get_i32() {
                let len = get_varint(&mut batch) as usize;
                let mut record = batch.split_to(len).slice(1..);
                let [_, delta, key_len] = [(); 3].map(|()| get_varint(&mut record));
                record.advance(key_len.max(0) as usize);
                let len = get_varint(&mut record) as usize;
                assert!(record[..len] == super::value(len), "offset {} has the wrong bytes", base + delta);
                assert_eq!(record[len..], [0], "it has a header");
                self.records.push((base + delta, len));
            }
        }
    }
}

fn string(body: &mut Bytes) -> String {
    let len = body.get_i16().max(0) as usize;
    String::from_utf8(body.split_to(len).into()).unwrap()
}

fn varint(value: usize) -> Vec<u8> {
    let rests = std::iter::successors(Some(value << 1), |rest| Some(rest >> 7).filter(|rest| *rest > 0));
    rests.map(|rest| if rest < 0x80 { rest as u8 } else { rest as u8 | 0x80 }).collect()
}

fn get_varint(bytes: &mut Bytes) -> i64 {
    let len = bytes.iter().position(|byte| *byte < 0x80).unwrap() + 1;
    let zigzag = bytes.split_to(len).iter().rev().fold(0, |sum, byte| sum << 7 | i64::from(byte & 0x7f));
    zigzag >> 1 ^ -(zigzag & 1)
}
