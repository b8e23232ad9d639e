//! What a provider's models share: its address, credentials, connections and quota.

use std::time::Duration;

use ai_http_service::{EndpointBuilder, Transport};
use tower_ai_core::SettingError;
use tower_ai_ratelimit::{Limiter, Limits, Quota};

use super::builder::ClientBuilder;
use super::provider::{Provider, tuned};

const MAX_IN_FLIGHT: u32 = 1000;
const POOL_TIMEOUT: Duration = Duration::from_secs(5);

/// The line for places that nobody capped has stopped when none was freed for this long. A burst of
/// long replies frees none until the first ends, so it is as long as a reply is first waited for.
const STALLED_LINE: Duration = Duration::from_secs(60);

pub(super) struct Account {
    /// It has the address, the key and the transport.
    pub(super) endpoint: EndpointBuilder,
    pub(super) limiter: Limiter,
}

impl Account {
    pub(super) fn new(provider: &Provider, client: &ClientBuilder) -> Result<Self, SettingError> {
        let in_flight = provider.max_in_flight.unwrap_or(MAX_IN_FLIGHT);
        let limiter = limiter(provider, client, in_flight)?;
        let mut endpoint = provider.endpoint.clone();
        if !provider.has_own_service {
            let transport = Transport::builder()
                .max_in_flight(in_flight as usize)
                .max_idle(client.preset.idle_connections())
                .pool_timeout(provider.pool_timeout.unwrap_or(POOL_TIMEOUT));
            endpoint = endpoint.transport(tuned(transport, &provider.transport).build()?);
        }
        Ok(Self { endpoint, limiter })
    }
}

fn limiter(
    provider: &Provider,
    client: &ClientBuilder,
    in_flight: u32,
) -> Result<Limiter, SettingError> {
    SettingError::check(in_flight > 0, "max_in_flight", "must be at least 1")?;
    let mut limits = Limits::new();
    for (setting, limit, add) in [
        (
            "requests_per_minute",
            provider.requests_per_minute,
            Limits::requests as fn(_, _) -> _,
        ),
        (
            "tokens_per_minute",
            provider.tokens_per_minute,
            Limits::tokens,
        ),
        (
            "input_tokens_per_minute",
            provider.input_tokens_per_minute,
            Limits::input_tokens,
        ),
        (
            "output_tokens_per_minute",
            provider.output_tokens_per_minute,
            Limits::output_tokens,
        ),
    ] {
        SettingError::check(limit != Some(0), setting, "must be at least 1")?;
        if let Some(limit) = limit {
            limits = add(limits, Quota::per_minute(limit));
        }
    }
    let limiter = Limiter::builder(provider.name.as_str(), limits)
        .default_in_flight(in_flight.into())
        // The deadline alone bounds a wait for quota.
        .max_wait(Duration::MAX)
        .shed_overload(provider.sheds_overload)
        .adaptive_concurrency(provider.has_adaptive_concurrency);
    let limiter = match (provider.pool_timeout, provider.max_in_flight) {
        (Some(timeout), _) => limiter.max_in_flight_wait(timeout),
        (None, Some(_)) => limiter.max_in_flight_stall(POOL_TIMEOUT),
        (None, None) => limiter.max_in_flight_stall(STALLED_LINE),
    };
    client.share_limiter(&provider.name, limiter).build()
}
