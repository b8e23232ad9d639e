//! From a file's keys to the builders' settings.

use std::time::Duration;

use ai_http_service::{Api, Price, TransportBuilder};
use tower_ai_breaker::BreakerBuilder;
use tower_ai_core::SettingError;
use tower_ai_retry::{Backoff, RetryPolicyBuilder};

use super::schema::{self, Time};
use crate::{Client, ClientBuilder, Preset, Provider};

trait Optionally: Sized {
    /// Calls `setter` if the file gave a value.
    fn set<T>(self, value: Option<T>, setter: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => setter(self, value),
            None => self,
        }
    }

    fn set_time(self, time: Time, setter: impl FnOnce(Self, Duration) -> Self) -> Self {
        self.set(time.map(|time| *time), setter)
    }
}

impl<B> Optionally for B {}

/// The choice that `given` names, in any letter case, or the first if it names none.
fn choose<T: Copy>(
    setting: &str,
    given: Option<&str>,
    choices: &[(&str, T)],
) -> Result<T, SettingError> {
    let is_given = |name: &str| given.is_none_or(|given| given.trim().eq_ignore_ascii_case(name));
    choices
        .iter()
        .find(|(name, _)| is_given(name))
        .map(|&(_, choice)| choice)
        .ok_or_else(|| {
            let names: Vec<_> = choices
                .iter()
                .map(|(name, _)| format!("{name:?}"))
                .collect();
            SettingError::new(setting, format!("must be one of {}", names.join(", ")))
        })
}

pub(super) fn client(file: schema::File) -> Result<ClientBuilder, SettingError> {
    let presets = [
        ("default", Preset::Default),
        ("production", Preset::Production),
    ];
    let preset = choose("preset", file.preset.as_deref(), &presets)?;
    let mut client = fleet(Client::builder(), &file)?
        .preset(preset)
        .set_time(file.deadline, ClientBuilder::deadline)
        .set(file.static_answer, ClientBuilder::static_answer)
        .set_time(file.serve_stale_for, ClientBuilder::serve_stale_for)
        .set(file.cache_bytes, ClientBuilder::cache_bytes)
        .set(file.second_opinion, ClientBuilder::second_opinion)
        .set(file.max_cost, ClientBuilder::max_cost)
        .set(
            file.retry.map(|keys| retry(keys, preset)),
            ClientBuilder::retry,
        )
        .set(file.rivals, ClientBuilder::rivals)
        .set_time(file.hedge_after, ClientBuilder::hedge_after);
    for keys in file.provider {
        let name = keys.name.clone();
        client = client.provider(provider(keys, preset).map_err(|error| error.within(&name))?);
    }
    Ok(client)
}

#[cfg(feature = "redis")]
fn fleet(client: ClientBuilder, file: &schema::File) -> Result<ClientBuilder, SettingError> {
    use tower_ai_redis::{Fleet, FleetBuilder, WhenDown};

    let policies = [
        ("local_share", WhenDown::LocalShare),
        ("allow", WhenDown::Allow),
        ("reject", WhenDown::Reject),
    ];
    let when_down = choose(
        "redis_when_down",
        file.redis_when_down.as_deref(),
        &policies,
    )?;
    let Some(url) = &file.redis else {
        return Ok(client);
    };
    let fleet = Fleet::builder(url)
        .when_down(when_down)
        .set(file.redis_prefix.clone(), FleetBuilder::prefix);
    Ok(client.fleet(fleet.build().map_err(|error| error.within("redis"))?))
}

#[cfg(not(feature = "redis"))]
fn fleet(client: ClientBuilder, file: &schema::File) -> Result<ClientBuilder, SettingError> {
    let keys = [&file.redis, &file.redis_prefix, &file.redis_when_down];
    let unused = keys.iter().all(|key| key.is_none());
    SettingError::check(unused, "redis", "needs the `redis` feature of tower-ai").map(|()| client)
}

fn provider(keys: schema::Provider, preset: Preset) -> Result<Provider, SettingError> {
    let apis = [
        ("openai", Api::OpenAi),
        ("anthropic", Api::Anthropic),
        ("gemini", Api::Gemini),
        ("responses", Api::Responses),
    ];
    let api = choose("api", keys.api.as_deref(), &apis)?;
    let (breaker, times) = (keys.breaker, keys.timeouts);
    SettingError::check(
        breaker.failures != Some(0),
        "breaker.failures",
        "must be at least 1",
    )?;
    let extra_ca = keys.extra_ca.map(std::fs::read).transpose();
    let extra_ca =
        extra_ca.map_err(|e| SettingError::new("extra_ca", format!("cannot be read: {e}")))?;

    let provider = Provider::new(keys.name, api, keys.base_url, keys.model)
        .set(keys.api_key_env, Provider::key_from_env)
        .set(keys.key_header, Provider::key_header)
        .set(keys.drop_params, Provider::drop_params)
        .set(keys.host_rules, Provider::host_rules)
        .set(keys.max_output_tokens, Provider::max_output_tokens)
        .set(keys.output_cap_field, Provider::output_cap_field)
        .set(keys.requests_per_minute, Provider::requests_per_minute)
        .set(keys.tokens_per_minute, Provider::tokens_per_minute)
        .set(
            keys.input_tokens_per_minute,
            Provider::input_tokens_per_minute,
        )
        .set(
            keys.output_tokens_per_minute,
            Provider::output_tokens_per_minute,
        )
        .set(keys.shed_overload, Provider::shed_overload)
        .set(keys.adaptive_concurrency, Provider::adaptive_concurrency)
        .set(keys.max_in_flight, Provider::max_in_flight)
        .set(keys.weight, Provider::weight)
        .set(
            keys.price
                .map(|price| Price::per_million(price.input, price.output)),
            Provider::price,
        )
        .set(keys.embedding_model, Provider::embedding_model)
        .set(keys.embedding_space, Provider::embedding_space)
        .set(keys.embedding_price, Provider::embedding_price)
        .set(keys.retry.map(|keys| retry(keys, preset)), Provider::retry)
        .set_time(times.pool, Provider::pool_timeout)
        .set_time(times.first_token, Provider::first_token_timeout)
        .set_time(times.idle, Provider::idle_timeout)
        .set_time(times.reply, Provider::reply_timeout)
        .breaker(move |builder| {
            builder
                .set(breaker.failures, BreakerBuilder::consecutive_failures)
                .set_time(breaker.open_for, BreakerBuilder::open_for)
                .set(breaker.probes, BreakerBuilder::probes)
                .set(
                    breaker.successes_to_close,
                    BreakerBuilder::successes_to_close,
                )
        })
        .transport(move |builder| {
            builder
                .set_time(times.connect, TransportBuilder::connect_timeout)
                .set_time(times.write, TransportBuilder::write_timeout)
                .set_time(times.read, TransportBuilder::read_timeout)
                .set(keys.max_idle, TransportBuilder::max_idle)
                .set(keys.proxy.as_ref(), TransportBuilder::proxy)
                .set(extra_ca.as_ref(), TransportBuilder::extra_ca_pem)
        });
    let provider = keys
        .headers
        .into_iter()
        .fold(provider, |p, (name, value)| p.header(name, value));
    let provider = keys
        .query
        .into_iter()
        .fold(provider, |p, (name, value)| p.query(name, value));
    Ok(keys
        .params
        .into_iter()
        .fold(provider, |p, (name, value)| p.param(name, value)))
}

fn retry(keys: schema::Retry, preset: Preset) -> impl Fn(RetryPolicyBuilder) -> RetryPolicyBuilder {
    // Where only one delay is given, the preset's other one gives way to it.
    let (base, max) = preset.delays();
    let base = keys
        .base_delay
        .map_or(keys.max_delay.map_or(base, |max| base.min(*max)), |time| {
            *time
        });
    let max = keys.max_delay.map_or(max.max(base), |time| *time);
    move |builder| {
        builder
            .backoff(Backoff::exponential(base, max))
            .set(keys.max_attempts, RetryPolicyBuilder::max_attempts)
            .set_time(keys.max_wait, RetryPolicyBuilder::max_wait)
    }
}
