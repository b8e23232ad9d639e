//! A limit on one attempt.

use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower_ai_core::kit::{Bounded, Within, after};
use tower_ai_core::{BoxError, Context, Deadline, Error, TimedOut, Verdict};
use tower_layer::Layer;
use tower_service::Service;

/// Fails a call that takes too long with [`Verdict::Transient`], which a breaker above counts.
///
/// Put it beneath a limiter, or time spent in the queue is blamed on the service. It also ends a
/// call at the [`Deadline`] in scope, so that a breaker learns when a service overran its
/// [share](Deadline::share) of one.
#[derive(Clone, Copy, Debug)]
pub struct TimeoutLayer {
    timeout: Duration,
}

impl TimeoutLayer {
    /// Allows each call this long, from `call` to its response.
    pub const fn new(timeout: Duration) -> Self {
        Self { timeout }
    }
}

impl<S> Layer<S> for TimeoutLayer {
    type Service = TimeoutService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        TimeoutService {
            inner,
            layer: *self,
        }
    }
}

/// The service that [`TimeoutLayer`] makes.
#[derive(Clone, Debug)]
pub struct TimeoutService<S> {
    inner: S,
    layer: TimeoutLayer,
}

impl<S: Service<Req, Error: Into<BoxError>>, Req> Service<Req> for TimeoutService<S> {
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let limit = after(Instant::now(), self.layer.timeout);
        let deadline = Deadline::current().filter(|deadline| deadline.instant() < limit);
        let limit = deadline.is_none().then_some(limit);
        let context = Context::current();
        let call = context.enter(|| self.inner.call(request));
        ResponseFuture {
            inner: Within::new(limit, Bounded::new(deadline, call)),
            context,
            timeout: self.layer.timeout,
        }
    }
}

pin_project! {
    /// The response future of [`TimeoutService`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F> {
        #[pin]
        inner: Within<Bounded<F>>,
        context: Context,
        timeout: Duration,
    }
}

impl<F, Res, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
{
    type Output = Result<Res, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let timed_out = || TimedOut::new("timeout", *this.timeout).into_error(Verdict::Transient);
        let result = ready!(this.context.watch(|| this.inner.poll(cx)));
        let result = result.unwrap_or_else(|| Err(timed_out()));
        Poll::Ready(result.map_err(|error| this.context.stamp(error)))
    }
}
