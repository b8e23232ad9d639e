mod builder;
mod key;
mod sender;
mod service;

use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, Uri};
use serde_json::Value;
use tower_ai_core::Usage;

use crate::fields::Fields;
use crate::inspect::Rules;
use crate::price::priced;
use crate::secrets::Secrets;
use crate::tokens::most_json_tokens;
use crate::{Api, ChatRequest, Price};
pub use builder::EndpointBuilder;
pub(crate) use sender::ReplyBody;
use sender::Sender;

/// One provider as a service, with no resilience of its own. Clones share its connections.
///
/// It is a `Service` for [`ChatRequest`], [`StreamRequest`](crate::StreamRequest) and
/// [`EmbeddingRequest`](crate::EmbeddingRequest). A stream's future resolves at its first content.
/// Every error has a fixed verdict, and one that the provider sent holds a
/// [`ProviderError`](crate::ProviderError).
#[derive(Clone)]
pub struct Endpoint(Arc<Inner>);

struct Inner {
    name: Arc<str>,
    api: Api,
    model: Arc<str>,
    embedding_model: Arc<str>,
    chat: Uri,
    stream: Uri,
    embeddings: Uri,
    headers: HeaderMap,
    params: Fields,
    max_output_tokens: u32,
    cap_field: String,
    rules: Rules,
    secrets: Arc<Secrets>,
    sender: Sender,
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

    /// The price, if one was set.
    pub fn price(&self) -> Option<Price> {
        self.0.rules.price
    }

    /// The output cap that will be sent with `request`.
    ///
    /// It is the request's, or else the one among the endpoint's parameters, or else
    /// `max_output_tokens` if the API needs a cap or the request has a `max_cost`.
    pub fn output_cap(&self, request: &ChatRequest) -> Option<u32> {
        let Inner {
            api,
            params,
            cap_field,
            max_output_tokens,
            ..
        } = &*self.0;
        let native = || {
            let config: Value = params.get("generationConfig")?;
            config["maxOutputTokens"].as_u64()?.try_into().ok()
        };
        let needed = *api == Api::Anthropic || request.options().max_cost.is_some();
        let stated = |fields: &Fields| fields.cap().or_else(|| fields.get(cap_field));
        (stated(&request.fields)
            .or_else(|| stated(params))
            .or_else(native))
        .or(needed.then_some(*max_output_tokens))
    }

    /// The most that `request` should use: its estimated prompt, and the cap for each choice.
    ///
    /// Where no cap is sent, `max_output_tokens` stands in for it. The data of a sound or a file
    /// counts as text, since nothing else in the request bounds it.
    pub fn worst_case(&self, request: &ChatRequest) -> Usage {
        let usage = Usage::new(request.tokens(most_json_tokens), self.most_output(request));
        priced(usage, self.price())
    }

    /// The output tokens of [`worst_case`](Self::worst_case), without reading the prompt.
    #[doc(hidden)]
    pub fn most_output(&self, request: &ChatRequest) -> u64 {
        let cap = self.output_cap(request).unwrap_or(self.0.max_output_tokens);
        let choices: Option<u64> = request.fields.get("n").or_else(|| self.0.params.get("n"));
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
