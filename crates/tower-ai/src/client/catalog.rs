//! All that a request can ask for by name, each with the stack that serves it.

use ai_http_service::{Api, ChatRequest, EmbeddingRequest, StreamRequest};
use tower_ai_core::SettingError;

use super::builder::ClientBuilder;
use super::call::Stack;
use super::deployment::Deployment;
use super::stack::{ChainEntry, Stacks};
use super::usable::concluded;
use super::{Provider, deployments};

pub(super) struct Catalog {
    /// The first is the default.
    pub(super) models: Vec<(String, Model)>,
    /// Every provider in order, for a client with no models and for a provider asked for by name.
    pub(super) everyone: Model,
    /// The first is the default. There is at least one.
    pub(super) spaces: Vec<Space>,
}

/// A chain of providers for chat.
pub(super) struct Model {
    pub(super) entries: Vec<ChainEntry>,
    pub(super) chat: Stack<ChatRequest>,
    /// Chat without the static answer, which would leave nothing to defer, and pass no check.
    pub(super) deferrable_chat: Stack<ChatRequest>,
    pub(super) stream: Stack<StreamRequest>,
}

/// Providers whose embeddings are compatible.
pub(super) struct Space {
    pub(super) name: String,
    /// Whether its providers were given a model for embeddings, and do not just use that for chat.
    pub(super) is_declared: bool,
    pub(super) entries: Vec<ChainEntry>,
    pub(super) stack: Stack<EmbeddingRequest>,
}

impl Catalog {
    /// `entries` and `embedders` have one for each of the client's providers, in order.
    pub(super) fn new(
        client: &ClientBuilder,
        entries: Vec<ChainEntry>,
        embedders: &[ChainEntry],
        stacks: &Stacks,
    ) -> Result<Self, SettingError> {
        let models = client.models.iter().map(|(name, chain)| {
            let entry = |name: &String| entries.iter().find(|it| it.deployment.provider() == name);
            let chain = chain.iter().filter_map(entry).cloned().collect();
            Ok((name.clone(), Model::new(chain, stacks)?))
        });
        Ok(Self {
            models: models.collect::<Result<_, SettingError>>()?,
            everyone: Model::new(entries, stacks)?,
            spaces: Space::group(&client.providers, embedders, stacks)?,
        })
    }

    pub(super) fn model(&self, name: &str) -> Option<&Model> {
        let mut models = self.models.iter();
        models.find_map(|(own, model)| (own == name).then_some(model))
    }

    /// What a request may ask for: models, then providers, then embeddings.
    pub(super) fn names(&self) -> Vec<String> {
        let models = self.models.iter().map(|(name, _)| &**name);
        let providers = deployments(&self.everyone.entries).map(Deployment::provider);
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

impl Model {
    fn new(entries: Vec<ChainEntry>, stacks: &Stacks) -> Result<Self, SettingError> {
        let chat = concluded(stacks.cached::<ChatRequest>(stacks.live(&entries)?));
        let stream = concluded(stacks.cached(stacks.live_stream(&entries)?));
        Ok(Self {
            chat: stacks.monitored(stacks.answered(chat.clone())),
            deferrable_chat: stacks.monitored(chat),
            stream: stacks.monitored(stacks.answered(stream)),
            entries,
        })
    }
}

impl Space {
    /// The providers that are most apt for embeddings, in groups whose vectors are compatible.
    fn group(
        providers: &[Provider],
        embedders: &[ChainEntry],
        stacks: &Stacks,
    ) -> Result<Vec<Self>, SettingError> {
        let all = || providers.iter().zip(embedders);
        let aptness = |(provider, entry): (&Provider, &ChainEntry)| {
            (
                provider.has_embedding_model,
                entry.deployment.endpoint.api() != Api::Anthropic && !provider.only_chats,
            )
        };
        let best = all().map(aptness).max();
        let mut groups: Vec<(&str, Vec<ChainEntry>)> = Vec::new();
        for (provider, entry) in all().filter(|&pair| Some(aptness(pair)) == best) {
            let model = entry.deployment.endpoint.embedding_model();
            let name = provider.embedding_space.as_deref().unwrap_or(model);
            match groups.iter_mut().find(|(space, _)| *space == name) {
                Some((_, entries)) => entries.push(entry.clone()),
                None => groups.push((name, vec![entry.clone()])),
            }
        }
        let spaces = groups.into_iter().map(|(name, entries)| {
            Ok(Self {
                name: name.to_owned(),
                is_declared: best.is_some_and(|(has_embedding_model, _)| has_embedding_model),
                stack: stacks.monitored::<EmbeddingRequest>(concluded(stacks.live(&entries)?)),
                entries,
            })
        });
        spaces.collect()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&*self.name).chain(deployments(&self.entries).map(|it| &*it.model))
    }
}
