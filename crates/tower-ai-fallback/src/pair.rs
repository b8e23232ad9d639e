//! A second service for when the first fails.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use pin_project_lite::pin_project;
use tower_ai_core::kit::{Local, ReadyCall, Shared, Spare};
use tower_ai_core::{BoxError, Classify, Context, Error, Plain};
use tower_layer::Layer;
use tower_service::Service;

use crate::outcomes::Outcomes;

/// Sends a request to a second service when the inner one fails.
///
/// Reports and errors call them `primary` and `fallback`. Unlike a [`Chain`](crate::Chain) it passes
/// on the inner service's backpressure, and a success allocates nothing and leaves no report.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// use std::io;
/// use tower::{ServiceBuilder, ServiceExt, service_fn};
/// use tower_ai_fallback::FallbackLayer;
///
/// let replica = service_fn(|_: u32| async { io::Result::Ok("from the replica") });
/// let db = ServiceBuilder::new()
///     .layer(FallbackLayer::new(replica))
///     .service_fn(|_: u32| async { Err(io::Error::other("down")) });
/// assert_eq!(db.oneshot(1).await.unwrap(), "from the replica");
/// # }
/// ```
pub struct FallbackLayer<B, C = Plain> {
    backup: Shared<Spare<B>>,
    classifier: C,
}

tower_ai_core::opaque_debug!(FallbackLayer<B, C>);

impl<B: Clone> FallbackLayer<B> {
    /// Falls back to `backup`.
    pub fn new(backup: B) -> Self {
        Self {
            backup: Shared::new(Spare::new(backup)),
            classifier: Plain,
        }
    }
}

impl<B, C> FallbackLayer<B, C> {
    /// Sets what counts as a failure. By default any `Err` does.
    pub fn classifier<D>(self, classifier: D) -> FallbackLayer<B, D> {
        FallbackLayer {
            backup: self.backup,
            classifier,
        }
    }
}

impl<B, C: Clone> Clone for FallbackLayer<B, C> {
    fn clone(&self) -> Self {
        Self {
            backup: self.backup.clone(),
            classifier: self.classifier.clone(),
        }
    }
}

impl<S, B, C: Clone> Layer<S> for FallbackLayer<B, C> {
    type Service = FallbackService<S, B, C>;

    fn layer(&self, inner: S) -> Self::Service {
        FallbackService {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`FallbackLayer`] makes.
#[derive(Clone)]
pub struct FallbackService<S, B, C = Plain> {
    inner: S,
    layer: FallbackLayer<B, C>,
}

tower_ai_core::opaque_debug!(FallbackService<S, B, C>);

impl<S, B, C, Req> Service<Req> for FallbackService<S, B, C>
where
    S: Service<Req, Error: Into<BoxError>>,
    B: Service<Req, Response = S::Response, Error: Into<BoxError>> + Clone,
    C: Classify<Req, S::Response> + Clone,
    Req: Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S::Future, B, B::Future, C, Req, S::Response>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let context = Context::current();
        ResponseFuture {
            first: Some(context.enter(|| self.inner.call(request.clone()))),
            context,
            second: None,
            request,
            backup: self.layer.backup.local(),
            classifier: self.layer.classifier.clone(),
        }
    }
}

pin_project! {
    /// The response future of [`FallbackService`].
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, B, G, C, Req, Res> {
        #[pin]
        first: Option<F>,
        second: Option<Box<Second<B, G, Req, Res>>>,
        context: Context,
        request: Req,
        backup: Local<Spare<B>>,
        classifier: C,
    }
}

tower_ai_core::opaque_debug!(ResponseFuture<F, B, G, C, Req, Res>);

struct Second<B, G, Req, Res> {
    call: Pin<Box<ReadyCall<B, Req, G>>>,
    outcomes: Outcomes<Res>,
}

impl<F, B, G, C, Req, Res, E, E2> Future for ResponseFuture<F, B, G, C, Req, Res>
where
    F: Future<Output = Result<Res, E>>,
    G: Future<Output = Result<Res, E2>>,
    B: Service<Req, Response = Res, Error = E2, Future = G> + Clone,
    E: Into<BoxError>,
    E2: Into<BoxError>,
    C: Classify<Req, Res>,
    Req: Clone,
{
    type Output = Result<Res, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (classifier, request) = (&*this.classifier, &*this.request);
        if let Some(first) = this.first.as_mut().as_pin_mut() {
            let result = ready!(this.context.watch(|| first.poll(cx)));
            let judged = this.context.judge(classifier, result);
            if judged.outcome.is_success() {
                return Poll::Ready(judged.result);
            }
            this.first.set(None);
            *this.context = this.context.for_another_call();
            let mut outcomes = Outcomes::new(*this.context);
            if let Some(result) =
                outcomes.visit(classifier, request, &Arc::from("primary"), true, judged)
            {
                return Poll::Ready(result);
            }
            let call = || Box::pin(ReadyCall::new(this.backup.get(), request.clone()));
            let call = this.context.enter(call);
            *this.second = Some(Box::new(Second { call, outcomes }));
        }
        let Second { call, outcomes } =
            &mut **this.second.as_mut().expect("polled after completion");
        let result = ready!(this.context.watch(|| call.as_mut().poll(cx)));
        let judged = this.context.judge(classifier, result);
        let result = outcomes.visit(classifier, request, &Arc::from("fallback"), false, judged);
        Poll::Ready(result.unwrap_or_else(|| outcomes.end(classifier)))
    }
}
