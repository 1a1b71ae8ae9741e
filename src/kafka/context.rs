//! The user's rdkafka context, shared by the clients that this crate makes for itself.

use std::error::Error as StdError;
use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};

type TokenResult = Result<OAuthToken, Box<dyn StdError>>;

/// Forwards the callbacks to the user's context, and remembers why the last connection failed.
///
/// A request that gets no answer reports only a timeout. The real cause arrives through the error callback.
#[derive(Clone)]
pub(crate) struct SharedContext {
    user: Arc<dyn Callbacks>,
    last_failure: Arc<Mutex<Option<(RDKafkaErrorCode, String)>>>,
}

impl SharedContext {
    pub(crate) fn new(user: impl ClientContext + 'static) -> Self {
        Self::sharing(Arc::new(user))
    }

    pub(crate) fn sharing(user: Arc<impl ClientContext + 'static>) -> Self {
        Self { user, last_failure: Arc::default() }
    }

    pub(crate) fn last_failure(&self) -> Option<(RDKafkaErrorCode, String)> {
        self.last_failure.lock().clone()
    }
}

impl ClientContext for SharedContext {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // The properties are those of the user's producer or consumer, so some are bound not to apply here.
        if facility != "CONFWARN" {
            self.user.on_log(level, facility, message);
        }
    }

    fn stats_raw(&self, statistics: &[u8]) {
        self.user.on_stats(statistics);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // "All brokers are down" follows the failure that says why.
        if let Some(code) = error.rdkafka_error_code().filter(|code| *code != RDKafkaErrorCode::AllBrokersDown) {
            *self.last_failure.lock() = Some((code, reason.to_owned()));
        }
        self.user.on_error(error, reason);
    }

    fn generate_oauth_token(&self, config: Option<&str>) -> TokenResult {
        self.user.token(config)
    }
}

impl ConsumerContext for SharedContext {}

impl ProducerContext for SharedContext {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

/// [`ClientContext`] without its associated constant, so that it can be a trait object.
trait Callbacks: Send + Sync {
    fn on_log(&self, level: RDKafkaLogLevel, facility: &str, message: &str);
    fn on_stats(&self, statistics: &[u8]);
    fn on_error(&self, error: KafkaError, reason: &str);
    fn token(&self, config: Option<&str>) -> TokenResult;
}

impl<C: ClientContext> Callbacks for C {
    fn on_log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.log(level, facility, message);
    }

    fn on_stats(&self, statistics: &[u8]) {
        self.stats_raw(statistics);
    }

    fn on_error(&self, error: KafkaError, reason: &str) {
        self.error(error, reason);
    }

    fn token(&self, config: Option<&str>) -> TokenResult {
        if !C::ENABLE_REFRESH_OAUTH_TOKEN {
            return Err("the client's context supplies no tokens".into());
        }
        self.generate_oauth_token(config)
    }
}
