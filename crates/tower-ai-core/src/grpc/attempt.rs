use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower_layer::Layer;
use tower_service::Service;

use super::{AttemptBody, Grpc, status, timeout};
use crate::http::Upload;
use crate::kit::Bounded;
use crate::{BoxError, Classify, Deadline, Error};

/// How long a response's headers are held for what follows them.
///
/// A server that fails a call at once sends its trailers just behind its headers, or one delayed
/// acknowledgement later, which is 40 ms on Linux. But nothing tells that call from a watch, which
/// may say nothing for hours and whose caller waits for the headers, so the hold must be brief.
const HOLD: Duration = Duration::from_millis(100);

/// Tells the layers above how each attempt really ended. It goes innermost.
///
/// gRPC answers 200 and gives the status after the last message. With this layer, a breaker or
/// limiter that has the [`Grpc`](super::Grpc) classifier waits for that status. A body that breaks,
/// or ends without one, is a failure; one that the caller drops or cancels is neutral.
///
/// Beneath a [`ReplayLayer`](crate::http::ReplayLayer), a call that fails after its headers and
/// before any message looks as if it had failed in its headers, and is retried alike. For that the
/// headers are held until the first frame, for at most 100 ms or half the time to a deadline. They are
/// not held while the caller is still sending, or for a request that cannot be repeated.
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
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Response = Response<AttemptBody<B>>;
    type Error = Error;
    type Future = AttemptFuture<S::Future, B>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, mut request: Request<A>) -> Self::Future {
        let deadline = timeout::restate(&mut request);
        let repeat = Classify::<_, Response<B>>::repeat(&Grpc::new(), &request);
        let upload = request.extensions().get::<Upload>();
        AttemptFuture {
            upload: upload.filter(|_| repeat.allows_hedge()).cloned(),
            soonest: Classify::<_, Response<B>>::deadline(&Grpc::new(), &request),
            inner: Bounded::new(deadline, self.inner.call(request)),
            deadline,
            held: None,
            release: None,
        }
    }
}

pin_project! {
    /// The response future of [`AttemptService`].
    #[must_use = "futures do nothing unless polled"]
    pub struct AttemptFuture<F, B> {
        #[pin]
        inner: Bounded<F>,
        // That of `grpc-timeout`.
        deadline: Option<Deadline>,
        // The soonest of all that the request carries.
        soonest: Option<Deadline>,
        upload: Option<Upload>,
        held: Option<Response<AttemptBody<B>>>,
        #[pin]
        release: Option<Sleep>,
    }
}

crate::opaque_debug!(AttemptFuture<F, B>);

impl<F, B, E> Future for AttemptFuture<F, B>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    E: Into<BoxError>,
{
    type Output = Result<Response<AttemptBody<B>>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let mut result = match this.held.take() {
            Some(response) => Ok(response),
            None => {
                let result = ready!(this.inner.poll(cx));
                let is_open = result
                    .as_ref()
                    .is_ok_and(|it| status::in_head(it).is_none());
                if is_open && (this.upload.as_ref()).is_some_and(Upload::is_replayable_whole) {
                    let limit = Deadline::effective(*this.soonest);
                    let hold = limit.map_or(HOLD, |it| HOLD.min(it.remaining() / 2));
                    this.release.set(Some(sleep(hold)));
                }
                result.map(|response| response.map(AttemptBody::new))
            }
        };
        if let (Ok(response), Some(release)) = (&mut result, this.release.as_pin_mut()) {
            match AttemptBody::poll_first(response, cx) {
                Poll::Ready(Err(error)) => result = Err(error),
                Poll::Pending if release.poll(cx).is_pending() => {
                    *this.held = result.ok();
                    return Poll::Pending;
                }
                _ => {}
            }
        }
        // The channel and the server time the call too, and each has its own way to say so.
        if let Some(deadline) = this.deadline.filter(timeout::has_passed)
            && !result.as_ref().is_ok_and(status::is_ok_so_far)
        {
            return Poll::Ready(Err(deadline.error()));
        }
        Poll::Ready(result.map(|response| AttemptBody::watch(response, *this.deadline)))
    }
}
