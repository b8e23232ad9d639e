//! A limit on a whole request, across all its attempts and waits.

mod ready_wait;

use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower_ai_core::kit::Bounded;
use tower_ai_core::{
    BoxError, Classify, Context, Deadline, Error, Outcome, Plain, Scoped, TimedOut, Verdict,
};
use tower_layer::Layer;
use tower_service::Service;

use ready_wait::{ReadyWait, WaitEnd};

/// Gives each request a [`Deadline`], tells the layers beneath about it, and enforces it.
///
/// A sooner deadline that is already in scope, or in the request, stands. Missing a deadline never
/// counts against the service; to have a breaker count hangs, put a
/// [`TimeoutLayer`](crate::TimeoutLayer) beneath the breaker.
#[derive(Clone, Copy, Debug)]
pub struct DeadlineLayer<C = Plain> {
    length: Option<Duration>,
    is_guards: bool,
    is_default: bool,
    classifier: C,
}

impl DeadlineLayer {
    /// Allows each request this long, from `call` to its response.
    pub const fn new(length: Duration) -> Self {
        Self {
            length: Some(length),
            is_guards: false,
            is_default: false,
            classifier: Plain,
        }
    }

    /// A guard's own deadline, which also covers the wait for readiness, and is the only one that its
    /// service is blamed for. If none is `set` and it has no default, it enforces only the deadline that
    /// a request comes with.
    #[doc(hidden)]
    #[inline]
    pub fn of_guard(set: Option<Duration>, has_default: bool) -> Self {
        let default = || Deadline::configured_or_default(None).length();
        Self {
            length: set.or_else(|| has_default.then(default)),
            is_guards: true,
            is_default: has_default && set.is_none(),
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
            is_guards: self.is_guards,
            is_default: self.is_default,
            classifier,
        }
    }

    /// The deadline of a request that has `waited` already, and may have `carried` one of its own.
    fn deadline(&self, waited: Duration, carried: Option<Deadline>) -> Option<Deadline> {
        let own = self.length.map(|length| {
            let set = (!self.is_default).then_some(length);
            Deadline::configured_or_default(set).after_waiting(waited)
        });
        let callers = Deadline::effective(carried).map(|callers| match self.is_guards {
            true => callers.seen_from_guard(),
            false => callers,
        });
        own.into_iter().chain(callers).reduce(Deadline::min)
    }
}

impl<S, C: Clone> Layer<S> for DeadlineLayer<C> {
    type Service = DeadlineService<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        DeadlineService {
            inner,
            layer: self.clone(),
            wait: ReadyWait::default(),
        }
    }
}

/// The service that [`DeadlineLayer`] makes.
#[derive(Debug)]
pub struct DeadlineService<S, C = Plain> {
    inner: S,
    layer: DeadlineLayer<C>,
    wait: ReadyWait,
}

impl<S, C> DeadlineService<S, C> {
    /// Changes a guard's deadline for the requests to come.
    #[doc(hidden)]
    #[inline]
    pub fn set_length(&mut self, length: Option<Duration>) {
        self.layer.length = length;
    }
}

impl<S: Clone, C: Clone> Clone for DeadlineService<S, C> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<S, C, Req> Service<Req> for DeadlineService<S, C>
where
    S: Service<Req, Error: Into<BoxError>>,
    C: Classify<Req, S::Response>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        let (polled, layer) = (self.inner.poll_ready(cx).map_err(Error::wrap), &self.layer);
        if polled.is_pending() && layer.is_guards {
            let deadline = |waited| layer.deadline(waited, None);
            return self.wait.poll_run_out(layer.length, deadline, cx).map(Ok);
        }
        self.wait.note_ready(layer.length);
        polled
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let (context, classifier) = (Context::current(), &self.layer.classifier);
        let waited = match self.wait.take() {
            Some(WaitEnd::RanOut(deadline)) => return ResponseFuture::unsent(context, deadline),
            Some(WaitEnd::ReadyAfter(waited)) => waited,
            None => Duration::ZERO,
        };
        let deadline = self.layer.deadline(waited, classifier.deadline(&request));
        let future = match deadline {
            Some(deadline) if !waited.is_zero() && deadline.remaining().is_zero() => {
                return ResponseFuture::unsent(context, deadline);
            }
            Some(deadline) => {
                classifier.set_deadline(&mut request, deadline);
                deadline.enter(|| context.enter(|| self.inner.call(request)))
            }
            None => context.enter(|| self.inner.call(request)),
        };
        ResponseFuture {
            call: Some(Scoped::new(deadline, Bounded::new(deadline, future))),
            unsent: None,
            context,
        }
    }
}

pin_project! {
    /// The response future of [`DeadlineService`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F> {
        #[pin]
        call: Option<Scoped<Bounded<F>>>,
        unsent: Option<Error>,
        context: Context,
    }
}

impl<F> ResponseFuture<F> {
    #[cold]
    fn unsent(context: Context, deadline: Deadline) -> Self {
        let outcome = Outcome::new(Verdict::Transient).blameless().unsent();
        Self {
            call: None,
            unsent: Some(TimedOut::new("deadline", deadline.length()).into_error(outcome)),
            context,
        }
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
        let result = match this.call.as_pin_mut() {
            Some(call) => ready!(this.context.watch(|| call.poll(cx))),
            None => Err(this.unsent.take().expect("polled after completion")),
        };
        Poll::Ready(result.map_err(|error| this.context.stamp(error)))
    }
}
