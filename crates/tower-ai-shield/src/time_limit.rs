//! A deadline or timeout that can change while calls run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use tower_ai_core::{BoxError, Error};
use tower_ai_retry::{DeadlineLayer, TimeoutLayer, timeout};
use tower_layer::Layer;
use tower_service::Service;

/// Clones share the length. "No limit" is a length of centuries, so that a service has one type
/// whether or not a limit is configured later.
#[derive(Clone, Debug)]
pub(crate) struct TimeLimit {
    as_built: Duration,
    nanos: Arc<AtomicU64>,
}

fn nanos(length: Duration) -> u64 {
    length.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl TimeLimit {
    pub(crate) fn new(length: Duration) -> Self {
        Self {
            as_built: length,
            nanos: Arc::new(nanos(length).into()),
        }
    }

    /// `None` goes back to the length that was set in code.
    pub(crate) fn set(&self, length: Option<Duration>) {
        self.nanos
            .store(nanos(length.unwrap_or(self.as_built)), Relaxed);
    }

    pub(crate) fn get(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }

    /// "No limit" must not become a deadline: the layers beneath size their own waits by one.
    pub(crate) fn deadline_layer(&self) -> DeadlineLayer {
        DeadlineLayer::optional(Some(self.get()).filter(|&length| nanos(length) < u64::MAX))
    }
}

/// The innermost part of a [`ShieldService`](crate::ShieldService): each call under the shield's
/// timeout as it is at that moment.
#[derive(Clone, Debug)]
pub struct Timed<S> {
    pub(crate) inner: S,
    pub(crate) timeout: TimeLimit,
}

impl<S: Service<Req, Error: Into<BoxError>>, Req> Service<Req> for Timed<S> {
    type Response = S::Response;
    type Error = Error;
    type Future = timeout::ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let timeout = TimeoutLayer::new(self.timeout.get());
        timeout.layer(&mut self.inner).call(request)
    }
}
