//! A shield as a tower layer.

use std::task::{Context, Poll};

use tower_ai_breaker::{BreakerLayer, BreakerService};
use tower_ai_core::parts::Bounded;
use tower_ai_core::{BoxError, Classify, Error, Plain, Scoped};
use tower_ai_ratelimit::{RateLimitLayer, RateLimitService};
use tower_ai_retry::{RetryLayer, RetryService};
use tower_layer::Layer;
use tower_service::Service;

use crate::Shield;
use crate::time_limit::{TimeLimit, Timed};

type Attempts<S, C> = RetryService<BreakerService<RateLimitService<Timed<S>, C>, C>, C>;

/// The service that a [`Shield`] makes. The inner service and its requests must be `Clone`.
#[derive(Clone)]
pub struct ShieldService<S, C = Plain> {
    attempts: Attempts<S, C>,
    deadline: TimeLimit,
    classifier: C,
}

tower_ai_core::opaque_debug!(ShieldService<S, C>);

impl<S: Clone, C: Clone> Layer<S> for Shield<C> {
    type Service = ShieldService<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        let classifier = || self.classifier.clone();
        let layers = (
            RetryLayer::new()
                .policy(self.retry.clone())
                .classifier(classifier()),
            BreakerLayer::new(self.breaker.clone()).classifier(classifier()),
            RateLimitLayer::new(self.limiter.clone()).classifier(classifier()),
        );
        let timeout = self.timeout.clone();
        ShieldService {
            attempts: layers.layer(Timed { inner, timeout }),
            deadline: self.deadline.clone(),
            classifier: classifier(),
        }
    }
}

impl<S, C, Req> Service<Req> for ShieldService<S, C>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    C: Classify<Req, S::Response> + Clone,
    Req: Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = Scoped<Bounded<<Attempts<S, C> as Service<Req>>::Future>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.attempts.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let deadline = (self.deadline.deadline_layer()).classifier(self.classifier.clone());
        deadline.layer(&mut self.attempts).call(request)
    }
}
