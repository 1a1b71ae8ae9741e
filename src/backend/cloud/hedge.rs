//! Request hedging: a late request is sent a second time, and the first good response is used.
//!
//! Both requests share one body, and the slower one is dropped before its response is read. So a hedge takes no extra
//! memory.

use std::pin::pin;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::future::{Either, select};
use http::header::{IF_MATCH, IF_NONE_MATCH, RANGE};
use http::{Method, StatusCode};
use object_store::client::{HttpClient, HttpError, HttpRequest, HttpResponse, HttpService};
use parking_lot::Mutex;

use super::part_safety::{PartSafety, is_part};
use super::timings::{Class, Timings};
use crate::telemetry::{self, Direction};

/// What counts as late is learnt while a request waits. A deadline that was set at its start could be wrong or missing.
const LOOK_EVERY: Duration = Duration::from_millis(20);

type HttpResult = Result<HttpResponse, HttpError>;

#[derive(Debug)]
pub(super) struct Hedging {
    client: HttpClient,
    timings: Mutex<Timings>,
    parts: PartSafety,
}

impl Hedging {
    pub(super) fn new(client: HttpClient) -> Self {
        Self { client, timings: Mutex::default(), parts: PartSafety::default() }
    }

    async fn race(&self, request: &HttpRequest, class: Class) -> HttpResult {
        let started = Instant::now();
        let mut first = pin!(self.attempt(request, class));
        loop {
            if let Ok(answer) = tokio::time::timeout(LOOK_EVERY, &mut first).await {
                return answer;
            }
            let is_safe = !is_part(request) || self.parts.allows_a_second_copy();
            if is_safe && self.timings.lock().try_hedge(class, started, Instant::now()) {
                break;
            }
        }

        let (answer, has_won) = match select(first, pin!(self.attempt(request, class))).await {
            Either::Left((answer, _)) if is_good(&answer) => (answer, false),
            Either::Right((answer, _)) if is_good(&answer) => (answer, true),
            Either::Left((_, second)) => (second.await, false),
            Either::Right((_, first)) => (first.await, false),
        };
        if has_won {
            self.timings.lock().hedge_won();
        }
        telemetry::hedge(if class.is_write { Direction::Produce } else { Direction::Consume }, has_won);
        answer
    }

    async fn attempt(&self, request: &HttpRequest, class: Class) -> HttpResult {
        let started = Instant::now();
        let answer = self.client.execute(request.clone()).await;
        match answer.as_ref().map(HttpResponse::status) {
            Ok(status) if status.is_success() => self.timings.lock().answered(class, started, Instant::now()),
            Ok(StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) => self.timings.lock().throttled(),
            _ => {}
        }
        answer
    }
}

#[async_trait]
impl HttpService for Hedging {
    async fn call(&self, request: HttpRequest) -> HttpResult {
        let response = match class_of(&request) {
            Some(class) => self.race(&request, class).await?,
            None => self.client.execute(request.clone()).await?,
        };
        let etag = self.parts.observe(&request, &response);
        self.parts.compare(request, etag).await;
        Ok(response)
    }
}

/// Classifies a request for hedging. Returns `None` if it is not safe to repeat, or if the first request would make the
/// second one fail.
fn class_of(request: &HttpRequest) -> Option<Class> {
    let headers = request.headers();
    let query = request.uri().query();
    let range_len = || {
        let (first, last) = headers.get(RANGE)?.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')?;
        last.parse::<usize>().ok()?.checked_sub(first.parse().ok()?)
    };
    let is_listing = query.is_some_and(|query| query.contains("list"));
    let is_conditional = headers.contains_key(IF_MATCH) || headers.contains_key(IF_NONE_MATCH);
    match *request.method() {
        _ if is_listing && !is_part(request) => None,
        Method::GET | Method::HEAD => Some(Class::new(false, range_len().unwrap_or(0))),
        Method::PUT if !is_conditional => Some(Class::new(true, request.body().content_length())),
        _ => None,
    }
}

fn is_good(answer: &HttpResult) -> bool {
    answer.as_ref().is_ok_and(|response| response.status().is_success() || response.status() == StatusCode::NOT_FOUND)
}
