use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{Request, Response, StatusCode};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::{FailedReply, status, timeout};
use crate::http::empty_response;
use crate::kit::find_cause;
use crate::{BoxError, Error};

/// Turns the other layers' rejections and timeouts into statuses. It goes outermost.
///
/// The status and pushback are those of [`status_for`](super::status_for), with a fixed message
/// that names no circuit or limiter. When every member of a chain fails, the caller gets the status
/// and metadata of the one whose failure speaks for it. Any other error passes, so tonic still gives a refused
/// connection its own status and cause. The layer also starts the clock of `grpc-timeout`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CallLayer;

impl CallLayer {
    /// The layer, for a client or a server.
    pub const fn new() -> Self {
        Self
    }
}

impl<S> Layer<S> for CallLayer {
    type Service = CallService<S>;

    fn layer(&self, inner: S) -> CallService<S> {
        CallService { inner }
    }
}

/// The service that [`CallLayer`] makes.
#[derive(Clone, Debug)]
pub struct CallService<S> {
    inner: S,
}

impl<S, A, B> Service<Request<A>> for CallService<S>
where
    S: Service<Request<A>, Response = Response<B>, Error: Into<BoxError>>,
    B: Default,
{
    type Response = Response<B>;
    type Error = Error;
    type Future = CallFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, mut request: Request<A>) -> Self::Future {
        timeout::start(&mut request);
        CallFuture {
            inner: self.inner.call(request),
        }
    }
}

pin_project! {
    /// The response future of [`CallService`].
    #[must_use = "futures do nothing unless polled"]
    pub struct CallFuture<F> {
        #[pin]
        inner: F,
    }
}

crate::opaque_debug!(CallFuture<F>);

impl<F, B, E> Future for CallFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Default,
    E: Into<BoxError>,
{
    type Output = Result<Response<B>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = ready!(self.project().inner.poll(cx)).map_err(Error::wrap);
        Poll::Ready(result.or_else(|error| {
            let own = || Some((StatusCode::OK, status::trailers_only(&error)?));
            let replied = find_cause(&error).map(FailedReply::head);
            let Some((status, metadata)) = replied.or_else(own) else {
                return Err(error);
            };
            let mut response = empty_response(Arc::new(error));
            *response.status_mut() = status;
            *response.headers_mut() = metadata;
            Ok(response)
        }))
    }
}
