//! One attempt under a shield's timeout and deadline.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_ai_core::{BoxError, Deadline, Error, TimedOut};
use tower_ai_retry::{TimeoutLayer, timeout};
use tower_layer::Layer;
use tower_service::Service;

use crate::time_limit::TimeLimit;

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
    type Future = TimedFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        call_timed(&self.timeout, &mut self.inner, request)
    }
}

pub(crate) fn call_timed<S: Service<Req, Error: Into<BoxError>>, Req>(
    timeout: &TimeLimit,
    service: S,
    request: Req,
) -> TimedFuture<S::Future> {
    TimedFuture {
        deadline: Deadline::current().map(Deadline::for_call),
        call: TimeoutLayer::new(timeout.get())
            .layer(service)
            .call(request),
    }
}

pin_project! {
    /// The response future of [`Timed`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct TimedFuture<F> {
        #[pin]
        call: timeout::ResponseFuture<F>,
        deadline: Option<Deadline>,
    }
}

impl<F, Res, E> Future for TimedFuture<F>
where
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
{
    type Output = Result<Res, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        Poll::Ready(ready!(this.call.poll(cx)).map_err(|error| {
            if error.downcast_ref::<TimedOut>().is_none() || !error.outcome().was_sent() {
                return error;
            }
            // Whoever ended the call at our deadline took it for a caller's, and blamed nobody.
            let overrun = this.deadline.filter(|it| it.remaining().is_zero());
            overrun.map_or(error, |deadline| deadline.error()).cut()
        }))
    }
}
