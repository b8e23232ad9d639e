//! What providers can share: an address, credentials, connections and a quota.

use std::fmt;
use std::time::Duration;

use ai_http_service::{Api, Endpoint, EndpointBuilder, Transport, TransportBuilder};
use tower_ai_core::SettingError;
use tower_ai_ratelimit::{Limiter, LimiterBuilder, Limits, Quota, Settings};

use super::Preset;
use super::preset::{Tune, tuned};

const MAX_IN_FLIGHT: u32 = 10_000;
const POOL_TIMEOUT: Duration = Duration::from_secs(5);

/// The line for places that nobody capped has stopped when none was freed for this long. A burst of
/// long replies frees none until the first ends, so it is as long as a reply is first waited for.
const STALLED_LINE: Duration = Duration::from_secs(60);

/// An address, a key, connections and a quota, which several [`Provider`](crate::Provider)s share.
///
/// Each provider keeps its own circuit, and learns its own limits from replies.
///
/// ```
/// use tower_ai::{Account, Api, Client, Provider};
///
/// let ai = Client::builder()
///     .account(Account::new("lab", Api::OpenAi, "http://127.0.0.1:8080/v1").requests_per_minute(600))
///     .provider(Provider::on_account("small", "lab", "qwen3-4b"))
///     .provider(Provider::on_account("large", "lab", "qwen3-32b"))
///     .model("fast", ["small"])
///     .model("smart", ["large", "small"])
///     .build()?;
/// # Ok::<(), tower_ai::SettingError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Account {
    pub(super) name: String,
    endpoint: EndpointBuilder,
    capacity: Capacity,
}

/// An account's connections and quota. A provider that names no account has its own.
#[derive(Clone, Default)]
pub(super) struct Capacity {
    pub(super) has_own_service: bool,
    pub(super) transport: Vec<Tune<TransportBuilder>>,
    pub(super) requests_per_minute: Option<u64>,
    pub(super) tokens_per_minute: Option<u64>,
    pub(super) input_tokens_per_minute: Option<u64>,
    pub(super) output_tokens_per_minute: Option<u64>,
    pub(super) sheds_overload: Option<bool>,
    pub(super) has_adaptive_concurrency: Option<bool>,
    pub(super) max_in_flight: Option<u32>,
    pub(super) pool_timeout: Option<Duration>,
    pub(super) limiter: Option<Settings>,
}

/// Methods that pass their arguments on to the `endpoint` field.
macro_rules! endpoint_settings {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),+);)+) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $($argument: $type),+) -> Self {
            self.endpoint = self.endpoint.$name($($argument),+);
            self
        }
    )+};
}
pub(super) use endpoint_settings;

/// The methods that an account shares with a provider that is its own account.
macro_rules! account_settings {
    () => {
        endpoint_settings! {
            /// Reads the key from this environment variable, when the client is built.
            key_from_env(variable: impl Into<String>);
            /// Sets the key.
            key(key: impl Into<String>);
            /// Reads the key from this file, and again as it changes or when the provider refuses it.
            key_from_file(path: impl Into<std::path::PathBuf>);
            /// Gets tokens or signatures from an async source, in place of a key.
            credentials(credentials: $crate::Credentials);
            /// Sends the key in this header, such as Azure's `api-key`.
            key_header(name: impl Into<String>);
            /// Sets a header on every request. Its value is treated as a secret.
            header(name: impl Into<String>, value: impl Into<String>);
            /// Adds to every request's query, such as Azure's `api-version`.
            query(name: impl Into<String>, value: impl Into<String>);
            /// Follows the rules of a well-known host, such as `mistral`, for one behind a relay.
            host_rules(host: impl Into<String>);
        }

        /// Sends at most this many requests in any 60 seconds. Without it, limits are learned from replies.
        pub fn requests_per_minute(mut self, requests: u64) -> Self {
            self.capacity.requests_per_minute = Some(requests);
            self
        }

        /// Spends at most this many tokens in any 60 seconds, reserving an estimate for each request.
        pub fn tokens_per_minute(mut self, tokens: u64) -> Self {
            self.capacity.tokens_per_minute = Some(tokens);
            self
        }

        /// Spends at most this many input tokens in any 60 seconds. On Anthropic's API, tokens read from
        /// its cache do not count.
        pub fn input_tokens_per_minute(mut self, tokens: u64) -> Self {
            self.capacity.input_tokens_per_minute = Some(tokens);
            self
        }

        /// Spends at most this many output tokens in any 60 seconds, going by recent replies.
        pub fn output_tokens_per_minute(mut self, tokens: u64) -> Self {
            self.capacity.output_tokens_per_minute = Some(tokens);
            self
        }

        /// Whether a queue that is steadily losing callers serves the freshest, and refuses the stalest
        /// early. The default is true. Otherwise it is always first in, first out.
        pub fn shed_overload(mut self, sheds: bool) -> Self {
            self.capacity.sheds_overload = Some(sheds);
            self
        }

        /// Finds how many requests the provider can work on at once, as for a model that you host
        /// yourself, and queues the rest here. `max_in_flight` is still the most.
        pub fn adaptive_concurrency(mut self, adapts: bool) -> Self {
            self.capacity.has_adaptive_concurrency = Some(adapts);
            self
        }

        /// Caps the requests in flight, each to the end of its body. The default is 10,000.
        pub fn max_in_flight(mut self, requests: u32) -> Self {
            self.capacity.max_in_flight = Some(requests);
            self
        }

        /// How long a request may wait for a place in flight. By default it waits while the line moves.
        pub fn pool_timeout(mut self, timeout: Duration) -> Self {
            self.capacity.pool_timeout = Some(timeout);
            self
        }

        /// Sets anything else of the limiter's, such as a quota for a second or a day, or a bucket.
        ///
        /// Giving one setting both here and through its own method fails the build.
        pub fn limiter_settings(mut self, settings: tower_ai_ratelimit::Settings) -> Self {
            self.capacity.limiter = Some(settings);
            self
        }

        /// Changes the transport's settings: connect and write timeouts, a proxy, an extra CA.
        pub fn transport(
            mut self,
            tune: impl Fn(TransportBuilder) -> TransportBuilder + Send + Sync + 'static,
        ) -> Self {
            self.capacity.transport.push(std::sync::Arc::new(tune));
            self
        }

        /// Sends requests through your own HTTP service, such as a mock, in place of the transport.
        pub fn http_service<S, B>(mut self, service: S) -> Self
        where
            S: tower::Service<
                    ::http::Request<http_body_util::Full<bytes::Bytes>>,
                    Response = ::http::Response<B>,
                    Error: Into<$crate::BoxError>,
                    Future: Send,
                >,
            S: Clone + Send + Sync + 'static,
            B: http_body::Body<Error: Into<$crate::BoxError>> + Send + 'static,
        {
            self.endpoint = self.endpoint.transport(service);
            self.capacity.has_own_service = true;
            self
        }
    };
}
pub(super) use account_settings;

impl Account {
    /// An account that speaks `api` at `base_url`, which includes the version. It sends no key yet.
    ///
    /// The name must be unique among a client's accounts.
    pub fn new(name: impl Into<String>, api: Api, base_url: impl Into<String>) -> Self {
        let name = name.into();
        // Each provider brings its model. This one lets the account's own settings be checked.
        let endpoint = Endpoint::builder(name.clone(), api, base_url, "model");
        Self::of(name, endpoint, Capacity::default())
    }

    pub(super) fn of(name: String, endpoint: EndpointBuilder, capacity: Capacity) -> Self {
        Self {
            name,
            endpoint,
            capacity,
        }
    }

    account_settings!();

    /// The address, the key and a new pool of connections.
    pub(super) fn connect(&self, preset: Preset) -> Result<EndpointBuilder, SettingError> {
        let (capacity, endpoint) = (&self.capacity, self.endpoint.clone());
        if capacity.has_own_service {
            return Ok(endpoint);
        }
        let transport = Transport::builder()
            .max_in_flight(capacity.in_flight() as usize)
            .max_idle(preset.idle_connections())
            .pool_timeout(capacity.pool_timeout.unwrap_or(POOL_TIMEOUT));
        Ok(endpoint.transport(tuned(transport, &capacity.transport).build()?))
    }

    pub(super) fn limiter(&self) -> Result<LimiterBuilder, SettingError> {
        let capacity = &self.capacity;
        let in_flight = capacity.in_flight();
        SettingError::check(in_flight > 0, "max_in_flight", "must be at least 1")?;
        let mut limits = Limits::new();
        for (setting, limit, add) in capacity.quotas() {
            SettingError::check(limit != Some(0), setting, "must be at least 1")?;
            if let Some(limit) = limit {
                limits = add(limits, Quota::per_minute(limit));
            }
        }
        let limiter = Limiter::builder(self.name.as_str(), limits)
            .default_in_flight(in_flight.into())
            // The deadline alone bounds a wait for quota.
            .max_wait(Duration::MAX)
            .shed_overload(capacity.sheds_overload.unwrap_or(true))
            .adaptive_concurrency(capacity.has_adaptive_concurrency.unwrap_or(false));
        let limiter = match (capacity.pool_timeout, capacity.max_in_flight) {
            (Some(timeout), _) => limiter.max_in_flight_wait(timeout),
            (None, Some(_)) => limiter.max_in_flight_stall(POOL_TIMEOUT),
            (None, None) => limiter.max_in_flight_stall(STALLED_LINE),
        };
        let Some(settings) = &capacity.limiter else {
            return Ok(limiter);
        };
        capacity.check_none_repeated(settings)?;
        let limiter = limiter.settings(settings);
        limiter.check().map(|()| limiter)
    }
}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Account")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

type AddQuota = fn(Limits, Quota) -> Limits;

impl Capacity {
    fn in_flight(&self) -> u32 {
        let in_table = self.limiter.as_ref().and_then(|it| it.in_flight);
        let in_table = in_table.map(|calls| calls.try_into().unwrap_or(u32::MAX));
        self.max_in_flight.or(in_table).unwrap_or(MAX_IN_FLIGHT)
    }

    /// `table` would replace such a setting, and a limit that the user set must never vanish.
    fn check_none_repeated(&self, table: &Settings) -> Result<(), SettingError> {
        let lists = [
            &table.requests,
            &table.tokens,
            &table.input_tokens,
            &table.output_tokens,
        ];
        let quotas = self.quotas().into_iter().zip(lists);
        let quotas = quotas.map(|((name, own, _), list)| (name, own.is_some() && list.is_some()));
        let adapts = self
            .has_adaptive_concurrency
            .and(table.adaptive_concurrency);
        let others = [
            (
                "shed_overload",
                self.sheds_overload.and(table.shed_overload).is_some(),
            ),
            ("adaptive_concurrency", adapts.is_some()),
            (
                "max_in_flight",
                self.max_in_flight.and(table.in_flight).is_some(),
            ),
            (
                "timeouts.pool",
                self.pool_timeout.and(table.max_in_flight_wait).is_some(),
            ),
        ];
        quotas.chain(others).try_for_each(|(name, is_repeated)| {
            SettingError::check(!is_repeated, name, "is set in `limiter` too")
        })
    }

    fn quotas(&self) -> [(&'static str, Option<u64>, AddQuota); 4] {
        let (requests, tokens) = (self.requests_per_minute, self.tokens_per_minute);
        let (input, output) = (self.input_tokens_per_minute, self.output_tokens_per_minute);
        [
            ("requests_per_minute", requests, Limits::requests),
            ("tokens_per_minute", tokens, Limits::tokens),
            ("input_tokens_per_minute", input, Limits::input_tokens),
            ("output_tokens_per_minute", output, Limits::output_tokens),
        ]
    }

    /// The name of a setting that was given, if any was.
    pub(super) fn any_set(&self) -> Option<&'static str> {
        let quotas = self.quotas().map(|(name, it, _)| (name, it.is_some()));
        let others = [
            ("http_service", self.has_own_service),
            ("transport", !self.transport.is_empty()),
            ("shed_overload", self.sheds_overload.is_some()),
            (
                "adaptive_concurrency",
                self.has_adaptive_concurrency.is_some(),
            ),
            ("max_in_flight", self.max_in_flight.is_some()),
            ("timeouts.pool", self.pool_timeout.is_some()),
            ("limiter", self.limiter.is_some()),
        ];
        (quotas.into_iter().chain(others)).find_map(|(name, is_set)| is_set.then_some(name))
    }
}
