//! The first half of a build or a reload: all that can fail, with no effect on a running client.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use ai_http_service::EndpointBuilder;
use tower_ai_core::{Deadline, SettingError};
use tower_ai_fallback::Cache;
use tower_ai_ratelimit::LimiterBuilder;
use tower_ai_retry::RetryPolicyBuilder;

use super::checked_deployment::CheckedDeployment;
use crate::client::call::stale::AnswerCache;
use crate::client::settings::account::{Account, BELONGS_ON_ACCOUNT};
use crate::client::settings::builder::ClientBuilder;
use crate::client::settings::preset::tuned;
use crate::client::settings::provider::{Provider, is_valid_cost};
use crate::client::settings::tenant::Tenant;

pub(crate) const PRICE_FOR_BUDGET: &str = "is needed to check a `budget` against";

pub(crate) struct CheckedSettings {
    /// Each account's name and quota, those of the providers that are their own included.
    pub(crate) accounts: Vec<(String, LimiterBuilder)>,
    /// In the order of the builder's.
    pub(crate) providers: Vec<CheckedProvider>,
    pub(crate) retry: RetryPolicyBuilder,
    pub(crate) cache: Option<AnswerCache>,
}

pub(crate) struct CheckedProvider {
    /// Its place in `accounts`.
    pub(crate) account: usize,
    pub(crate) chat: CheckedDeployment,
    pub(crate) embeddings: CheckedDeployment,
    pub(crate) rerank: CheckedDeployment,
}

impl CheckedSettings {
    pub(crate) fn new(client: &ClientBuilder) -> Result<Self, SettingError> {
        check_settings(client)?;
        check_names(client)?;
        Tenant::check_all(&client.tenants)?;
        if let Some(default) = &client.default_tenant {
            default
                .check()
                .map_err(|error| error.within("default_tenant"))?;
        }
        if let Some((dollars, per)) = client.budget {
            Tenant::default().budget(dollars, per).check()?;
        }
        let mut tenants = client.tenants.iter().chain(&client.default_tenant);
        let has_budget = client.budget.is_some() || tenants.any(|it| it.budget.is_some());
        let mut accounts = Vec::new();
        let mut open = |account: &Account| {
            let within = |error: SettingError| error.within(&account.name);
            accounts.push((account.name.clone(), account.limiter().map_err(within)?));
            let endpoint = account.connect(client.preset).map_err(within)?;
            Ok::<_, SettingError>((accounts.len() - 1, endpoint))
        };
        let mut shared = HashMap::new();
        for account in &client.accounts {
            let (place, endpoint) = open(account)?;
            // So that a bad key or address is reported under the account's name.
            endpoint.clone().build()?;
            shared.insert(&account.name, (place, endpoint));
        }
        let mut providers = Vec::new();
        for provider in &client.providers {
            let name = &provider.name;
            let within = |error: SettingError| error.within(name);
            let deadline = Deadline::configured_or_default(client.deadline).length();
            provider.waits.warn_if_unreachable(name, deadline);
            let (account, endpoint) = match &provider.account {
                Some(account) => on_account(provider, shared.get(account)).map_err(within)?,
                None => open(&provider.own_account())?,
            };
            let chat = CheckedDeployment::chat(provider, endpoint.clone(), client)?;
            for (is_set, problem) in [
                (
                    client.max_cost.is_some(),
                    "is needed to check `max_cost` against",
                ),
                (has_budget, PRICE_FOR_BUDGET),
            ] {
                let is_checkable = !is_set || chat.endpoint.price().is_some();
                SettingError::check(is_checkable, "price", problem).map_err(within)?;
            }
            providers.push(CheckedProvider {
                account,
                embeddings: CheckedDeployment::embeddings(provider, endpoint.clone(), client)?,
                rerank: CheckedDeployment::rerank(
                    provider,
                    endpoint,
                    chat.endpoint.price(),
                    client,
                )?,
                chat,
            });
        }
        let retry = tuned(client.preset.retry(), &client.retry);
        (retry.clone().build()).map_err(|error| error.within("retry"))?;
        let cache = (client.serve_stale_for).map(|age| Cache::new(client.cache_bytes, age));
        Ok(Self {
            accounts,
            providers,
            retry,
            cache: cache.transpose()?,
        })
    }
}

fn on_account(
    provider: &Provider,
    account: Option<&(usize, EndpointBuilder)>,
) -> Result<(usize, EndpointBuilder), SettingError> {
    let (place, account) =
        account.ok_or_else(|| SettingError::new("account", "is no account's name"))?;
    if let Some(setting) = (provider.endpoint.key_setting()).or(provider.capacity.any_set()) {
        return Err(SettingError::new(setting, BELONGS_ON_ACCOUNT));
    }
    let endpoint = provider.endpoint.clone().on_account(account);
    Ok((
        *place,
        provider
            .api
            .into_iter()
            .fold(endpoint, EndpointBuilder::api),
    ))
}

fn check_settings(client: &ClientBuilder) -> Result<(), SettingError> {
    let check = SettingError::check;
    let (has_providers, stale) = (!client.providers.is_empty(), client.serve_stale_for);
    check(has_providers, "provider", "must be given at least once")?;
    for (setting, time) in [("deadline", client.deadline), ("serve_stale_for", stale)] {
        let is_valid = time != Some(Duration::ZERO);
        check(is_valid, setting, "must be longer than zero")?;
    }
    check(client.cache_bytes > 0, "cache_bytes", "must be at least 1")?;
    let is_valid = client.max_cost.is_none_or(is_valid_cost);
    check(is_valid, "max_cost", "must be finite and not negative")
}

fn check_names(client: &ClientBuilder) -> Result<(), SettingError> {
    if let Some(name) = &client.changed_but_missing {
        return Err(
            SettingError::new("name", "is no provider's or account's to change").within(name),
        );
    }
    let providers: Vec<_> = client.providers.iter().map(|it| &*it.name).collect();
    let is_reserved = |name: &&str| ["cache", "static"].contains(name);
    let problem = "must not be `cache` or `static`, which mark degraded answers";
    SettingError::check(!providers.iter().any(is_reserved), "name", problem)?;
    check_unique(providers.iter().copied(), "is used twice")?;
    let others: Vec<_> = providers
        .iter()
        .flat_map(|it| [format!("{it}/embeddings"), format!("{it}/rerank")])
        .collect();
    let circuits = providers
        .iter()
        .copied()
        .chain(others.iter().map(String::as_str));
    check_unique(
        circuits,
        "is that of another provider's embeddings or rerank",
    )?;

    let accounts = || client.accounts.iter().map(|it| &*it.name);
    check_unique(accounts(), "is used for two accounts")?;
    // The name is that of a quota, here and in Redis.
    let elsewhere = (client.providers.iter()).filter(|it| it.account.as_ref() != Some(&it.name));
    let names = accounts().chain(elsewhere.map(|it| &*it.name));
    check_unique(names, "is that of an account that the provider is not on")?;

    let models = client.models.iter().map(|(name, _)| &**name);
    check_unique(models, "is used for two models")?;
    for (name, chain) in &client.models {
        let is_named = !name.trim().is_empty();
        SettingError::check(is_named, "model.name", "must not be empty")?;
        let unknown = chain.iter().find(|it| !providers.contains(&it.as_str()));
        let problem = match (unknown, repeated(chain.iter().map(String::as_str))) {
            (Some(unknown), _) => format!("lists {unknown:?}, which is no provider's name"),
            (_, Some(twice)) => format!("lists {twice:?} twice"),
            _ if chain.is_empty() => "must list at least one".to_owned(),
            _ => continue,
        };
        return Err(SettingError::new("providers", problem).within(name));
    }
    Ok(())
}

fn check_unique<'a>(
    names: impl Iterator<Item = &'a str>,
    problem: &str,
) -> Result<(), SettingError> {
    match repeated(names) {
        Some(name) => Err(SettingError::new("name", problem).within(name)),
        None => Ok(()),
    }
}

fn repeated<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut seen = HashSet::new();
    names.find(|name| !seen.insert(*name))
}
