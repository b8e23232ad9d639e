use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Duration;

use tokio::time::{Sleep, sleep};
use tower_ai_core::{BoxError, Classify, Context, Error, Plain};
use tower_service::Service;

use crate::machine::Denial;
use crate::{Breaker, ByKey, ResponseFuture};

/// An unready service looks again this often, since the circuit may be closed from elsewhere.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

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
    denial: Option<Denial>,
    is_unready_while_open: bool,
    timer: Option<AssertUnwindSafe<Pin<Box<Sleep>>>>,
}

impl<S, C, B> BreakerService<S, C, B> {
    pub(crate) fn new(inner: S, breaker: B, classifier: C, is_unready_while_open: bool) -> Self {
        Self {
            inner,
            breaker,
            classifier,
            denial: None,
            is_unready_while_open,
            timer: None,
        }
    }
}

impl<S, C> BreakerService<S, C> {
    #[cold]
    fn poll_admitting(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        while let Some(Denial { wait, .. }) = self.denial {
            let start = || AssertUnwindSafe(Box::pin(sleep(wait.min(LOOK_AGAIN))));
            ready!(self.timer.get_or_insert_with(start).as_mut().poll(cx));
            self.timer = None;
            self.denial = self.breaker.circuit.denial();
        }
        Poll::Ready(())
    }
}

impl<S: Clone, C: Clone, B: Clone> Clone for BreakerService<S, C, B> {
    fn clone(&self) -> Self {
        Self::new(
            self.inner.clone(),
            self.breaker.clone(),
            self.classifier.clone(),
            self.is_unready_while_open,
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
    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.denial = self.breaker.circuit.denial();
        if self.denial.is_some() && self.is_unready_while_open {
            ready!(self.poll_admitting(cx));
        }
        match self.denial {
            Some(_) => Poll::Ready(Ok(())),
            None => self.inner.poll_ready(cx).map_err(Error::wrap),
        }
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let context = Context::current();
        let permit = match self.denial {
            Some(denial) => Err(self.breaker.circuit.reject(denial, &context)),
            None => self.breaker.admit(&context),
        };
        let call = permit.map(|permit| (permit, context.enter(|| self.inner.call(request))));
        ResponseFuture::new(call, context, self.classifier.clone())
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

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let ByKey { breakers, key } = &self.breaker;
        let context = Context::current();
        let permit = breakers.get(&key(&request)).admit(&context);
        if permit.is_err() {
            self.inner = self.inner.clone();
        }
        let call = permit.map(|permit| (permit, context.enter(|| self.inner.call(request))));
        ResponseFuture::new(call, context, self.classifier.clone())
    }
}
