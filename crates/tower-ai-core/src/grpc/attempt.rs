use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::{AttemptBody, status, timeout};
use crate::kit::Bounded;
use crate::{BoxError, Deadline, Error};

/// Tells the layers above how each attempt really ended. It goes innermost.
///
/// gRPC answers 200 and gives the status after the last message. With this layer, a breaker or
/// limiter that has the [`Grpc`](super::Grpc) classifier waits for that status. A body that breaks,
/// or ends without one, is a failure; one that the caller drops or cancels is neutral. A call whose
/// response has begun is never retried.
///
/// It also rewrites `grpc-timeout` to the time that is left, and ends an attempt that has no
/// response by then. That is the caller's own deadline, so it never counts against the service.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct AttemptLayer;

impl AttemptLayer {
    /// The layer, for a client or a server.
    pub const fn new() -> Self {
        Self
    }
}

impl<S> Layer<S> for AttemptLayer {
    type Service = AttemptService<S>;

    fn layer(&self, inner: S) -> AttemptService<S> {
        AttemptService { inner }
    }
}

/// The service that [`AttemptLayer`] makes.
#[derive(Clone, Debug)]
pub struct AttemptService<S> {
    inner: S,
}

impl<S, A, B> Service<Request<A>> for AttemptService<S>
where
    S: Service<Request<A>, Response = Response<B>, Error: Into<BoxError>>,
    B: Body,
{
    type Response = Response<AttemptBody<B>>;
    type Error = Error;
    type Future = AttemptFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, mut request: Request<A>) -> Self::Future {
        let deadline = timeout::restate(&mut request);
        AttemptFuture {
            inner: Bounded::new(deadline, self.inner.call(request)),
            deadline,
        }
    }
}

pin_project! {
    /// The response future of [`AttemptService`].
    #[must_use = "futures do nothing unless polled"]
    pub struct AttemptFuture<F> {
        #[pin]
        inner: Bounded<F>,
        deadline: Option<Deadline>,
    }
}

crate::opaque_debug!(AttemptFuture<F>);

impl<F, B, E> Future for AttemptFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body,
    E: Into<BoxError>,
{
    type Output = Result<Response<AttemptBody<B>>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = ready!(this.inner.poll(cx));
        // The channel and the server time the call too, and each has its own way to say so.
        if let Some(deadline) = this.deadline.filter(timeout::has_passed)
            && !result.as_ref().is_ok_and(status::is_ok_so_far)
        {
            return Poll::Ready(Err(deadline.error()));
        }
        Poll::Ready(result.map(|response| AttemptBody::watch(response, *this.deadline)))
    }
}
