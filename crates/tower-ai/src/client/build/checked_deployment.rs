//! A deployment whose settings have been checked, and that has no circuit or quota yet.

use ai_http_service::{Endpoint, EndpointBuilder, Price};
use tower_ai_breaker::BreakerBuilder;
use tower_ai_core::SettingError;
use tower_ai_ratelimit::Limiter;
use tower_ai_retry::RetryPolicy;

use super::kept::KeptState;
use crate::client::call::deployment::Deployment;
use crate::client::settings::builder::ClientBuilder;
use crate::client::settings::preset::tuned;
use crate::client::settings::provider::{Provider, is_valid_cost};

pub(crate) struct CheckedDeployment {
    name: String,
    pub(crate) endpoint: Endpoint,
    breaker: BreakerBuilder,
    retry: Option<RetryPolicy>,
    /// It runs a model of its own, and not the provider's.
    has_own_model: bool,
}

impl CheckedDeployment {
    pub(crate) fn chat(
        provider: &Provider,
        endpoint: EndpointBuilder,
        client: &ClientBuilder,
    ) -> Result<Self, SettingError> {
        let breaker = client.preset.chat_breaker(&provider.name);
        Self::new(provider.name.clone(), provider, endpoint, breaker, client)
    }

    pub(crate) fn embeddings(
        provider: &Provider,
        mut endpoint: EndpointBuilder,
        client: &ClientBuilder,
    ) -> Result<Self, SettingError> {
        if let Some(price) = provider.embedding_price {
            let problem = "must be finite and not negative";
            SettingError::check(is_valid_cost(price), "embedding_price", problem)
                .map_err(|error| error.within(&provider.name))?;
            endpoint = endpoint.price(Price::per_million(price, 0.0));
        } else if provider.has_embedding_model {
            // The price is that of the model for chat.
            endpoint = endpoint.price(None);
        }
        let name = format!("{}/embeddings", provider.name);
        let breaker = client.preset.side_breaker(&name);
        Ok(Self {
            has_own_model: provider.has_embedding_model,
            ..Self::new(name, provider, endpoint, breaker, client)?
        })
    }

    /// A price for tokens alone is a chat model's.
    pub(crate) fn rerank(
        provider: &Provider,
        endpoint: EndpointBuilder,
        price: Option<Price>,
        client: &ClientBuilder,
    ) -> Result<Self, SettingError> {
        let endpoint = endpoint.price(price.filter(|it| it.for_call().is_some()));
        let name = format!("{}/rerank", provider.name);
        let breaker = client.preset.side_breaker(&name);
        Self::new(name, provider, endpoint, breaker, client)
    }

    fn new(
        name: String,
        provider: &Provider,
        endpoint: EndpointBuilder,
        breaker: BreakerBuilder,
        client: &ClientBuilder,
    ) -> Result<Self, SettingError> {
        let within = |part| move |error: SettingError| error.within(part).within(&provider.name);
        let timeouts = provider.waits.cuts(client.has_rivals);
        let endpoint = endpoint.timeouts(timeouts).build()?;
        let breaker = tuned(breaker, &provider.breaker);
        breaker.check().map_err(within("breaker"))?;
        let retry = client.preset.retry().name(&*provider.name);
        let retry = (!provider.retry.is_empty()).then(|| tuned(retry, &provider.retry).build());
        Ok(Self {
            name,
            endpoint,
            breaker,
            retry: retry.transpose().map_err(within("retry"))?,
            has_own_model: false,
        })
    }

    /// Joins it to what `kept` holds under its name. Other work comes with its provider's `chat`.
    pub(crate) fn deploy(
        self,
        provider: &Provider,
        account: &Limiter,
        chat: Option<&Deployment>,
        client: &ClientBuilder,
        kept: &KeptState,
    ) -> Result<Deployment, SettingError> {
        let (model, shown_as) = match self.has_own_model {
            true => (self.endpoint.embedding_model(), &self.name),
            false => (self.endpoint.model(), &provider.name),
        };
        Ok(Deployment {
            model: model.to_owned(),
            monitor: kept.health.provider(shown_as),
            circuit: kept.keep_circuit(&self.name, self.breaker)?,
            chat_circuit: chat.map(|chat| chat.circuit.clone()),
            share: kept.keep_share(account, &self.name),
            endpoint: self.endpoint,
            retry: self.retry,
            seeks_second_opinion: client.seeks_second_opinion,
            waits: provider.waits,
            weight: provider.weight,
            tenants_may_store: provider.tenants_may_store,
        })
    }
}
