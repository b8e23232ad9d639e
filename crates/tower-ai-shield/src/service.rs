//! A shield as a tower layer.

use std::task::{self, Poll};

use tower_ai_breaker::{BreakerLayer, BreakerService};
use tower_ai_core::{BoxError, Classify, Context, Error, Plain, Repeat};
use tower_ai_ratelimit::{RateLimitLayer, RateLimitService};
use tower_ai_retry::deadline::{DeadlineService, ResponseFuture};
use tower_ai_retry::{DeadlineLayer, RetryLayer, RetryService};
use tower_layer::Layer;
use tower_service::Service;

use crate::Shield;
use crate::time_limit::TimeLimit;
use crate::timed::Timed;

type Attempts<S, C> = RetryService<BreakerService<RateLimitService<Timed<S>, C>, C>, C>;

/// The service that a [`Shield`] makes. The inner service and its requests must be `Clone`.
#[derive(Clone)]
pub struct ShieldService<S, C = Plain> {
    stack: DeadlineService<Attempts<S, C>, C>,
    deadline: TimeLimit,
    repeat: Repeat,
}

tower_ai_core::opaque_debug!(ShieldService<S, C>);

impl<S: Clone, C: Clone> Layer<S> for Shield<C> {
    type Service = ShieldService<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        let classifier = || self.classifier.clone();
        let layers = (
            DeadlineLayer::of_guard(None, false).classifier(classifier()),
            RetryLayer::new()
                .policy(self.retry.clone())
                .classifier(classifier()),
            BreakerLayer::new(self.breaker.clone()).classifier(classifier()),
            RateLimitLayer::new(self.limiter.clone()).classifier(classifier()),
        );
        let timeout = self.timeout.clone();
        ShieldService {
            stack: layers.layer(Timed { inner, timeout }),
            deadline: self.deadline.clone(),
            repeat: self.repeat,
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
    type Future = ResponseFuture<<Attempts<S, C> as Service<Req>>::Future>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.stack.set_length(self.deadline.if_set());
        self.stack.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        self.stack.set_length(self.deadline.if_set());
        let context = Context::current().with_repeat(self.repeat);
        context.enter(|| self.stack.call(request))
    }
}
