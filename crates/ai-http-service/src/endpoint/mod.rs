mod answerer;
mod builder;
mod cap;
mod exchange;
mod key;
mod key_file;
mod sender;
mod service;
pub(crate) mod signer;
mod signing;
mod unpriced;

use std::fmt;
use std::sync::{Arc, Mutex};

use http::{HeaderMap, Uri};

use crate::fields::Fields;
use crate::inspect::InspectRules;
pub use crate::options::CallLimits;
use crate::quirks::Memory;
use crate::secrets::Secrets;
use crate::{Api, Counting, Price};
use answerer::Answerer;
pub use builder::EndpointBuilder;
pub use cap::OutputBounds;
use key_file::KeyFile;
pub(crate) use sender::ReplyBody;
use sender::SendFn;
use signer::Signer;

/// One provider as a service, with no resilience of its own. Clones share its connections.
///
/// It is a `Service` for [`ChatRequest`](crate::ChatRequest), [`StreamRequest`](crate::StreamRequest),
/// [`EmbeddingRequest`](crate::EmbeddingRequest) and [`RerankRequest`](crate::RerankRequest). A stream's future resolves at its first content.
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
    rerank: Uri,
    headers: HeaderMap,
    /// It adds a credential that can change. A fixed key is among the headers.
    signer: Option<Signer>,
    key_file: Option<KeyFile>,
    is_on_vertex: bool,
    params: Fields,
    drop_params: Vec<String>,
    host: Option<&'static str>,
    quirks: Mutex<Memory>,
    base_has_operation: bool,
    max_output_tokens: Option<u32>,
    cap_field: String,
    rules: InspectRules,
    secrets: Arc<Secrets>,
    sender: SendFn,
    /// A service that answers chats in place of a server.
    answerer: Option<Answerer>,
}

impl Endpoint {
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

    /// OpenTelemetry's name for who runs it. A host that we do not know goes by the API it speaks.
    pub fn vendor(&self) -> &str {
        let address = self.0.chat.host().unwrap_or_default().to_ascii_lowercase();
        let is_under = |domain| format!(".{address}").ends_with(domain);
        let is_on_aws = is_under(".amazonaws.com") || is_under(".api.aws");
        match (self.host(), self.api()) {
            _ if self.0.is_on_vertex => "gcp.vertex_ai",
            _ if is_under(".googleapis.com") && address.contains("aiplatform") => "gcp.vertex_ai",
            _ if is_on_aws && address.contains("bedrock") => "aws.bedrock",
            _ if is_under(".x.ai") => "x_ai",
            (_, Api::Anthropic) => "anthropic",
            (Some("google"), _) | (_, Api::Gemini) => "gcp.gemini",
            (Some("azure"), _) => "azure.ai.openai",
            (Some("mistral"), _) => "mistral_ai",
            (host, _) => host.unwrap_or("openai"),
        }
    }

    /// The most inputs that its API takes in one request for embeddings.
    pub fn max_inputs(&self) -> usize {
        self.api().dialect().max_inputs()
    }

    /// How many bytes it may send.
    pub fn size_limits(&self) -> crate::SizeLimits {
        self.0.rules.limits
    }

    /// How the provider's own token limits count a call.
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

    /// A number that changes when its key file does. It reads the file at most once a second.
    pub fn key_version(&self) -> u64 {
        self.0.key_file.as_ref().map_or(0, KeyFile::version)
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
