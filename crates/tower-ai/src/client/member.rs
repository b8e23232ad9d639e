//! One provider's state, and its part of the stack: breaker → limiter → health → timeouts → endpoint.

use std::time::Duration;

use ai_http_service::{Ai, Api, Endpoint, Price, Transport};
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceBuilder};
use tower_ai_breaker::{Breaker, BreakerBuilder, BreakerLayer};
use tower_ai_core::{Classify, Error, SettingError};
use tower_ai_health::{Health, HealthLayer, Monitor};
use tower_ai_ratelimit::{Limiter, Limits, Quota, RateLimitLayer};
use tower_ai_retry::{RetryLayer, RetryPolicy, TimeoutLayer};

use super::builder::ClientBuilder;
use super::call::{Call, Operation, Stack};
use super::is_valid_cost;
use super::provider::{Provider, tuned};
use super::reserve::Reserve;
use super::spending::WithinMeans;

const MAX_IN_FLIGHT: u32 = 1000;
const POOL_TIMEOUT: Duration = Duration::from_secs(5);

/// The line for places that nobody capped has stopped when none was freed for this long. A burst of
/// long replies frees none until the first ends, so it is as long as a reply is first waited for.
const STALLED_LINE: Duration = Duration::from_secs(60);

/// One provider's side of one kind of work. Chat and embeddings share only the limiter and retry.
#[derive(Clone)]
pub(super) struct Member {
    pub(super) endpoint: Endpoint,
    pub(super) breaker: Breaker,
    pub(super) limiter: Limiter,
    pub(super) weight: Option<u32>,
    model: String,
    retry: Option<RetryPolicy>,
    reserve: Reserve,
    monitor: Monitor,
}

impl Member {
    /// A provider's members for chat and for embeddings.
    pub(super) fn pair(
        provider: &Provider,
        client: &ClientBuilder,
        health: &Health,
    ) -> Result<(Self, Self), SettingError> {
        let (name, preset) = (provider.name.as_str(), client.preset);
        let within = |part: &'static str| move |e: SettingError| e.within(part).within(name);
        let in_flight = provider.max_in_flight.unwrap_or(MAX_IN_FLIGHT);
        let limiter = limiter(provider, client, in_flight).map_err(|error| error.within(name))?;

        let mut endpoint = provider.endpoint.clone();
        if !provider.has_own_service {
            let transport = Transport::builder()
                .max_in_flight(in_flight as usize)
                .max_idle(preset.idle_connections());
            let transport = tuned(
                transport.pool_timeout(provider.pool_timeout.unwrap_or(POOL_TIMEOUT)),
                &provider.transport,
            );
            endpoint = endpoint.transport(transport.build().map_err(|error| error.within(name))?);
        }
        let breaker = |builder: BreakerBuilder| {
            let breaker = tuned(builder, &provider.breaker)
                .build()
                .map_err(within("breaker"))?;
            client.share_breaker(&breaker);
            Ok::<_, SettingError>(breaker)
        };
        let retry =
            (!provider.retry.is_empty()).then(|| tuned(preset.retry(), &provider.retry).build());

        let chat_endpoint = endpoint.clone().build()?;
        let chat = Self {
            model: chat_endpoint.model().to_owned(),
            endpoint: chat_endpoint,
            breaker: breaker(preset.chat_breaker(name))?,
            limiter,
            weight: provider.weight,
            retry: retry.transpose().map_err(within("retry"))?,
            reserve: Reserve::new(provider.tokens_per_minute),
            monitor: health.provider(name),
        };
        chat.monitor.watch_breaker(&chat.breaker);
        chat.monitor.watch_limiter(&chat.limiter);

        if let Some(price) = provider.embedding_price {
            let problem = "must be finite and not negative";
            SettingError::check(is_valid_cost(price), "embedding_price", problem)
                .map_err(|error| error.within(name))?;
            endpoint = endpoint.price(Price::per_million(price, 0.0));
        }
        let circuit = format!("{name}/embeddings");
        let mut embeddings = Self {
            model: chat.endpoint.embedding_model().to_owned(),
            endpoint: endpoint.build()?,
            breaker: breaker(preset.embeddings_breaker(&circuit))?,
            reserve: Reserve::new(provider.tokens_per_minute),
            ..chat.clone()
        };
        if provider.has_embedding_model {
            embeddings.monitor = health.provider(&circuit);
            embeddings.monitor.watch_breaker(&embeddings.breaker);
        }
        Ok((chat, embeddings))
    }

    pub(super) fn stack<R: Operation>(&self) -> Stack<R>
    where
        Endpoint: Service<R, Response = R::Reply, Error = Error, Future: Send>,
        Ai: Classify<Call<R>, R::Reply> + Classify<(), R::Reply>,
    {
        let (reserve, endpoint) = (self.reserve.clone(), self.endpoint.clone());
        let cost = move |call: &Call<R>| reserve.cost(&call.request, &endpoint);
        let reserve = self.reserve.clone();
        let system = match self.endpoint.api() {
            Api::Anthropic => "anthropic",
            Api::Gemini => "gcp.gemini",
            _ => "openai",
        };
        let inner = ServiceBuilder::new()
            .layer(BreakerLayer::new(self.breaker.clone()).classifier(Ai))
            .layer(
                RateLimitLayer::new(self.limiter.clone())
                    .classifier(Ai)
                    .cost(cost),
            )
            .layer(
                HealthLayer::new(self.monitor.clone())
                    .classifier(Ai)
                    .gen_ai(R::NAME, system, &self.model),
            )
            // The endpoint has its own timeouts. This one lets the breaker see a missed deadline.
            .layer(TimeoutLayer::at_deadline())
            .map_request(|call: Call<R>| call.request)
            .map_response(move |reply: R::Reply| {
                reserve.observe(&reply);
                reply
            })
            .service(self.endpoint.clone());
        let stack = BoxCloneSyncService::new(WithinMeans {
            inner,
            endpoint: self.endpoint.clone(),
        });
        match self.retry.clone() {
            Some(policy) => BoxCloneSyncService::new(
                RetryLayer::new().policy(policy).classifier(Ai).layer(stack),
            ),
            None => stack,
        }
    }
}

fn limiter(
    provider: &Provider,
    client: &ClientBuilder,
    in_flight: u32,
) -> Result<Limiter, SettingError> {
    for (setting, limit) in [
        ("requests_per_minute", provider.requests_per_minute),
        ("tokens_per_minute", provider.tokens_per_minute),
        ("max_in_flight", Some(in_flight.into())),
    ] {
        SettingError::check(limit != Some(0), setting, "must be at least 1")?;
    }
    let mut limits = Limits::new().in_flight(in_flight.into());
    if let Some(requests) = provider.requests_per_minute {
        limits = limits.requests(Quota::per_minute(requests));
    }
    if let Some(tokens) = provider.tokens_per_minute {
        limits = limits.tokens(Quota::per_minute(tokens));
    }
    // The deadline alone bounds a wait for quota.
    let limiter = Limiter::builder(provider.name.as_str(), limits).max_wait(Duration::MAX);
    let limiter = match (provider.pool_timeout, provider.max_in_flight) {
        (Some(timeout), _) => limiter.max_in_flight_wait(timeout),
        (None, Some(_)) => limiter.max_in_flight_stall(POOL_TIMEOUT),
        (None, None) => limiter.max_in_flight_stall(STALLED_LINE),
    };
    client.share_limiter(&provider.name, limiter).build()
}
