//! A limit on a whole request, across all its attempts and waits.

use std::task::{Context, Poll};
use std::time::Duration;

use tower_ai_core::kit::Bounded;
use tower_ai_core::{BoxError, Classify, Deadline, Error, Plain, Scoped};
use tower_layer::Layer;
use tower_service::Service;

/// Gives each request a [`Deadline`], tells the layers beneath about it, and enforces it.
///
/// A sooner deadline that is already in scope, or in the request, stands. Missing a deadline never
/// counts against the service; to have a breaker count hangs, put a
/// [`TimeoutLayer`](crate::TimeoutLayer) beneath the breaker.
#[derive(Clone, Copy, Debug)]
pub struct DeadlineLayer<C = Plain> {
    length: Option<Duration>,
    classifier: C,
}

impl DeadlineLayer {
    /// Allows each request this long, from `call` to its response.
    pub const fn new(length: Duration) -> Self {
        Self::optional(Some(length))
    }

    /// With `None`, it enforces only the deadline that a request comes with.
    #[doc(hidden)]
    pub const fn optional(length: Option<Duration>) -> Self {
        Self {
            length,
            classifier: Plain,
        }
    }
}

impl<C> DeadlineLayer<C> {
    /// Stores the deadline in the request too, where the classifier has a place for it.
    ///
    /// That carries it across tasks, as at tower's `Buffer`.
    pub fn classifier<D>(self, classifier: D) -> DeadlineLayer<D> {
        DeadlineLayer {
            length: self.length,
            classifier,
        }
    }
}

impl<S, C: Clone> Layer<S> for DeadlineLayer<C> {
    type Service = DeadlineService<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        DeadlineService {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`DeadlineLayer`] makes.
#[derive(Clone, Debug)]
pub struct DeadlineService<S, C = Plain> {
    inner: S,
    layer: DeadlineLayer<C>,
}

impl<S, C, Req> Service<Req> for DeadlineService<S, C>
where
    S: Service<Req, Error: Into<BoxError>>,
    C: Classify<Req, S::Response>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = Scoped<Bounded<S::Future>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let DeadlineLayer { length, classifier } = &self.layer;
        let own = length.map(Deadline::configured);
        let callers = Deadline::effective(classifier.deadline(&request));
        let Some(deadline) = own.into_iter().chain(callers).reduce(Deadline::min) else {
            return Scoped::new(None, Bounded::new(None, self.inner.call(request)));
        };
        classifier.set_deadline(&mut request, deadline);
        let future = deadline.enter(|| self.inner.call(request));
        deadline.scope(Bounded::new(Some(deadline), future))
    }
}
