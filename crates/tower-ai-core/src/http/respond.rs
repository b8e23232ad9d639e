use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use http::header::RETRY_AFTER;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::{held_body, status_for};
use crate::kit::BodyEnd;
use crate::{BoxError, Context, Error, Report};

/// Turns the errors of the layers beneath into responses. It goes outermost in a server's stack.
///
/// The service never fails, as axum demands, and hyper never drops a connection over a rejection.
/// A response made here has the body type's empty `Default`, so no error text reaches the caller.
/// Its extensions hold the error as an `Arc<Error>`, for a layer further out to log or render.
///
/// A limiter beneath keeps a streaming response's place in flight until its body ends.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RespondLayer;

impl RespondLayer {
    /// Answers with the status and `Retry-After` of [`status_for`].
    pub const fn new() -> Self {
        Self
    }
}

impl<S> Layer<S> for RespondLayer {
    type Service = RespondService<S>;

    fn layer(&self, inner: S) -> RespondService<S> {
        RespondService {
            inner,
            unready: None,
        }
    }
}

/// The service that [`RespondLayer`] makes.
#[derive(Clone, Debug)]
pub struct RespondService<S> {
    inner: S,
    /// The inner service failed in `poll_ready`, so it is dead and this answers every call.
    unready: Option<Arc<Error>>,
}

impl<S, A, B> Service<Request<A>> for RespondService<S>
where
    S: Service<Request<A>, Response = Response<B>, Error: Into<BoxError>>,
    B: Body + Default + 'static,
{
    type Response = Response<B>;
    type Error = Infallible;
    type Future = RespondFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Infallible>> {
        if self.unready.is_none() {
            let readiness = ready!(self.inner.poll_ready(cx));
            self.unready = readiness.err().map(|error| Arc::new(Error::wrap(error)));
        }
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<A>) -> Self::Future {
        let state = match self.unready.clone() {
            Some(error) => RespondState::Unready { error },
            None => {
                let context = Context::current();
                let future = context.enter(|| self.inner.call(request));
                RespondState::Called { future, context }
            }
        };
        RespondFuture { state }
    }
}

pin_project! {
    /// The response future of [`RespondService`].
    #[must_use = "futures do nothing unless polled"]
    pub struct RespondFuture<F> {
        #[pin]
        state: RespondState<F>,
    }
}

pin_project! {
    #[project = Projected]
    enum RespondState<F> {
        Called { #[pin] future: F, context: Context },
        Unready { error: Arc<Error> },
    }
}

crate::opaque_debug!(RespondFuture<F>);

impl<F, B, E> Future for RespondFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body + Default + 'static,
    E: Into<BoxError>,
{
    type Output = Result<Response<B>, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let error = match self.project().state.project() {
            Projected::Called { future, context } => {
                let (polled, end) = BodyEnd::offer(*context, || context.watch(|| future.poll(cx)));
                match ready!(polled) {
                    Ok(response) => {
                        return Poll::Ready(Ok(response.map(|body| held_body::hold(body, end))));
                    }
                    Err(error) => Arc::new(context.stamp(error)),
                }
            }
            Projected::Unready { error } => Arc::clone(error),
        };
        Poll::Ready(Ok(response_for(error)))
    }
}

/// The response with which [`RespondLayer`] answers `error`.
pub fn response_for<B: Default>(error: Arc<Error>) -> Response<B> {
    let (status, retry_after) = status_for(&error);
    let mut response = empty_response(error);
    *response.status_mut() = status;
    if let Some(wait) = retry_after {
        response.headers_mut().insert(RETRY_AFTER, wait);
    }
    response
}

/// A response that stands for `error`. The caller gives it its status.
pub(crate) fn empty_response<B: Default>(error: Arc<Error>) -> Response<B> {
    let mut response = Response::new(B::default());
    // A breaker further out must not take that status for the service's own failure.
    response.extensions_mut().insert(error.outcome());
    response.extensions_mut().insert(Report {
        stamp: error.report().stamp,
        ..Report::default()
    });
    response.extensions_mut().insert(error);
    response
}
