//! What providers can share: an address, credentials, connections and a quota.

use std::fmt;
use std::time::Duration;

use ai_http_service::{Api, Endpoint, EndpointBuilder, Transport, TransportBuilder};
use tower_ai_core::SettingError;
use tower_ai_ratelimit::{Limiter, LimiterBuilder, Limits, Quota, Settings};

use super::preset::{Tune, tuned};
use super::shared_methods::{account_settings, endpoint_settings};
use crate::client::Preset;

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
    pub(crate) name: String,
    endpoint: EndpointBuilder,
    capacity: Capacity,
}

/// An account's connections and quota. A provider that names no account has its own.
#[derive(Clone, Default)]
pub(crate) struct Capacity {
    pub(crate) has_own_service: bool,
    pub(crate) transport: Vec<Tune<TransportBuilder>>,
    pub(crate) requests_per_minute: Option<u64>,
    pub(crate) tokens_per_minute: Option<u64>,
    pub(crate) input_tokens_per_minute: Option<u64>,
    pub(crate) output_tokens_per_minute: Option<u64>,
    pub(crate) sheds_overload: Option<bool>,
    pub(crate) has_adaptive_concurrency: Option<bool>,
    pub(crate) max_in_flight: Option<u32>,
    pub(crate) pool_timeout: Option<Duration>,
    pub(crate) limiter: Option<Settings>,
}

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

    pub(crate) fn of(name: String, endpoint: EndpointBuilder, capacity: Capacity) -> Self {
        Self {
            name,
            endpoint,
            capacity,
        }
    }

    account_settings!();

    /// The address, the key and a new pool of connections.
    pub(crate) fn connect(&self, preset: Preset) -> Result<EndpointBuilder, SettingError> {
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

    pub(crate) fn limiter(&self) -> Result<LimiterBuilder, SettingError> {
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
    pub(crate) fn any_set(&self) -> Option<&'static str> {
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

pub(crate) const BELONGS_ON_ACCOUNT: &str = "must be set on the account that the provider names";
