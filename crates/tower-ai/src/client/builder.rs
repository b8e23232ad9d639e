use std::sync::Arc;
use std::time::Duration;

use ai_http_service::{Api, ChatReply, ChatRequest, EmbeddingRequest, StreamRequest};
use tower_ai_breaker::Breaker;
use tower_ai_core::SettingError;
use tower_ai_fallback::Cache;
use tower_ai_health::Health;
use tower_ai_ratelimit::{Limiter, LimiterBuilder};
use tower_ai_retry::{HedgeDelay, RetryPolicyBuilder};

use super::account::Account;
use super::deployment::Deployment;
use super::provider::{Tune, tuned};
use super::stack::{ChainEntry, Stacks};
use super::usable::or_empty;
use super::{Client, Inner, Preset, Provider, Space, deployments, is_valid_cost};

/// The providers and settings of a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    providers: Vec<Provider>,
    pub(super) preset: Preset,
    deadline: Duration,
    pub(super) has_rivals: bool,
    pub(super) seeks_second_opinion: bool,
    retry: Vec<Tune<RetryPolicyBuilder>>,
    hedge: Option<HedgeDelay>,
    serve_stale_for: Option<Duration>,
    cache_bytes: u64,
    static_answer: Option<String>,
    max_cost: Option<f64>,
    health: Option<Health>,
    #[cfg(feature = "redis")]
    fleet: Option<tower_ai_redis::Fleet>,
}

tower_ai_core::opaque_debug!(ClientBuilder);

impl ClientBuilder {
    pub(super) fn new() -> Self {
        Self {
            providers: Vec::new(),
            preset: Preset::Default,
            deadline: Duration::from_secs(120),
            has_rivals: true,
            seeks_second_opinion: true,
            retry: Vec::new(),
            hedge: None,
            serve_stale_for: None,
            cache_bytes: 64 << 20,
            static_answer: None,
            max_cost: None,
            health: None,
            #[cfg(feature = "redis")]
            fleet: None,
        }
    }

    /// Adds a provider, to be tried after those before it.
    pub fn provider(mut self, provider: Provider) -> Self {
        self.providers.push(provider);
        self
    }

    /// Chooses the defaults.
    pub fn preset(mut self, preset: Preset) -> Self {
        self.preset = preset;
        self
    }

    /// How long a request has, to its reply or its stream's first content. The default is 120 s.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Whether an overdue call is raced against the next provider, as by default, or cut.
    ///
    /// A rival may be billed beside the call that it races. Without rivals a call is cut after 60 s,
    /// a stream with no content after 30 s, and either at half the time left if there is a backup.
    pub fn rivals(mut self, are_sent: bool) -> Self {
        self.has_rivals = are_sent;
        self
    }

    /// Whether the next provider is asked after an unexplained 400 or 422, or an empty reply, as by
    /// default. It may then bill for an answer.
    pub fn second_opinion(mut self, is_sought: bool) -> Self {
        self.seeks_second_opinion = is_sought;
        self
    }

    /// Changes how the whole chain is retried when nobody answers, starting from the preset.
    pub fn retry(
        mut self,
        tune: impl Fn(RetryPolicyBuilder) -> RetryPolicyBuilder + Send + Sync + 'static,
    ) -> Self {
        self.retry.push(Arc::new(tune));
        self
    }

    /// Asks the next provider as well when one has not answered after a `Duration` or a [`HedgeDelay`].
    pub fn hedge_after(mut self, delay: impl Into<HedgeDelay>) -> Self {
        self.hedge = Some(delay.into());
        self
    }

    /// Keeps chat answers this long, to serve when the same request later finds no provider.
    pub fn serve_stale_for(mut self, age: Duration) -> Self {
        self.serve_stale_for = Some(age);
        self
    }

    /// How much memory those answers may take. The default is 64 MiB.
    pub fn cache_bytes(mut self, bytes: u64) -> Self {
        self.cache_bytes = bytes;
        self
    }

    /// The chat answer of last resort. It is never given for the caller's own mistake.
    pub fn static_answer(mut self, text: impl Into<String>) -> Self {
        self.static_answer = Some(text.into());
        self
    }

    /// Removes the static answer, such as one from a shared [`Config`](crate::Config).
    pub fn no_static_answer(mut self) -> Self {
        self.static_answer = None;
        self
    }

    /// The most that one request may cost in dollars, across all its attempts and hedges.
    ///
    /// A provider whose worst case does not fit is skipped. Every provider needs a price.
    pub fn max_cost(mut self, dollars: f64) -> Self {
        self.max_cost = Some(dollars);
        self
    }

    /// Reports to your own [`Health`], such as one with other alert thresholds.
    pub fn health(mut self, health: Health) -> Self {
        self.health = Some(health);
        self
    }

    /// Shares each provider's quotas, pauses and circuits with other replicas, by its name.
    #[cfg(feature = "redis")]
    pub fn fleet(mut self, fleet: tower_ai_redis::Fleet) -> Self {
        self.fleet = Some(fleet);
        self
    }

    /// Reads the keys and builds the client, or names the setting that cannot work.
    pub fn build(self) -> Result<Client, SettingError> {
        self.check()?;
        let health = self.health.clone().unwrap_or_default();
        let (mut entries, mut embedders) = (Vec::new(), Vec::new());
        for provider in &self.providers {
            let (name, weight) = (provider.name.as_str(), provider.weight);
            provider.waits.warn_if_unreachable(name, self.deadline);
            let account = Account::new(provider, &self).map_err(|error| error.within(name))?;
            let deployment = Deployment::chat(provider, &account, &self, &health)?;
            entries.push(ChainEntry { deployment, weight });
            let deployment = Deployment::embeddings(provider, &account, &self, &health)?;
            embedders.push(ChainEntry { deployment, weight });
        }
        let unpriced = deployments(&entries).find(|it| it.endpoint.price().is_none());
        if let (Some(unpriced), Some(_)) = (unpriced, self.max_cost) {
            let error = SettingError::new("price", "is needed to check `max_cost` against");
            return Err(error.within(unpriced.endpoint.name()));
        }

        let stacks = Stacks {
            retry: tuned(self.preset.retry(), &self.retry)
                .build()
                .map_err(|e| e.within("retry"))?,
            has_rivals: self.has_rivals,
            seeks_second_opinion: self.seeks_second_opinion,
            hedge: self.hedge.clone(),
            cache: self
                .serve_stale_for
                .map(|age| Cache::new(self.cache_bytes, age))
                .transpose()?,
            static_answer: self.static_answer.clone().map(ChatReply::from_text),
            overall: health.overall(),
        };
        let chat = or_empty(stacks.cached::<ChatRequest>(stacks.live(&entries)?));
        let stream = or_empty(stacks.cached::<StreamRequest>(stacks.live(&entries)?));
        let spaces = self.spaces(embedders).into_iter().map(|entries| {
            let stack = stacks.monitored::<EmbeddingRequest>(stacks.live(&entries)?);
            Ok(Space { entries, stack })
        });
        Ok(Client(Arc::new(Inner {
            chat: stacks.monitored(stacks.answered(chat.clone())),
            deferrable_chat: stacks.monitored(chat),
            stream: stacks.monitored(stacks.answered(stream)),
            spaces: spaces.collect::<Result<_, SettingError>>()?,
            entries,
            health,
            deadline: self.deadline,
            max_cost: self.max_cost,
        })))
    }

    fn check(&self) -> Result<(), SettingError> {
        let check = SettingError::check;
        check(
            !self.providers.is_empty(),
            "provider",
            "must be given at least once",
        )?;
        check(
            !self.deadline.is_zero(),
            "deadline",
            "must be longer than zero",
        )?;
        let stale = self.serve_stale_for;
        check(
            stale != Some(Duration::ZERO),
            "serve_stale_for",
            "must be longer than zero",
        )?;
        check(self.cache_bytes > 0, "cache_bytes", "must be at least 1")?;
        check(
            self.max_cost.is_none_or(is_valid_cost),
            "max_cost",
            "must be finite and not negative",
        )?;
        let is_reserved = |provider: &Provider| ["cache", "static"].contains(&&*provider.name);
        let problem = "must not be `cache` or `static`, which mark degraded answers";
        check(!self.providers.iter().any(is_reserved), "name", problem)
    }

    /// The providers of embeddings, in groups whose vectors are compatible. There is at least one.
    fn spaces(&self, embedders: Vec<ChainEntry>) -> Vec<Vec<ChainEntry>> {
        let all: Vec<_> = self.providers.iter().zip(embedders).collect();
        let aptness = |(provider, entry): &(&Provider, ChainEntry)| {
            (
                provider.has_embedding_model,
                entry.deployment.endpoint.api() != Api::Anthropic && !provider.only_chats,
            )
        };
        let best = all.iter().map(aptness).max();
        let mut spaces: Vec<(String, Vec<ChainEntry>)> = Vec::new();
        for (provider, entry) in all.into_iter().filter(|pair| Some(aptness(pair)) == best) {
            let name = provider
                .embedding_space
                .as_deref()
                .unwrap_or(entry.deployment.endpoint.embedding_model());
            match spaces.iter_mut().find(|(space, _)| space == name) {
                Some((_, entries)) => entries.push(entry),
                None => spaces.push((name.to_owned(), vec![entry])),
            }
        }
        spaces.into_iter().map(|(_, entries)| entries).collect()
    }

    #[cfg_attr(not(feature = "redis"), allow(unused_variables))]
    pub(super) fn share_breaker(&self, breaker: &Breaker) {
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            fleet.share_breaker(breaker);
        }
    }

    #[cfg_attr(not(feature = "redis"), allow(unused_variables))]
    pub(super) fn share_limiter(&self, name: &str, limiter: LimiterBuilder) -> LimiterBuilder {
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            return limiter.store(fleet.store(name));
        }
        limiter
    }

    #[cfg_attr(not(feature = "redis"), allow(unused_variables))]
    pub(super) fn branch_limiter(&self, name: &str, limiter: &Limiter) -> Limiter {
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            return limiter.branch_with(fleet.store(name));
        }
        limiter.branch()
    }
}
