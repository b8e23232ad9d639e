//! One model on an account, and its part of the stack:
//! validation → cost cap → breaker → limiter → health → latency → endpoint.

use ai_http_service::{Ai, Api, Endpoint, EndpointBuilder, Price};
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceBuilder};
use tower_ai_breaker::{Breaker, BreakerBuilder, BreakerLayer};
use tower_ai_core::latency::{Latency, LatencyLayer};
use tower_ai_core::{Classify, Error, SettingError};
use tower_ai_fallback::{Rivals, ValidateLayer};
use tower_ai_health::{Health, HealthLayer, Monitor};
use tower_ai_ratelimit::{Limiter, RateLimitLayer};
use tower_ai_retry::{RetryLayer, RetryPolicy, TimeoutLayer};

use super::account::Account;
use super::builder::ClientBuilder;
use super::call::{Call, Operation, Stack};
use super::is_valid_cost;
use super::provider::{Provider, tuned};
use super::reserve::Reserve;
use super::spending::{CountLosses, WithinMeans};
use super::waits::Waits;

/// A chat model or an embedding model at one provider, with its circuit and all that is learned of it.
#[derive(Clone)]
pub(super) struct Deployment {
    pub(super) endpoint: Endpoint,
    pub(super) breaker: Breaker,
    pub(super) limiter: Limiter,
    model: String,
    retry: Option<RetryPolicy>,
    reserve: Reserve,
    pub(super) monitor: Monitor,
    seeks_second_opinion: bool,
    waits: Waits,
    to_reply: Latency,
    to_first_content: Latency,
}

impl Deployment {
    pub(super) fn chat(
        provider: &Provider,
        account: &Account,
        client: &ClientBuilder,
        health: &Health,
    ) -> Result<Self, SettingError> {
        let name = provider.name.as_str();
        let (breaker, monitor) = (client.preset.chat_breaker(name), health.provider(name));
        let endpoint = account.endpoint.clone();
        let chat = Self::new(provider, account, client, endpoint, breaker, monitor)?;
        chat.monitor.watch_breaker(&chat.breaker);
        chat.monitor.watch_limiter(&chat.limiter);
        Ok(chat)
    }

    pub(super) fn embeddings(
        provider: &Provider,
        account: &Account,
        client: &ClientBuilder,
        health: &Health,
    ) -> Result<Self, SettingError> {
        let (name, mut endpoint) = (provider.name.as_str(), account.endpoint.clone());
        if let Some(price) = provider.embedding_price {
            let problem = "must be finite and not negative";
            SettingError::check(is_valid_cost(price), "embedding_price", problem)
                .map_err(|error| error.within(name))?;
            endpoint = endpoint.price(Price::per_million(price, 0.0));
        }
        let circuit = format!("{name}/embeddings");
        let breaker = client.preset.embeddings_breaker(&circuit);
        let has_own_model = provider.has_embedding_model;
        let monitor = health.provider(if has_own_model { &circuit } else { name });
        let mut embeddings = Self::new(provider, account, client, endpoint, breaker, monitor)?;
        embeddings.model = embeddings.endpoint.embedding_model().to_owned();
        // Providers limit each model apart, so what a reply says is true of its own model alone.
        embeddings.limiter = client.branch_limiter(&circuit, &account.limiter);
        if has_own_model {
            embeddings.monitor.watch_limiter(&embeddings.limiter);
            embeddings.monitor.watch_breaker(&embeddings.breaker);
        }
        Ok(embeddings)
    }

    fn new(
        provider: &Provider,
        account: &Account,
        client: &ClientBuilder,
        endpoint: EndpointBuilder,
        breaker: BreakerBuilder,
        monitor: Monitor,
    ) -> Result<Self, SettingError> {
        let within = |part| move |error: SettingError| error.within(part).within(&provider.name);
        let endpoint = endpoint
            .timeouts(provider.waits.cuts(client.has_rivals))
            .build()?;
        let (to_reply, to_first_content) = (Latency::new(), Latency::new());
        let breaker = breaker
            .open_on_silence(to_reply.clone())
            .open_on_silence(to_first_content.clone());
        let breaker = tuned(breaker, &provider.breaker)
            .build()
            .map_err(within("breaker"))?;
        client.share_breaker(&breaker);
        let retry = (!provider.retry.is_empty())
            .then(|| tuned(client.preset.retry(), &provider.retry).build());
        Ok(Self {
            model: endpoint.model().to_owned(),
            endpoint,
            breaker,
            limiter: account.limiter.clone(),
            retry: retry.transpose().map_err(within("retry"))?,
            reserve: Reserve::new(account.limiter.clone()),
            monitor,
            seeks_second_opinion: client.seeks_second_opinion,
            waits: provider.waits,
            to_reply,
            to_first_content,
        })
    }

    fn latency<R: Operation>(&self) -> Latency {
        match R::IS_STREAM {
            true => self.to_first_content.clone(),
            false => self.to_reply.clone(),
        }
    }

    pub(super) fn rivals<R: Operation>(&self) -> Rivals {
        self.waits.rivals(R::IS_STREAM, self.latency::<R>())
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
            .layer_fn(|inner| CountLosses {
                inner,
                endpoint: self.endpoint.clone(),
            })
            .layer(LatencyLayer::new(self.latency::<R>()).classifier(Ai))
            // The endpoint has its own timeouts. This one lets the breaker see a missed deadline.
            .layer(TimeoutLayer::at_deadline())
            .map_request(|call: Call<R>| call.request)
            .map_response(move |reply: R::Reply| {
                reserve.observe(&reply);
                reply
            })
            .service(self.endpoint.clone());
        let asks_others = self.seeks_second_opinion;
        let vet = ValidateLayer::new(move |call: &Call<R>, reply: R::Reply| {
            call.demands.vet(reply, asks_others)
        });
        let stack = BoxCloneSyncService::new(vet.classifier(Ai).layer(WithinMeans {
            inner,
            endpoint: self.endpoint.clone(),
        }));
        match self.retry.clone() {
            Some(policy) => BoxCloneSyncService::new(
                RetryLayer::new().policy(policy).classifier(Ai).layer(stack),
            ),
            None => stack,
        }
    }
}
