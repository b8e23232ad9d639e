//! All that a request can ask for by name, each with the stack that serves it.

use ai_http_service::{ChatRequest, EmbeddingRequest, RerankRequest, StreamRequest};

use super::deployment::Deployment;
use super::request::Stack;

pub(crate) struct Catalog {
    /// The first is the default.
    pub(crate) models: Vec<(String, Model)>,
    /// Every provider in order, for a client with no models and for a provider asked for by name.
    pub(crate) everyone: Model,
    /// The first is the default. There is at least one.
    pub(crate) spaces: Vec<Space>,
}

/// A chain of providers for chat.
pub(crate) struct Model {
    pub(crate) deployments: Vec<Deployment>,
    pub(crate) chat: Stack<ChatRequest>,
    /// Chat without the static answer, which would leave nothing to defer, and pass no check.
    pub(crate) deferrable_chat: Stack<ChatRequest>,
    pub(crate) stream: Stack<StreamRequest>,
    /// The same providers, each behind its circuit for rerank.
    pub(crate) rerankers: Vec<Deployment>,
    pub(crate) rerank: Stack<RerankRequest>,
}

/// Providers whose embeddings are compatible.
pub(crate) struct Space {
    pub(crate) name: String,
    /// Whether its providers were given a model for embeddings, and do not just use that for chat.
    pub(crate) is_declared: bool,
    pub(crate) deployments: Vec<Deployment>,
    pub(crate) stack: Stack<EmbeddingRequest>,
}

impl Catalog {
    pub(crate) fn model(&self, name: &str) -> Option<&Model> {
        let mut models = self.models.iter();
        models.find_map(|(own, model)| (own == name).then_some(model))
    }

    /// What a request may ask for: models, then providers, then embeddings.
    pub(crate) fn names(&self) -> Vec<String> {
        let models = self.models.iter().map(|(name, _)| &**name);
        let providers = self.everyone.deployments.iter().map(Deployment::provider);
        let spaces = self.spaces.iter().filter(|space| space.is_declared);
        let mut names: Vec<String> = Vec::new();
        for name in models.chain(providers).chain(spaces.flat_map(Space::names)) {
            if !names.iter().any(|known| known == name) {
                names.push(name.to_owned());
            }
        }
        names
    }
}

impl Space {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&*self.name).chain(self.deployments.iter().map(|it| &*it.model))
    }
}
