//! Keeps calls from a provider that an operator has taken out.

use std::future::{Ready, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures_util::future::Either;
use tower::Service;
use tower_ai_breaker::{Breaker, State};
use tower_ai_core::{Error, Outcome, Rejection};

#[derive(Default)]
pub(super) struct Maintenance {
    is_on: AtomicBool,
    is_configured: AtomicBool,
}

impl Maintenance {
    pub(super) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub(super) fn set(&self, is_on: bool) {
        self.is_on.store(is_on, Relaxed);
    }

    /// Follows a change in the settings. A reload that repeats them must not undo a call of `set`.
    pub(super) fn configure(&self, is_on: bool) {
        if self.is_configured.swap(is_on, Relaxed) != is_on {
            self.set(is_on);
        }
    }
}

/// Refuses a call before any circuit or monitor hears of it.
#[derive(Clone)]
pub(super) struct InService<S> {
    pub(super) inner: S,
    pub(super) maintenance: Arc<Maintenance>,
    /// The provider's chat circuit, for its embeddings. Forcing that open stops both.
    pub(super) follows: Option<Breaker>,
}

impl<S: Service<R, Error = Error>, R> Service<R> for InService<S> {
    type Response = S::Response;
    type Error = Error;
    type Future = Either<S::Future, Ready<Result<S::Response, Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: R) -> Self::Future {
        let is_forced_open = |it: &Breaker| it.state() == State::Open && it.status().forced;
        let reason = if self.maintenance.is_on() {
            "it is out for maintenance"
        } else if self.follows.as_ref().is_some_and(is_forced_open) {
            "its circuit is forced open"
        } else {
            return Either::Left(self.inner.call(request));
        };
        let refusal = Error::new(Outcome::rejected(Rejection::CircuitOpen), reason);
        Either::Right(ready(Err(refusal)))
    }
}
