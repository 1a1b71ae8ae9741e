//! What the store asks of a real NameNode, seen through a relay that can hold up the closing of a file.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use hdfs_native::{Client, ClientBuilder, WriteOptions};
use kafka_claim_check::{ErrorKind, PayloadStore, Reference};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::support::{KIB, MIB, deadline, payload, unique};

const NAMENODE: &str = "127.0.0.1:8020";
const CLOSE: &str = "complete";
const OPEN: &str = "getBlockLocations";
const METHODS: [&str; 3] = [CLOSE, OPEN, "getFileInfo"];

/// What happens to the first request to close a file.
#[derive(Clone, Copy, PartialEq)]
enum FirstClose {
    Passes,
    /// The client never gets the response, which usually says that the block has not been reported yet.
    GoesUnanswered,
    /// The relay repeats it until the file is closed, and the client never gets a response.
    SucceedsUnanswered,
    /// It reaches the NameNode only once the client has twice found the file to be short.
    IsLate,
}

#[derive(Default)]
struct Calls {
    methods: Vec<&'static str>,
    /// The request whose response the client does not get.
    unanswered: Option<Vec<u8>>,
}

struct Relay {
    store: PayloadStore,
    calls: Arc<Mutex<Calls>>,
}

impl Relay {
    async fn start(first_close: FirstClose) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("hdfs://{}/{}", listener.local_addr().unwrap(), unique("test"));
        // A second attempt would hide a failure of the first.
        let store = PayloadStore::builder(url).retry_for(std::time::Duration::ZERO).build().unwrap();
        let (namenode, calls) = (TcpStream::connect(NAMENODE).await.unwrap(), Arc::<Mutex<Calls>>::default());
        let relay = Self { store, calls: calls.clone() };
        tokio::spawn(async move {
            let (mut requests, mut to_client) = listener.accept().await?.0.into_split();
            let (mut responses, mut to_namenode) = namenode.into_split();
            let greeting = b"hrpc...".len() as u64;
            tokio::io::copy(&mut (&mut requests).take(greeting), &mut to_namenode).await?;
            let (forward, mut forwarded) = mpsc::unbounded_channel::<Vec<u8>>();
            let send = async {
                while let Some(request) = forwarded.recv().await {
                    write_frame(&mut to_namenode, &request).await?;
                }
                Ok(())
            };
            let ask = async {
                let mut held = None;
                while let Ok(request) = read_frame(&mut requests).await {
                    let mut calls = calls.lock();
                    let method = METHODS.into_iter().find(|it| memchr::memmem::find(&request, it.as_bytes()).is_some());
                    calls.methods.extend(method);
                    let is_first_close = method == Some(CLOSE) && calls.count(CLOSE) == 1;
                    if is_first_close && first_close == FirstClose::IsLate {
                        held = Some(request);
                        continue;
                    }
                    if is_first_close && first_close != FirstClose::Passes {
                        calls.unanswered = Some(request.clone());
                    }
                    _ = forward.send(request);
                    if held.is_some() && calls.methods.ends_with(&[OPEN, OPEN]) {
                        _ = forward.send(held.take().unwrap());
                    }
                }
                Ok(())
            };
            let answer = async {
                let mut held: Vec<Vec<u8>> = Vec::new();
                let mut is_closed = false;
                while let Ok(response) = read_frame(&mut responses).await {
                    let first = calls.lock().unanswered.clone().filter(|it| request_id(it) == response_id(&response));
                    let is_repeating = first_close == FirstClose::SucceedsUnanswered;
                    match first {
                        Some(request) if is_repeating && response.ends_with(&[0]) => _ = forward.send(request),
                        Some(_) => is_closed = true,
                        None => held.push(response),
                    }
                    // The client must not see that the file is whole before the relay has closed it.
                    if !is_repeating || is_closed || calls.lock().unanswered.is_none() {
                        for response in held.drain(..) {
                            write_frame(&mut to_client, &response).await?;
                        }
                    }
                }
                Ok::<_, io::Error>(())
            };
            tokio::try_join!(send, ask, answer)
        });
        relay
    }

    /// Stores a payload, and checks that another client finds the file whole and closed.
    async fn offload(&self, bytes: &Bytes) -> Reference {
        let reference = self.store.offload("videos", bytes.clone()).await.unwrap();
        let (other, path) = another_client(&reference);
        let file = other.read(&path).await.unwrap();
        assert!(file.read_range(0, file.file_length()).await.unwrap() == *bytes);
        other.append(&path).await.expect("the file is still open").close().await.unwrap();
        reference
    }
}

impl Calls {
    fn count(&self, method: &str) -> usize {
        self.methods.iter().filter(|it| **it == method).count()
    }
}

/// Returns a client that reaches the NameNode directly, and the path of the reference's file.
fn another_client(reference: &Reference) -> (Client, String) {
    let client = ClientBuilder::new().with_url(format!("hdfs://{NAMENODE}")).build().unwrap();
    (client, url::Url::parse(reference.uri()).unwrap().path().into())
}

/// Both headers are protobuf, in which a small id takes one byte. A request's id is signed, and so it is doubled.
fn request_id(request: &[u8]) -> u8 {
    request[6] / 2
}

fn response_id(response: &[u8]) -> u8 {
    response[2]
}

async fn read_frame(from: &mut OwnedReadHalf) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; from.read_u32().await? as usize];
    from.read_exact(&mut frame).await.map(|_| frame)
}

async fn write_frame(to: &mut OwnedWriteHalf, frame: &[u8]) -> io::Result<()> {
    to.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await
}

#[tokio::test]
#[ignore = "needs HDFS"]
async fn a_file_is_closed_as_soon_as_it_is_whole() {
    deadline(async {
        for size in [0, 1, 300 * KIB] {
            Relay::start(FirstClose::GoesUnanswered).await.offload(&payload(0, size)).await;
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs HDFS"]
async fn a_write_succeeds_if_its_first_request_has_closed_the_file() {
    deadline(async {
        let relay = Relay::start(FirstClose::SucceedsUnanswered).await;
        relay.offload(&payload(0, 300 * KIB)).await;
        assert_eq!(relay.calls.lock().count(CLOSE), 2 + 1, "the last is for the day's note");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs HDFS"]
async fn a_close_is_not_given_up_before_the_file_is_whole() {
    deadline(async {
        let relay = Relay::start(FirstClose::IsLate).await;
        relay.offload(&payload(0, 300 * KIB)).await;
        let methods = relay.calls.lock().methods.clone();
        let from_first_close: Vec<_> = methods.into_iter().skip_while(|method| *method != CLOSE).take(3).collect();
        assert_eq!(from_first_close, [CLOSE, OPEN, OPEN]);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs HDFS"]
async fn a_read_asks_the_namenode_once() {
    deadline(async {
        let (relay, bytes) = (Relay::start(FirstClose::Passes).await, payload(0, 300 * KIB));
        let reference = relay.offload(&bytes).await;
        relay.calls.lock().methods.clear();
        assert!(relay.store.fetch(&reference).await.unwrap() == bytes);
        assert_eq!(relay.calls.lock().methods, [OPEN]);
    })
    .await;
}

/// The NameNode hides a last block from readers until it is reported. With `dfs.namenode.file.close.num-committed-allowed`,
/// that can be after the upload has finished. Opening the file to append hides the block in the same way.
#[tokio::test]
#[ignore = "needs HDFS"]
async fn a_file_whose_last_block_is_hidden_is_not_corrupt() {
    deadline(async {
        for size in [300 * KIB, 9 * MIB] {
            let (relay, bytes) = (Relay::start(FirstClose::Passes).await, payload(0, size));
            let reference = relay.offload(&bytes).await;
            let (other, path) = another_client(&reference);
            let mut appending = other.append(&path).await.unwrap();
            assert_eq!(relay.store.fetch(&reference).await.unwrap_err().kind(), ErrorKind::Unavailable);
            appending.close().await.unwrap();
            assert!(relay.store.fetch(&reference).await.unwrap() == bytes);
        }
    })
    .await;
}

/// The NameNode reports this as a lack of permission.
#[tokio::test]
#[ignore = "needs HDFS"]
async fn an_object_is_missing_if_a_file_has_replaced_its_folder() {
    deadline(async {
        let relay = Relay::start(FirstClose::Passes).await;
        let reference = relay.offload(&payload(0, KIB)).await;
        let (other, path) = another_client(&reference);
        let (folder, _) = path.rsplit_once('/').unwrap();
        other.delete(folder, true).await.unwrap();
        other.create(folder, WriteOptions::default()).await.unwrap().close().await.unwrap();
        assert_eq!(relay.store.fetch(&reference).await.unwrap_err().kind(), ErrorKind::Missing);
    })
    .await;
}
