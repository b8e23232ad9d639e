use std::hash::Hash;
use std::task::{self, Poll};

use tower_ai_core::{BoxError, Classify, Context, Error, Plain};
use tower_service::Service;

use crate::unsent::Unsent;
use crate::{ByKey, Cost, CostOf, Limiter, NoTokens, RateLimitLayer, ResponseFuture};

/// The service that [`RateLimitLayer`] makes.
///
/// It is ready when the inner service is. Waiting for quota happens in the response future.
#[derive(Clone)]
pub struct RateLimitService<S, C = Plain, W = NoTokens, L = Limiter> {
    pub(crate) inner: S,
    pub(crate) layer: RateLimitLayer<C, W, L>,
}

tower_ai_core::opaque_debug!(RateLimitService<S, C, W, L>);

/// Sends `request` now, or after a wait in line.
#[inline(always)]
fn call<S, C, Req>(
    inner: &mut S,
    limiter: &Limiter,
    cost: Cost,
    classifier: C,
    request: Req,
) -> ResponseFuture<S, S::Future, C, Req>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    C: Classify<Req, S::Response>,
{
    let context = Context::current();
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

/// As [`call`], with what [`Limiters::get`](crate::Limiters::get) gave.
pub(crate) fn call_keyed<S, C, Req>(
    inner: &mut S,
    limiter: Result<Limiter, Error>,
    cost: Cost,
    classifier: C,
    request: Req,
) -> ResponseFuture<S, S::Future, C, Req>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    C: Classify<Req, S::Response>,
{
    match limiter {
        Ok(limiter) => call(inner, &limiter, cost, classifier, request),
        Err(rejection) => {
            *inner = inner.clone();
            ResponseFuture::unsent(Err(rejection), Context::current(), classifier)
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
    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let RateLimitLayer {
            limiter,
            classifier,
            cost,
        } = &self.layer;
        call(
            &mut self.inner,
            limiter,
            cost.cost_of(&request),
            classifier.clone(),
            request,
        )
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

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let ByKey { limiters, key } = &self.layer.limiter;
        let (cost, classifier) = (
            self.layer.cost.cost_of(&request),
            self.layer.classifier.clone(),
        );
        let limiter = limiters.get(&key(&request));
        call_keyed(&mut self.inner, limiter, cost, classifier, request)
    }
}
