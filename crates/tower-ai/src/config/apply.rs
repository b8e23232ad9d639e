//! From a file's keys to the builders' settings.

use ai_http_service::{Api, TransportBuilder};
use tower_ai_core::{SettingError, Verdict};
use tower_ai_retry::RetryPolicyBuilder;

use super::keys::{Optionally, choose};
use super::{money, schema};
use crate::client::SpendHome;
use crate::client::settings::account::BELONGS_ON_ACCOUNT;
use crate::{Account, Client, ClientBuilder, Preset, Provider};

impl<B> Optionally for B {}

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
        .set(file.retry.map(retry), ClientBuilder::retry)
        .set(file.rivals, ClientBuilder::rivals)
        .set_time(file.hedge_after, ClientBuilder::hedge_after);
    client.spend_home = match (file.spend_file, file.spend_in_memory) {
        (Some(_), true) => {
            return Err(SettingError::new(
                "spend_file",
                "cannot be beside `spend_in_memory`",
            ));
        }
        (Some(path), false) => SpendHome::File(path),
        (None, true) => SpendHome::Memory,
        (None, false) => file
            .spend_beside_config
            .map_or(SpendHome::Unset, SpendHome::BesideConfig),
    };
    client.max_p95 = file.health.max_p95.map(|time| *time);
    let is_zero = client.max_p95.is_some_and(|it| it.is_zero());
    SettingError::check(!is_zero, "health.max_p95", "must be over zero")?;
    if let Some(names) = file.static_answer_for {
        let covered = verdicts(&names)?;
        client = client.static_answer_if(move |_, error| covered.contains(&error.verdict()));
    }
    for keys in file.account {
        let name = keys.name.clone();
        client = client.account(account(keys).map_err(|error| error.within(&name))?);
    }
    for keys in file.model {
        client = client.model(keys.name, keys.providers);
    }
    for keys in file.tenant {
        let name = keys.name.clone();
        client = client
            .tenant(money::tenant(keys).map_err(|error| error.within(&name).within("tenant"))?);
    }
    if let Some(keys) = file.default_tenant {
        let limits = SettingError::check(keys.name.is_empty(), "name", "must be left out");
        let limits = limits.and_then(|()| money::tenant(keys));
        client = client.default_tenant(limits.map_err(|error| error.within("default_tenant"))?);
    }
    if let Some(keys) = file.budget {
        let (dollars, per) = money::budget(keys)?;
        client = client.budget(dollars, per);
    }
    for keys in file.provider {
        let name = keys.name.clone();
        client = client.provider(provider(keys).map_err(|error| error.within(&name))?);
    }
    Ok(client)
}

fn verdicts(names: &[String]) -> Result<Vec<Verdict>, SettingError> {
    use Verdict::{Rejected, Throttled, Transient, Unfit, Unusable};

    let choices = [Transient, Throttled, Rejected, Unusable, Unfit].map(|it| (it.as_str(), it));
    let verdict = |name: &String| choose("static_answer_for", Some(name), &choices);
    names.iter().map(verdict).collect()
}

#[cfg(feature = "redis")]
fn fleet(mut client: ClientBuilder, file: &schema::File) -> Result<ClientBuilder, SettingError> {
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
    let join = move || fleet.clone().build().map_err(|error| error.within("redis"));
    client.fleet.join = Some(std::sync::Arc::new(join));
    client.fleet.keys = vec![
        Some(url.clone()),
        file.redis_prefix.clone(),
        Some(format!("{when_down:?}")),
    ];
    Ok(client)
}

#[cfg(not(feature = "redis"))]
fn fleet(client: ClientBuilder, file: &schema::File) -> Result<ClientBuilder, SettingError> {
    let keys = [&file.redis, &file.redis_prefix, &file.redis_when_down];
    let unused = keys.iter().all(|key| key.is_none());
    SettingError::check(unused, "redis", "needs the `redis` feature of tower-ai").map(|()| client)
}

fn api(name: Option<&str>) -> Result<Api, SettingError> {
    let apis = [
        ("openai", Api::OpenAi),
        ("anthropic", Api::Anthropic),
        ("gemini", Api::Gemini),
        ("responses", Api::Responses),
    ];
    choose("api", name, &apis)
}

/// Applies the keys that an account and a provider have in common, to either.
macro_rules! apply_account_keys {
    ($keys:ident, $target:expr => $type:ident) => {{
        let has_one_key = $keys.api_key_env.is_none() || $keys.api_key_file.is_none();
        SettingError::check(
            has_one_key,
            "api_key_file",
            "cannot be beside `api_key_env`",
        )?;
        let target = $target
            .set($keys.api_key_file, $type::key_from_file)
            .set($keys.api_key_env, $type::key_from_env)
            .set($keys.key_header, $type::key_header)
            .set($keys.host_rules, $type::host_rules)
            .set($keys.requests_per_minute, $type::requests_per_minute)
            .set($keys.tokens_per_minute, $type::tokens_per_minute)
            .set(
                $keys.input_tokens_per_minute,
                $type::input_tokens_per_minute,
            )
            .set(
                $keys.output_tokens_per_minute,
                $type::output_tokens_per_minute,
            )
            .set($keys.shed_overload, $type::shed_overload)
            .set($keys.adaptive_concurrency, $type::adaptive_concurrency)
            .set($keys.max_in_flight, $type::max_in_flight)
            .set($keys.limiter, $type::limiter_settings)
            .set_time($keys.timeouts.pool, $type::pool_timeout);
        let headers = $keys.headers.into_iter();
        let target = headers.fold(target, |it, (name, value)| it.header(name, value));
        let query = $keys.query.into_iter();
        query.fold(target, |it, (name, value)| it.query(name, value))
    }};
}

/// The transport's keys of an account or a provider, as a change to its builder.
macro_rules! transport {
    ($keys:ident) => {{
        let (times, max_idle, proxy) = ($keys.timeouts, $keys.max_idle, $keys.proxy);
        let unreadable = |error| SettingError::new("extra_ca", format!("cannot be read: {error}"));
        let extra_ca = $keys.extra_ca.map(std::fs::read).transpose();
        let extra_ca = extra_ca.map_err(unreadable)?;
        move |builder: TransportBuilder| {
            builder
                .set_time(times.connect, TransportBuilder::connect_timeout)
                .set_time(times.write, TransportBuilder::write_timeout)
                .set_time(times.read, TransportBuilder::read_timeout)
                .set(max_idle, TransportBuilder::max_idle)
                .set(proxy.as_ref(), TransportBuilder::proxy)
                .set(extra_ca.as_ref(), TransportBuilder::extra_ca_pem)
        }
    }};
}

fn account(keys: schema::AccountTable) -> Result<Account, SettingError> {
    let account = Account::new(keys.name, api(keys.api.as_deref())?, keys.base_url);
    Ok(apply_account_keys!(keys, account.transport(transport!(keys)) => Account))
}

/// The builder checks the rest of an account's keys, but sees these as one opaque change.
fn check_none_for_transport(keys: &schema::ProviderTable) -> Result<(), SettingError> {
    let given = [
        ("base_url", keys.base_url.is_some()),
        ("max_idle", keys.max_idle.is_some()),
        ("proxy", keys.proxy.is_some()),
        ("extra_ca", keys.extra_ca.is_some()),
        ("timeouts.connect", keys.timeouts.connect.is_some()),
        ("timeouts.write", keys.timeouts.write.is_some()),
        ("timeouts.read", keys.timeouts.read.is_some()),
    ];
    let check =
        |(key, is_given): (_, bool)| SettingError::check(!is_given, key, BELONGS_ON_ACCOUNT);
    given.into_iter().try_for_each(check)
}

fn provider(keys: schema::ProviderTable) -> Result<Provider, SettingError> {
    let api = api(keys.api.as_deref())?;
    let (breaker, times) = (keys.breaker.clone(), keys.timeouts);
    SettingError::check(
        breaker.consecutive_failures != Some(0),
        "breaker.failures",
        "must be at least 1",
    )?;
    let provider = match (&keys.account, &keys.base_url) {
        (Some(account), _) => {
            check_none_for_transport(&keys)?;
            let provider = Provider::on_account(keys.name, account, keys.model);
            provider.set(keys.api.map(|_| api), Provider::api)
        }
        (None, Some(url)) => {
            Provider::new(keys.name, api, url, keys.model).transport(transport!(keys))
        }
        (None, None) => {
            return Err(SettingError::new(
                "base_url",
                "must be given, or else `account`",
            ));
        }
    };
    let provider = apply_account_keys!(keys, provider => Provider)
        .set(keys.drop_params, Provider::drop_params)
        .set(keys.max_output_tokens, Provider::max_output_tokens)
        .set(keys.output_cap_field, Provider::output_cap_field)
        .set(keys.weight, Provider::weight)
        .set(keys.maintenance, Provider::maintenance)
        .set(keys.tenants_may_store, Provider::tenants_may_store)
        .set(keys.price.map(money::price), Provider::price)
        .set(keys.embedding_model, Provider::embedding_model)
        .set(keys.embedding_space, Provider::embedding_space)
        .set(keys.embedding_price, Provider::embedding_price)
        .set(keys.retry.map(retry), Provider::retry)
        .set_time(times.first_token, Provider::first_token_timeout)
        .set_time(times.idle, Provider::idle_timeout)
        .set_time(times.reply, Provider::reply_timeout)
        .breaker(move |builder| builder.settings(&breaker));
    Ok(keys
        .params
        .into_iter()
        .fold(provider, |p, (name, value)| p.param(name, value)))
}

fn retry(keys: tower_ai_retry::Settings) -> impl Fn(RetryPolicyBuilder) -> RetryPolicyBuilder {
    move |builder| builder.settings(&keys)
}
