use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ai_http_service::{
    Api, ChatReply, ChatRequest, Endpoint, EndpointBuilder, Price, Timeouts, TransportBuilder,
};
use serde_json::Value;
use tower_ai_breaker::BreakerBuilder;
use tower_ai_retry::RetryPolicyBuilder;

use super::account::{Account, Capacity};
use super::preset::Tune;
use super::shared_methods::{account_settings, endpoint_settings};
use super::waits::Waits;

/// One provider in a [`Client`](crate::Client): where it is, and how it is guarded.
///
/// To use a provider as a service by itself, build an [`Endpoint`].
#[derive(Clone)]
#[must_use]
pub struct Provider {
    pub(crate) name: String,
    pub(crate) endpoint: EndpointBuilder,
    pub(crate) api: Option<Api>,
    pub(crate) account: Option<String>,
    pub(crate) capacity: Capacity,
    pub(crate) only_chats: bool,
    pub(crate) is_in_maintenance: bool,
    pub(crate) breaker: Vec<Tune<BreakerBuilder>>,
    pub(crate) retry: Vec<Tune<RetryPolicyBuilder>>,
    pub(crate) waits: Waits,
    pub(crate) weight: Option<u32>,
    pub(crate) tenants_may_store: bool,
    pub(crate) has_embedding_model: bool,
    pub(crate) embedding_space: Option<String>,
    pub(crate) embedding_price: Option<f64>,
}

impl Provider {
    /// A provider that speaks `api` at `base_url`, which includes the version. It sends no key yet.
    pub fn new(
        name: impl Into<String>,
        api: Api,
        base_url: impl Into<String>,
        model: impl Into<String>,
    ) -> Self {
        let name = name.into();
        Self::around(Endpoint::builder(name.clone(), api, base_url, model), name)
    }

    /// A provider that `service` answers, such as a model in this process or another SDK.
    ///
    /// Build its replies with [`ChatReply::from_text`]. See [`Endpoint::from_service`] for the rest.
    pub fn from_service<S>(name: impl Into<String>, service: S) -> Self
    where
        S: tower::Service<
                ChatRequest,
                Response = ChatReply,
                Error: Into<crate::BoxError>,
                Future: Send,
            >,
        S: Clone + Send + Sync + 'static,
    {
        let name = name.into();
        let mut provider = Self::around(Endpoint::from_service(name.clone(), service), name);
        (provider.capacity.has_own_service, provider.only_chats) = (true, true);
        provider
    }

    /// A model on the [`Account`] called `account`, which gives it an address, a key and a quota.
    ///
    /// Setting any of those on the provider as well fails the build. Headers and queries add up.
    pub fn on_account(
        name: impl Into<String>,
        account: impl Into<String>,
        model: impl Into<String>,
    ) -> Self {
        Self {
            account: Some(account.into()),
            ..Self::new(name, Api::default(), "", model)
        }
    }

    /// The account of a provider that names none.
    pub(crate) fn own_account(&self) -> Account {
        let endpoint = self.endpoint.clone();
        let endpoint = self.api.into_iter().fold(endpoint, EndpointBuilder::api);
        Account::of(self.name.clone(), endpoint, self.capacity.clone())
    }

    fn around(endpoint: EndpointBuilder, name: String) -> Self {
        Self {
            endpoint,
            name,
            api: None,
            account: None,
            capacity: Capacity::default(),
            only_chats: false,
            is_in_maintenance: false,
            breaker: Vec::new(),
            retry: Vec::new(),
            waits: Waits::default(),
            weight: None,
            tenants_may_store: false,
            has_embedding_model: false,
            embedding_space: None,
            embedding_price: None,
        }
    }

    /// A relay, a local server or any other provider that speaks OpenAI's API. It sends no key yet.
    pub fn openai_compatible(
        name: impl Into<String>,
        base_url: impl Into<String>,
        model: impl Into<String>,
    ) -> Self {
        Self::new(name, Api::OpenAi, base_url, model)
    }

    /// OpenAI, named `openai`, with the key in `OPENAI_API_KEY`.
    pub fn openai(model: impl Into<String>) -> Self {
        Self::openai_compatible("openai", "https://api.openai.com/v1", model)
            .key_from_env("OPENAI_API_KEY")
    }

    /// Anthropic, named `anthropic`, with the key in `ANTHROPIC_API_KEY`.
    pub fn anthropic(model: impl Into<String>) -> Self {
        Self::new(
            "anthropic",
            Api::Anthropic,
            "https://api.anthropic.com/v1",
            model,
        )
        .key_from_env("ANTHROPIC_API_KEY")
    }

    /// Google's Gemini, named `gemini`, with the key in `GEMINI_API_KEY`.
    pub fn gemini(model: impl Into<String>) -> Self {
        Self::new(
            "gemini",
            Api::Gemini,
            "https://generativelanguage.googleapis.com/v1beta",
            model,
        )
        .key_from_env("GEMINI_API_KEY")
    }

    /// Changes the name, which must be unique in a client.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self.endpoint = self.endpoint.name(self.name.clone());
        self
    }

    /// Speaks another API than its account does, at the same address.
    pub fn api(mut self, api: Api) -> Self {
        self.api = Some(api);
        self
    }

    account_settings!();

    endpoint_settings! {
        /// Sets a field, such as `temperature`, for chat requests that do not have it.
        param(name: impl Into<String>, value: impl Into<Value>);
        /// Leaves these fields out of every chat request, with a warning on the reply.
        drop_params(names: impl IntoIterator<Item = impl Into<String>>);
        /// Sets the output cap of a request that has none, where the API, a `max_cost` or a budget calls
        /// for one. Unset, it [follows the money left](Endpoint::output_cap).
        max_output_tokens(tokens: u32);
        /// Names the output cap of an OpenAI-compatible provider, such as `max_completion_tokens`.
        output_cap_field(name: impl Into<String>);
        /// Sets the price, from which replies get their cost and cost caps are checked.
        price(price: Price);
        /// Sets how many bytes the provider may send.
        size_limits(limits: ai_http_service::SizeLimits);
    }

    /// Sets all three timeouts, so that a slow reply or first token is cut and not raced.
    pub fn timeouts(self, timeouts: Timeouts) -> Self {
        self.first_token_timeout(timeouts.first_token)
            .idle_timeout(timeouts.idle)
            .reply_timeout(timeouts.reply)
    }

    /// Cuts a stream that has no content after this long.
    ///
    /// By default it gets a rival, after 60 s or half of a deadline that was set, whichever is longer.
    pub fn first_token_timeout(mut self, timeout: Duration) -> Self {
        self.waits.first_token = Some(timeout);
        self
    }

    /// Ends a stream that sends nothing more for this long. The default is 120 s.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.waits.idle = Some(timeout);
        self
    }

    /// Cuts a call that is not streamed after this long.
    ///
    /// By default it gets a rival, after 60 s or half of a deadline that was set, whichever is longer.
    pub fn reply_timeout(mut self, timeout: Duration) -> Self {
        self.waits.reply = Some(timeout);
        self
    }

    /// Makes neighbouring providers that have weights equals, which share traffic by weight.
    ///
    /// A conversation stays with the one that has its prompt cached. One of weight 0 is asked only when
    /// its equals cannot answer.
    pub fn weight(mut self, weight: u32) -> Self {
        self.weight = Some(weight);
        self
    }

    /// Lets tenants' requests [use stored state](ChatRequest::uses_stored_state) there. They share one
    /// key, so any of them can then read what another stored, if it learns the id.
    pub fn tenants_may_store(mut self, may_store: bool) -> Self {
        self.tenants_may_store = may_store;
        self
    }

    /// Starts it [in maintenance](crate::Client::set_maintenance), or puts it there at a reload.
    pub fn maintenance(mut self, is_out: bool) -> Self {
        self.is_in_maintenance = is_out;
        self
    }

    /// Sets the model for embeddings. Once any provider has one, only those that do are used for them.
    pub fn embedding_model(mut self, model: impl Into<String>) -> Self {
        self.endpoint = self.endpoint.embedding_model(model);
        self.has_embedding_model = true;
        self
    }

    /// Declares the vectors compatible with those of other providers that give the same name here.
    ///
    /// Embeddings fail over only within one space. The default is the embedding model's name.
    pub fn embedding_space(mut self, space: impl Into<String>) -> Self {
        self.embedding_space = Some(space.into());
        self
    }

    /// Sets the dollars for a million tokens of embeddings.
    ///
    /// Without it they have no price, unless the model for chat makes them too.
    pub fn embedding_price(mut self, per_million: f64) -> Self {
        self.embedding_price = Some(per_million);
        self
    }

    /// Changes the settings of this provider's circuits, starting from the preset's.
    pub fn breaker(
        mut self,
        tune: impl Fn(BreakerBuilder) -> BreakerBuilder + Send + Sync + 'static,
    ) -> Self {
        self.breaker.push(Arc::new(tune));
        self
    }

    /// Gives this provider retries of its own, before the next is asked.
    pub fn retry(
        mut self,
        tune: impl Fn(RetryPolicyBuilder) -> RetryPolicyBuilder + Send + Sync + 'static,
    ) -> Self {
        self.retry.push(Arc::new(tune));
        self
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

pub(crate) fn is_valid_cost(dollars: f64) -> bool {
    dollars.is_finite() && dollars >= 0.0
}
