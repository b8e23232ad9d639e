use std::borrow::Borrow;
use std::hash::Hash;
use std::task::{self, Poll};

use tower_ai_core::{BoxError, Classify, Context, Error, Plain};
use tower_service::Service;

use crate::unsent::Unsent;
use crate::{ByKey, CostOf, Limiter, NoTokens, ResponseFuture};

/// The service that [`RateLimitLayer`](crate::RateLimitLayer) makes.
///
/// It is ready when the inner service is. Waiting for quota happens in the response future.
#[derive(Clone)]
pub struct RateLimitService<S, C = Plain, W = NoTokens, L = Limiter> {
    pub(crate) inner: S,
    pub(crate) limiter: L,
    pub(crate) classifier: C,
    pub(crate) cost: W,
}

tower_ai_core::opaque_debug!(RateLimitService<S, C, W, L>);

/// Finds a request's limiter.
pub trait LimiterFor<Req> {
    /// The limiter, or a reference to it.
    type Found<'a>: Borrow<Limiter>
    where
        Self: 'a;

    /// It fails if there is no room for a new key's.
    fn limiter_for(&self, request: &Req) -> Result<Self::Found<'_>, Error>;
}

impl<Req> LimiterFor<Req> for Limiter {
    type Found<'a> = &'a Self;

    #[inline]
    fn limiter_for(&self, _: &Req) -> Result<&Self, Error> {
        Ok(self)
    }
}

impl<K: Hash + Eq + Clone, F: Fn(&Req) -> K, Req> LimiterFor<Req> for ByKey<K, F> {
    type Found<'a>
        = Limiter
    where
        Self: 'a;

    fn limiter_for(&self, request: &Req) -> Result<Limiter, Error> {
        self.limiters.get(&(self.key)(request))
    }
}

impl<S, C, W, L, Req> Service<Req> for RateLimitService<S, C, W, L>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    C: Classify<Req, S::Response> + Clone,
    W: CostOf<Req>,
    L: LimiterFor<Req>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, S::Future, C, Req>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let (context, classifier) = (Context::current(), self.classifier.clone());
        let cost = self.cost.cost_of(&request);
        let limiter = match self.limiter.limiter_for(&request) {
            Ok(limiter) => limiter,
            Err(no_room) => {
                self.inner = self.inner.clone();
                return ResponseFuture::unsent(Err(no_room), context, classifier);
            }
        };
        let (inner, limiter) = (&mut self.inner, limiter.borrow());
        limiter.admit(
            cost,
            #[inline(always)]
            |permit| match permit {
                Some(permit) => {
                    let call = context.enter(|| inner.call(request));
                    ResponseFuture::called(call, permit, context, classifier)
                }
                None => {
                    let unsent = Unsent::join(inner, limiter, cost, &classifier, request, context);
                    ResponseFuture::unsent(unsent, context, classifier)
                }
            },
        )
    }
}
