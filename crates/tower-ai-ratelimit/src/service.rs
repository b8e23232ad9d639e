use std::hash::Hash;
use std::task::{Context, Poll};

use tower_ai_core::kit::Local;
use tower_ai_core::{BoxError, Classify, Deadline, Error, Plain};
use tower_service::Service;

use crate::limiter::Core;
use crate::queue::{self, Entry};
use crate::{ByKey, CostOf, Limiter, NoTokens, RateLimitLayer, ResponseFuture};

/// The service that [`RateLimitLayer`] makes.
///
/// It is ready when the inner service is. Waiting for quota happens in the response future.
#[derive(Clone)]
pub struct RateLimitService<S, C = Plain, W = NoTokens, L = Limiter> {
    pub(crate) inner: S,
    pub(crate) layer: RateLimitLayer<C, W, L>,
}

tower_ai_core::opaque_debug!(RateLimitService<S, C, W, L>);

impl<S: Clone, C: Clone, W, L> RateLimitService<S, C, W, L> {
    #[inline]
    fn call_through<Req>(
        &mut self,
        core: Result<Local<Core>, Error>,
        request: Req,
    ) -> ResponseFuture<S, S::Future, C, Req>
    where
        S: Service<Req>,
        C: Classify<Req, S::Response>,
        W: CostOf<Req>,
    {
        let classifier = self.layer.classifier.clone();
        let deadline = || Deadline::effective(classifier.deadline(&request));
        let cost = self.layer.cost.cost_of(&request);
        let place = match core.and_then(|core| queue::enter(core, cost, deadline)) {
            Ok(Entry::Admitted(permit)) => {
                return ResponseFuture::called(self.inner.call(request), permit, classifier);
            }
            Ok(Entry::Queued(place)) => Ok(place),
            Err(rejection) => Err(rejection),
        };
        // Waiting or rejecting while the inner service is ready would starve its other callers.
        self.inner = self.inner.clone();
        match place {
            Ok(place) => ResponseFuture::queued(place, self.inner.clone(), request, classifier),
            Err(rejection) => ResponseFuture::rejected(rejection, classifier),
        }
    }
}

impl<S, C, W, Req> Service<Req> for RateLimitService<S, C, W>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    C: Classify<Req, S::Response> + Clone,
    W: CostOf<Req>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, S::Future, C, Req>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        self.call_through(Ok(self.layer.limiter.core.local()), request)
    }
}

impl<S, C, W, K, F, Req> Service<Req> for RateLimitService<S, C, W, ByKey<K, F>>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    C: Classify<Req, S::Response> + Clone,
    W: CostOf<Req>,
    K: Hash + Eq + Clone,
    F: Fn(&Req) -> K,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, S::Future, C, Req>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let ByKey { limiters, key } = &self.layer.limiter;
        let core = limiters
            .get(&key(&request))
            .map(|limiter| limiter.core.local());
        self.call_through(core, request)
    }
}
