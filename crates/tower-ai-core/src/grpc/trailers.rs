use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{HeaderMap, Request, Response};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::{Grpc, status};
use crate::{Completer, Completion};

/// Reports the status in a response's trailers to the layers above. It goes innermost.
///
/// gRPC answers 200 and says how the call went after the last message. With this layer a breaker
/// or limiter that has the [`Grpc`] classifier waits for that status. A body that breaks, or ends
/// without one, is a failure; one that the caller drops is neutral. Such a call is never retried.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct TrailersLayer;

impl TrailersLayer {
    /// The layer.
    pub const fn new() -> Self {
        Self
    }
}

impl<S> Layer<S> for TrailersLayer {
    type Service = TrailersService<S>;

    fn layer(&self, inner: S) -> TrailersService<S> {
        TrailersService { inner }
    }
}

/// The service that [`TrailersLayer`] makes.
#[derive(Clone, Debug)]
pub struct TrailersService<S> {
    inner: S,
}

impl<S, A, B> Service<Request<A>> for TrailersService<S>
where
    S: Service<Request<A>, Response = Response<B>>,
    B: Body,
{
    type Response = Response<TrailersBody<B>>;
    type Error = S::Error;
    type Future = TrailersFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<A>) -> Self::Future {
        TrailersFuture {
            inner: self.inner.call(request),
        }
    }
}

pin_project! {
    /// The response future of [`TrailersService`].
    #[must_use = "futures do nothing unless polled"]
    pub struct TrailersFuture<F> {
        #[pin]
        inner: F,
    }
}

crate::opaque_debug!(TrailersFuture<F>);

impl<F, B, E> Future for TrailersFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body,
{
    type Output = Result<Response<TrailersBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut response = ready!(self.project().inner.poll(cx))?;
        let mut completer = status::in_head(&response).is_none().then(|| {
            let (completer, completion) = Completion::channel();
            response.extensions_mut().insert(completion);
            completer
        });
        if response.body().is_end_stream() {
            finish(&mut completer, &HeaderMap::new());
        }
        Poll::Ready(Ok(response.map(|inner| TrailersBody { inner, completer })))
    }
}

pin_project! {
    /// A response body, unchanged, whose trailers are reported as they pass.
    #[derive(Default)]
    pub struct TrailersBody<B> {
        #[pin]
        inner: B,
        completer: Option<Completer>,
    }
}

crate::opaque_debug!(TrailersBody<B>);

impl<B: Body> Body for TrailersBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let next = ready!(this.inner.as_mut().poll_frame(cx));
        let frame = next.as_ref().and_then(|frame| frame.as_ref().ok());
        if let Some(trailers) = frame.and_then(Frame::trailers_ref) {
            finish(this.completer, trailers);
        } else if frame.is_none() || this.inner.is_end_stream() {
            // A reader may stop at `is_end_stream`, and never poll for the end.
            finish(this.completer, &HeaderMap::new());
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

fn finish(completer: &mut Option<Completer>, trailers: &HeaderMap) {
    if let Some(completer) = completer.take() {
        let code = status::stated(trailers).unwrap_or(status::UNKNOWN);
        completer.complete(Grpc::new().judge(code, trailers));
    }
}
