//! A static or computed answer, as the last step.

use std::pin::Pin;
use std::task::{self, Poll, ready};

use pin_project_lite::pin_project;
use tower_ai_core::{BoxError, Classify, Context, Error, Plain, Source};
use tower_layer::Layer;
use tower_service::Service;

use crate::degrade::degrade;

/// Makes an [`AnswerLayer`]'s answers. Any function of the request and the error is one.
pub trait Policy<Req, Res> {
    /// The answer in place of `error`, or `None` to let it through.
    fn answer(&self, request: &Req, error: &Error) -> Option<Res>;

    /// Whether `request` would get an answer in an outage. It is asked of every request.
    fn covers(&self, request: &Req) -> bool {
        let _ = request;
        true
    }
}

impl<F: Fn(&Req, &Error) -> Option<Res>, Req, Res> Policy<Req, Res> for F {
    fn answer(&self, request: &Req, error: &Error) -> Option<Res> {
        self(request, error)
    }
}

/// Answers a failed call from your own function of the request and the error.
///
/// It is never asked about [`Verdict::Invalid`](crate::Verdict::Invalid). Its answer is marked
/// [`Source::Static`] where the classifier has a place for that.
///
/// The layers beneath are told that a [stand-in](Context::has_stand_in) is at hand, so the request
/// does not wait for an open circuit. If only some requests have one, say which with a [`Policy`].
#[derive(Clone)]
pub struct AnswerLayer<A, C = Plain> {
    answer: A,
    classifier: C,
}

tower_ai_core::opaque_debug!(AnswerLayer<A, C>);

impl<A> AnswerLayer<A> {
    /// Answers with `answer`, or lets the failure through where that returns `None`.
    pub fn new<Req, Res>(answer: A) -> Self
    where
        A: Fn(&Req, &Error) -> Option<Res>,
    {
        Self::with_policy(answer)
    }

    /// Answers as a [`Policy`] says.
    pub fn with_policy(answer: A) -> Self {
        Self {
            answer,
            classifier: Plain,
        }
    }
}

impl<A, C> AnswerLayer<A, C> {
    /// Sets what counts as a failure. By default any `Err` does.
    pub fn classifier<D>(self, classifier: D) -> AnswerLayer<A, D> {
        AnswerLayer {
            answer: self.answer,
            classifier,
        }
    }
}

impl<S, A: Clone, C: Clone> Layer<S> for AnswerLayer<A, C> {
    type Service = AnswerService<S, A, C>;

    fn layer(&self, inner: S) -> Self::Service {
        AnswerService {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`AnswerLayer`] makes.
#[derive(Clone)]
pub struct AnswerService<S, A, C = Plain> {
    inner: S,
    layer: AnswerLayer<A, C>,
}

tower_ai_core::opaque_debug!(AnswerService<S, A, C>);

impl<S, A, C, Req> Service<Req> for AnswerService<S, A, C>
where
    S: Service<Req, Error: Into<BoxError>>,
    A: Policy<Req, S::Response> + Clone,
    C: Classify<Req, S::Response> + Clone,
    Req: Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S::Future, A, C, Req>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let context = Context::current().with_stand_in(self.layer.answer.covers(&request));
        ResponseFuture {
            inner: context.enter(|| self.inner.call(request.clone())),
            context,
            request,
            layer: self.layer.clone(),
        }
    }
}

pin_project! {
    /// The response future of [`AnswerService`].
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, A, C, Req> {
        #[pin]
        inner: F,
        context: Context,
        request: Req,
        layer: AnswerLayer<A, C>,
    }
}

tower_ai_core::opaque_debug!(ResponseFuture<F, A, C, Req>);

impl<F, A, C, Req, Res, E> Future for ResponseFuture<F, A, C, Req>
where
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    A: Policy<Req, Res>,
    C: Classify<Req, Res>,
{
    type Output = Result<Res, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let AnswerLayer { answer, classifier } = &*this.layer;
        let result = ready!(this.context.watch(|| this.inner.poll(cx)));
        let judged = this.context.judge(classifier, result);
        Poll::Ready(degrade(classifier, judged, Source::Static, |error| {
            answer.answer(this.request, error)
        }))
    }
}
