//! Just enough of S3, on loopback, to misbehave at the level of HTTP.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kafka_claim_check::{PayloadStore, PayloadStoreBuilder};
use md5::{Digest, Md5};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

pub const KEY_ID: &str = "mock-key-id";
pub const SECRET: &str = "mock-secret-key";
/// Azure's and Google's clients require this header.
const MODIFIED: &str = "last-modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n";

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// Also holds the fields of a form.
    pub query: HashMap<String, String>,
    pub headers: HashMap<String, String>,
}

impl Request {
    pub fn is_part(&self, number: u32) -> bool {
        self.query.get("partNumber") == Some(&number.to_string())
    }
}

/// Misbehaves for the first request that matches, and serves all others.
pub fn once(matches: impl Fn(&Request) -> bool, behaviour: Behaviour) -> impl Fn(&Request) -> Behaviour {
    let behaviour = Mutex::new(Some(behaviour));
    move |request| behaviour.lock().take_if(|_| matches(request)).unwrap_or(Behaviour::Serve)
}

pub enum Behaviour {
    Serve,
    Refuse(u16, &'static str),
    /// This status, these header lines and this body. The request is not carried out.
    Answer(u16, &'static str, String),
    Delay(Duration),
    /// Carries the request out, and hangs up.
    LoseAnswer,
    /// Sends the body 16 KiB at a time, with this pause.
    Trickle(Duration),
    /// Sends the body up to this offset of the object, and then nothing.
    StallAt(usize),
    /// Serves the request like a proxy that sends chunks and no Content-Length.
    Chunked,
}

#[derive(Default)]
pub struct State {
    pub requests: Vec<Request>,
    pub objects: HashMap<String, Vec<u8>>,
    /// Each part with its ETag.
    pub uploads: HashMap<String, BTreeMap<u32, (String, Vec<u8>)>>,
    /// As under SSE-KMS, a part gets another ETag each time that it is sent.
    pub has_random_etags: bool,
    pub most_at_once: usize,
    at_once: usize,
}

#[derive(Clone)]
pub struct MockS3 {
    pub endpoint: String,
    pub state: Arc<Mutex<State>>,
    behave: Arc<dyn Fn(&Request) -> Behaviour + Send + Sync>,
}

impl MockS3 {
    pub async fn start(behave: impl Fn(&Request) -> Behaviour + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mock = Self {
            endpoint: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::default(),
            behave: Arc::new(behave),
        };
        let server = mock.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(server.clone().serve(BufReader::new(socket)));
            }
        });
        mock
    }

    pub fn builder(&self) -> PayloadStoreBuilder {
        let builder = PayloadStore::builder("s3://bucket/prefix").option("endpoint", &self.endpoint);
        builder.option("access_key_id", KEY_ID).option("secret_access_key", SECRET)
    }

    /// How many requests of this method have come.
    pub fn count(&self, method: &str) -> usize {
        self.state.lock().requests.iter().filter(|request| request.method == method).count()
    }

    async fn serve(self, mut socket: BufReader<TcpStream>) -> Option<()> {
        let (request, body) = read_request(&mut socket).await?;
        // Tests count and spoil the requests for payloads.
        if request.path.ends_with("/_writer.unknown") {
            return socket.write_all(b"HTTP/1.1 200 X\r\nconnection: close\r\netag: 1\r\n\r\n").await.ok();
        }
        let behaviour = (self.behave)(&request);
        {
            let state = &mut *self.state.lock();
            state.requests.push(request.clone());
            state.at_once += 1;
            state.most_at_once = state.most_at_once.max(state.at_once);
        }
        if let Behaviour::Delay(delay) = behaviour {
            sleep(delay).await;
        }
        self.state.lock().at_once -= 1;
        let (status, headers, start, body) = match behaviour {
            // Like AWS, it echoes the request that it could not verify.
            Behaviour::Refuse(status, code) => {
                (status, String::new(), 0, error_body(code, &format!("{:?}", request.headers)))
            }
            Behaviour::Answer(status, headers, ref body) => (status, headers.into(), 0, body.clone().into()),
            _ => self.answer(&request, body),
        };
        let etag = if headers.contains("etag") { "" } else { "etag: \"1\"\r\n" };
        if matches!(behaviour, Behaviour::LoseAnswer) {
            return None;
        }

        let framing = match behaviour {
            Behaviour::Chunked => "transfer-encoding: chunked".into(),
            _ => format!("content-length: {}", body.len()),
        };
        let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{MODIFIED}{etag}{framing}\r\n{headers}\r\n");
        socket.write_all(head.as_bytes()).await.ok()?;
        match behaviour {
            Behaviour::Trickle(pause) => {
                for piece in body.chunks(16 << 10) {
                    socket.write_all(piece).await.ok()?;
                    sleep(pause).await;
                }
                Some(())
            }
            Behaviour::StallAt(offset) => {
                socket.write_all(&body[..offset.saturating_sub(start).min(body.len())]).await.ok()?;
                std::future::pending().await
            }
            Behaviour::Chunked => {
                for piece in body.chunks(64 << 10).chain([&[][..]]) {
                    let size = format!("{:x}\r\n", piece.len());
                    socket.write_all(&[size.as_bytes(), piece, b"\r\n"].concat()).await.ok()?;
                }
                Some(())
            }
            _ => socket.write_all(&body).await.ok(),
        }
    }

    /// The status, extra headers, where in the object the body starts, and the body.
    fn answer(&self, request: &Request, body: Vec<u8>) -> (u16, String, usize, Vec<u8>) {
        let (state, path) = (&mut *self.state.lock(), request.path.clone());
        let ok = |body: &str| (200, String::new(), 0, body.into());
        match (&*request.method, request.query.get("partNumber")) {
            ("PUT", None) => _ = state.objects.insert(path, body),
            ("PUT", Some(number)) => {
                let etag =
                    if state.has_random_etags { fastrand::u128(..).to_be_bytes() } else { Md5::digest(&body).into() };
                let (etag, number) = (hex::encode(etag), number.parse().unwrap());
                state.uploads.get_mut(&path).map(|parts| parts.insert(number, (etag.clone(), body)));
                return (200, format!("etag: \"{etag}\"\r\n"), 0, Vec::new());
            }
            ("GET", _) if request.query.contains_key("list-type") => return ok(&list(state, &request.query)),
            ("POST", _) if request.query.contains_key("delete") => return ok(&delete(state, &body)),
            ("DELETE", _) => _ = state.uploads.remove(&path),
            ("POST", _) if request.query.contains_key("uploads") => {
                state.uploads.insert(path, BTreeMap::new());
                return ok("<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>");
            }
            ("POST", _) => {
                let Some(parts) = state.uploads.remove(&path) else {
                    return (404, String::new(), 0, error_body("NoSuchUpload", ""));
                };
                if !parts.values().all(|(etag, _)| str::from_utf8(&body).unwrap().contains(etag)) {
                    return (400, String::new(), 0, error_body("InvalidPart", ""));
                }
                let result = format!(
                    "<CompleteMultipartUploadResult><Key>{path}</Key><ETag>1</ETag></CompleteMultipartUploadResult>"
                );
                state.objects.insert(path, Vec::from_iter(parts.into_values().map(|(_, part)| part)).concat());
                return ok(&result);
            }
            _ => {
                let Some(object) = state.objects.get(&path) else {
                    return (404, String::new(), 0, error_body("NoSuchKey", ""));
                };
                let Some(range) = request.headers.get("range") else { return (200, String::new(), 0, object.clone()) };
                let (first, last) = range.trim_start_matches("bytes=").split_once('-').unwrap();
                let (first, last): (usize, usize) = (first.parse().unwrap(), last.parse().unwrap());
                if first >= object.len() {
                    return (416, String::new(), 0, error_body("InvalidRange", ""));
                }
                let last = last.min(object.len() - 1);
                return (
                    206,
                    format!("content-range: bytes {first}-{last}/{}\r\n", object.len()),
                    first,
                    object[first..=last].to_vec(),
                );
            }
        }
        ok("")
    }
}

/// One page of ListObjectsV2. Its token is the last key or prefix on the page.
fn list(state: &State, query: &HashMap<String, String>) -> String {
    let get = |name| query.get(name).map_or("", String::as_str);
    let (prefix, limit) = (get("prefix"), get("max-keys").parse().unwrap_or(1000));
    let keys = state.objects.iter().map(|(path, bytes)| (&path["/bucket/".len()..], bytes.len()));
    let entries: BTreeMap<_, _> = keys
        .filter(|(key, _)| key.starts_with(prefix) && *key > get("start-after"))
        .map(|(key, size)| match key[prefix.len()..].find('/').filter(|_| get("delimiter") == "/") {
            Some(slash) => (&key[..=prefix.len() + slash], None),
            None => (key, Some(size)),
        })
        .filter(|(entry, _)| *entry > get("continuation-token"))
        .collect();
    let page = entries.iter().take(limit).map(|(name, size)| match size {
        Some(size) => format!(
            "<Contents><Key>{name}</Key><Size>{size}</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        ),
        None => format!("<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"),
    });
    let mut page: Vec<_> = page.collect();
    page.sort();
    let last = entries.keys().nth(limit - 1).filter(|_| entries.len() > limit);
    page.extend(last.map(|last| format!("<NextContinuationToken>{last}</NextContinuationToken>")));
    format!("<ListBucketResult>{}</ListBucketResult>", page.concat())
}

fn delete(state: &mut State, body: &[u8]) -> String {
    let keys = str::from_utf8(body).unwrap().split("<Key>").filter_map(|rest| Some(rest.split_once("</Key>")?.0));
    let deleted = keys.map(|key| {
        state.objects.remove(&format!("/bucket/{key}"));
        format!("<Deleted><Key>{key}</Key></Deleted>")
    });
    format!("<DeleteResult>{}</DeleteResult>", deleted.collect::<String>())
}

fn error_body(code: &str, detail: &str) -> Vec<u8> {
    format!("<Error><Code>{code}</Code><CanonicalRequest>{detail}</CanonicalRequest></Error>").into()
}

async fn read_request(socket: &mut BufReader<TcpStream>) -> Option<(Request, Vec<u8>)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        socket.read_line(&mut head).await.ok().filter(|read| *read > 0)?;
    }
    let mut words = head.split(' ');
    let (method, url) = (words.next()?.to_owned(), url::Url::parse(&format!("http://mock{}", words.next()?)).ok()?);
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    socket.read_exact(&mut body).await.ok()?;
    let mut query: HashMap<_, _> = url.query_pairs().into_owned().collect();
    if headers.get("content-type").is_some_and(|kind| kind == "application/x-www-form-urlencoded") {
        query.extend(url::form_urlencoded::parse(&body).into_owned());
    }
    Some((Request { method, path: url.path().into(), query, headers }, body))
}
