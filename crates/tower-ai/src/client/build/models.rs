//! Makes the stack of each model and of each space of embeddings.

use ai_http_service::{Api, ChatRequest};
use tower_ai_core::SettingError;

use crate::client::Provider;
use crate::client::call::catalog::{Catalog, Model, Space};
use crate::client::call::conclusion::concluded;
use crate::client::call::deployment::{Deployment, named};
use crate::client::call::model_stack::Stacks;
use crate::client::call::parts::in_parts;
use crate::client::settings::builder::ClientBuilder;

impl Catalog {
    /// `deployments`, `embedders` and `rerankers` have one for each of the client's providers, in order.
    pub(crate) fn new(
        client: &ClientBuilder,
        deployments: Vec<Deployment>,
        embedders: &[Deployment],
        rerankers: Vec<Deployment>,
        stacks: &Stacks,
    ) -> Result<Self, SettingError> {
        let models = client.models.iter().map(|(name, chain)| {
            let among = |all| {
                chain
                    .iter()
                    .filter_map(|name| named(all, name))
                    .cloned()
                    .collect()
            };
            Ok((
                name.clone(),
                Model::new(among(&deployments), among(&rerankers), stacks)?,
            ))
        });
        Ok(Self {
            models: models.collect::<Result<_, SettingError>>()?,
            everyone: Model::new(deployments, rerankers, stacks)?,
            spaces: Space::group(&client.providers, embedders, stacks)?,
        })
    }
}

impl Model {
    fn new(
        deployments: Vec<Deployment>,
        rerankers: Vec<Deployment>,
        stacks: &Stacks,
    ) -> Result<Self, SettingError> {
        let chat = concluded(stacks.cached::<ChatRequest>(stacks.live(&deployments)?));
        let stream = concluded(stacks.cached(stacks.live_stream(&deployments)?));
        Ok(Self {
            chat: stacks.monitored(stacks.answered(chat.clone())),
            deferrable_chat: stacks.monitored(chat),
            stream: stacks.monitored(stacks.answered(stream)),
            rerank: stacks.monitored(concluded(stacks.live(&rerankers)?)),
            deployments,
            rerankers,
        })
    }
}

impl Space {
    /// The providers that are most apt for embeddings, in groups whose vectors are compatible.
    fn group(
        providers: &[Provider],
        embedders: &[Deployment],
        stacks: &Stacks,
    ) -> Result<Vec<Self>, SettingError> {
        let all = || providers.iter().zip(embedders);
        let aptness = |(provider, deployment): (&Provider, &Deployment)| {
            (
                provider.has_embedding_model,
                deployment.endpoint.api() != Api::Anthropic && !provider.only_chats,
            )
        };
        let best = all().map(aptness).max();
        let mut groups: Vec<(&str, Vec<Deployment>)> = Vec::new();
        for (provider, deployment) in all().filter(|&pair| Some(aptness(pair)) == best) {
            let model = deployment.endpoint.embedding_model();
            let name = provider.embedding_space.as_deref().unwrap_or(model);
            match groups.iter_mut().find(|(space, _)| *space == name) {
                Some((_, deployments)) => deployments.push(deployment.clone()),
                None => groups.push((name, vec![deployment.clone()])),
            }
        }
        let spaces = groups.into_iter().map(|(name, deployments)| {
            Ok(Self {
                name: name.to_owned(),
                is_declared: best.is_some_and(|(has_embedding_model, _)| has_embedding_model),
                stack: stacks.monitored(in_parts(
                    concluded(stacks.live(&deployments)?),
                    &deployments,
                )),
                deployments,
            })
        });
        spaces.collect()
    }
}
