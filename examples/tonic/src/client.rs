//! The part to copy: a channel over several backends, whose settings come from a file.

use std::path::Path;

use tonic::{body::Body, transport::Channel};
use tower::{ServiceBuilder, util::BoxCloneSyncService};
use tower_ai::breaker::{self, Breaker, BreakerLayer};
use tower_ai::grpc::{AttemptBody, AttemptLayer, CallLayer, Grpc};
use tower_ai::http::{ReplayBody, ReplayLayer, Request, Response};
use tower_ai::retry::{self, RetryLayer, RetryPolicy};
use tower_ai::{BoxError, Error, fallback::Chain};

#[derive(serde::Deserialize)]
struct Settings {
    retry: retry::Settings,
    breaker: breaker::Settings,
}

pub(crate) struct Backends {
    /// For any generated client.
    pub(crate) channel: BoxCloneSyncService<Request<Body>, Response<AttemptBody<Body>>, Error>,
    retry: RetryPolicy,
    breakers: Vec<Breaker>,
}

impl Backends {
    /// A call goes to the first of `channels` that answers it.
    pub(crate) fn new(channels: Vec<(&str, Channel)>) -> Result<Self, BoxError> {
        let (mut chain, mut breakers) = (Chain::builder().name("health"), Vec::new());
        for (name, channel) in channels {
            let breaker = Breaker::new(name);
            breakers.push(breaker.clone());
            let backend = ServiceBuilder::new()
                .layer(BreakerLayer::new(breaker).classifier(Grpc::new()))
                .layer(AttemptLayer::new())
                .map_request(|request: Request<ReplayBody>| request.map(Body::new));
            chain = chain.member(name, backend.service(channel));
        }
        let retry = RetryPolicy::builder().name("health").build()?;
        let retries = RetryLayer::new().policy(retry.clone());
        let channel = ServiceBuilder::new()
            .layer((CallLayer::new(), ReplayLayer::new()))
            .layer(retries.classifier(Grpc::new()))
            .service(chain.classifier(Grpc::new()).build()?);
        Ok(Self {
            channel: BoxCloneSyncService::new(channel),
            retry,
            breakers,
        })
    }

    /// Call it at the start, and whenever the file changes.
    pub(crate) fn load(&self, file: &Path) -> Result<(), BoxError> {
        let settings: Settings = toml::from_str(&std::fs::read_to_string(file)?)?;
        self.retry.check(&settings.retry)?;
        for breaker in &self.breakers {
            breaker.configure(&settings.breaker)?;
        }
        Ok(self.retry.configure(&settings.retry)?)
    }
}
