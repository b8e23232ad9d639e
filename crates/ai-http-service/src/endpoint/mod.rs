mod answerer;
mod builder;
mod exchange;
mod key;
mod key_file;
mod sender;
mod service;
mod signing;

use std::fmt;
use std::sync::{Arc, Mutex};

use http::{HeaderMap, Uri};
use tower_ai_core::{BoxError, Usage};
use tower_service::Service;

use crate::fields::{CAP_NAMES, Fields};
use crate::inspect::InspectRules;
use crate::quirks::Quirk;
use crate::read::Loose;
use crate::secrets::Secrets;
use crate::tokens::{most_json_tokens, most_tokens};
use crate::{Api, ChatReply, ChatRequest, Counting, Price};
use answerer::Answerer;
pub use builder::EndpointBuilder;
pub(crate) use sender::ReplyBody;
use sender::SendFn;
use signing::Signer;

/// One provider as a service, with no resilience of its own. Clones share its connections.
///
/// It is a `Service` for [`ChatRequest`], [`StreamRequest`](crate::StreamRequest) and
/// [`EmbeddingRequest`](crate::EmbeddingRequest). A stream's future resolves at its first content.
/// Every error has a fixed verdict, and one that the provider sent holds a
/// [`ProviderError`](crate::ProviderError).
#[derive(Clone)]
pub struct Endpoint(Arc<EndpointInner>);

struct EndpointInner {
    name: Arc<str>,
    api: Api,
    model: Arc<str>,
    embedding_model: Arc<str>,
    chat: Uri,
    stream: Uri,
    embeddings: Uri,
    headers: HeaderMap,
    /// It adds a credential that can change. A fixed key is among the headers.
    signer: Option<Signer>,
    is_on_vertex: bool,
    params: Fields,
    drop_params: Vec<String>,
    host: Option<&'static str>,
    /// The host's own, and those learned since.
    quirks: Mutex<Arc<[Quirk]>>,
    base_has_operation: bool,
    max_output_tokens: u32,
    cap_field: String,
    rules: InspectRules,
    secrets: Arc<Secrets>,
    sender: SendFn,
    /// A service that answers chats in place of a server.
    answerer: Option<Answerer>,
}

impl Endpoint {
    /// Starts an endpoint. `base_url` includes the version, as in `https://api.openai.com/v1`.
    pub fn builder(
        name: impl Into<String>,
        api: Api,
        base_url: impl Into<String>,
        model: impl Into<String>,
    ) -> EndpointBuilder {
        EndpointBuilder::new(name.into(), api, base_url.into(), model.into())
    }

    /// Starts an endpoint that `service` answers, such as a model in this process.
    ///
    /// Its price and its `reply` and `first_token` timeouts apply, and settings for HTTP do not. A
    /// stream is the whole reply at once, and embeddings are `Unfit`. The service's errors are
    /// `Transient`, unless they are an [`Error`](crate::Error) with another verdict.
    pub fn from_service<S>(name: impl Into<String>, service: S) -> EndpointBuilder
    where
        S: Service<ChatRequest, Response = ChatReply, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        EndpointBuilder::of_service(name.into(), service)
    }

    /// The name that replies give as their source.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The model for chat.
    pub fn model(&self) -> &str {
        &self.0.model
    }

    /// The model for embeddings.
    pub fn embedding_model(&self) -> &str {
        &self.0.embedding_model
    }

    /// The API that the provider speaks.
    pub fn api(&self) -> Api {
        self.0.api
    }

    /// The well-known host whose [rules](EndpointBuilder::host_rules) it follows, such as `groq`.
    pub fn host(&self) -> Option<&str> {
        self.0.host
    }

    /// How the provider's own token limits count a call.
    #[doc(hidden)]
    pub fn counting(&self) -> Counting {
        match self.api().dialect().counting() {
            // Others who speak OpenAI's API do not count as it does.
            Counting::LargerOfInputAndCap if self.host().is_some_and(|host| host != "openai") => {
                Counting::InputAndOutput
            }
            counting => counting,
        }
    }

    /// The price, if one was set.
    pub fn price(&self) -> Option<Price> {
        self.0.rules.price
    }

    /// The output cap that will be sent with `request`.
    ///
    /// It is the request's, or else the one among the endpoint's parameters, or else
    /// `max_output_tokens` if the API needs a cap or the request has a `max_cost` or a budget.
    pub fn output_cap(&self, request: &ChatRequest) -> Option<u32> {
        self.cap(request, &self.own_fields(request))
    }

    fn own_fields(&self, request: &ChatRequest) -> Fields {
        request.fields.only_for(self.name()).unwrap_or_default()
    }

    fn cap(&self, request: &ChatRequest, own: &Fields) -> Option<u32> {
        let (inner, dialect) = (&*self.0, self.api().dialect());
        let options = request.options();
        let needed = dialect.needs_cap() || options.max_cost.is_some() || options.needs_output_cap;
        if !needed
            && inner
                .drop_params
                .iter()
                .any(|name| CAP_NAMES.contains(&&**name))
        {
            return None;
        }
        let stated = |fields: &Fields| fields.cap().or_else(|| fields.get(&inner.cap_field));
        let native = |fields| stated(fields).or_else(|| dialect.native_cap(fields));
        (native(own).or_else(|| stated(&request.fields)))
            .or_else(|| native(&inner.params))
            .or(needed.then_some(inner.max_output_tokens))
    }

    /// The most that `request` should use: a high guess at its prompt, and the cap for each choice.
    ///
    /// Its cost takes the prompt at the dearest rate, which may be that for writing to the cache.
    /// Where no cap is sent, `max_output_tokens` stands in for it. The data of a sound or a file
    /// counts as text, since nothing else in the request bounds it.
    pub fn worst_case(&self, request: &ChatRequest) -> Usage {
        let input = request.tokens(most_json_tokens, most_tokens);
        let mut usage = Usage::new(input, self.most_output(request));
        usage.cost = self
            .price()
            .map(|price| price.most(input, usage.output_tokens));
        usage
    }

    /// The output tokens of [`worst_case`](Self::worst_case), without reading the prompt.
    #[doc(hidden)]
    pub fn most_output(&self, request: &ChatRequest) -> u64 {
        let own = self.own_fields(request);
        let cap = self.cap(request, &own).unwrap_or(self.0.max_output_tokens);
        let stated = |fields: &Fields| {
            // Lenient servers take `"5"` and `5.0` too.
            let choices = fields.get::<Loose<'_>>("n").and_then(|it| it.number());
            choices.or_else(|| self.api().dialect().native_choices(fields))
        };
        let choices: Option<u64> = [&own, &request.fields, &self.0.params]
            .into_iter()
            .find_map(stated);
        u64::from(cap).saturating_mul(choices.unwrap_or(1).max(1))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("name", &self.name())
            .field("api", &self.api())
            .field("model", &self.model())
            .finish_non_exhaustive()
    }
}
