//! A static or computed answer, as the last step.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_ai_core::kit::Judged;
use tower_ai_core::{BoxError, Classify, Error, Plain, Source};
use tower_layer::Layer;
use tower_service::Service;

use crate::degrade::degrade;

/// Answers a failed call from your own function of the request and the error.
///
/// It is never asked about [`Verdict::Invalid`](crate::Verdict::Invalid). Its answer is marked
/// [`Source::Static`] where the classifier has a place for that.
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
    A: Fn(&Req, &Error) -> Option<S::Response> + Clone,
    C: Classify<Req, S::Response> + Clone,
    Req: Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S::Future, A, C, Req>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture {
            inner: self.inner.call(request.clone()),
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
        request: Req,
        layer: AnswerLayer<A, C>,
    }
}

tower_ai_core::opaque_debug!(ResponseFuture<F, A, C, Req>);

impl<F, A, C, Req, Res, E> Future for ResponseFuture<F, A, C, Req>
where
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    A: Fn(&Req, &Error) -> Option<Res>,
    C: Classify<Req, Res>,
{
    type Output = Result<Res, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let AnswerLayer { answer, classifier } = &*this.layer;
        let judged = Judged::new(classifier, ready!(this.inner.poll(cx)));
        Poll::Ready(degrade(classifier, judged, Source::Static, |error| {
            answer(this.request, error)
        }))
    }
}
