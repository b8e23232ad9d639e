use std::hash::Hash;
use std::task::{Context, Poll};
use std::time::Duration;

use tower_ai_core::{BoxError, Classify, Error, Plain};
use tower_service::Service;

use crate::{Breaker, ByKey, ResponseFuture};

/// The service that [`BreakerLayer`](crate::BreakerLayer) makes.
///
/// While the circuit is open it is ready at once, leaves the inner service alone, and rejects in
/// the response future. If the circuit opens between a `poll_ready` and the `call`, what the inner
/// service reserved or queued for stays with this one until it next sends a call or is dropped.
#[derive(Debug)]
pub struct BreakerService<S, C = Plain, B = Breaker> {
    inner: S,
    breaker: B,
    classifier: C,
    /// Set when `poll_ready` skipped the inner service, which the next call must then not reach.
    refusal: Option<Duration>,
}

impl<S, C, B> BreakerService<S, C, B> {
    pub(crate) fn new(inner: S, breaker: B, classifier: C) -> Self {
        Self {
            inner,
            breaker,
            classifier,
            refusal: None,
        }
    }
}

impl<S: Clone, C: Clone, B: Clone> Clone for BreakerService<S, C, B> {
    fn clone(&self) -> Self {
        Self::new(
            self.inner.clone(),
            self.breaker.clone(),
            self.classifier.clone(),
        )
    }
}

impl<S, C, Req> Service<Req> for BreakerService<S, C>
where
    S: Service<Req, Error: Into<BoxError>>,
    C: Classify<Req, S::Response> + Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S::Future, C, Req>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.refusal = self.breaker.circuit.refusal();
        match self.refusal {
            Some(_) => Poll::Ready(Ok(())),
            None => self.inner.poll_ready(cx).map_err(Error::wrap),
        }
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let permit = match self.refusal {
            Some(wait) => Err(self.breaker.circuit.reject(wait)),
            None => self.breaker.try_acquire(),
        };
        let call = permit.map(|permit| (permit, self.inner.call(request)));
        ResponseFuture::new(call, self.classifier.clone())
    }
}

impl<S, C, K, F, Req> Service<Req> for BreakerService<S, C, ByKey<K, F>>
where
    S: Service<Req, Error: Into<BoxError>> + Clone,
    C: Classify<Req, S::Response> + Clone,
    K: Hash + Eq + Clone,
    F: Fn(&Req) -> K,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S::Future, C, Req>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let ByKey { breakers, key } = &self.breaker;
        let permit = breakers.get(&key(&request)).try_acquire();
        if permit.is_err() {
            self.inner = self.inner.clone();
        }
        let call = permit.map(|permit| (permit, self.inner.call(request)));
        ResponseFuture::new(call, self.classifier.clone())
    }
}
