//! An answer that is no use, as a failure.

use std::pin::Pin;
use std::task::{self, Poll, ready};

use pin_project_lite::pin_project;
use tower_ai_core::kit::Judged;
use tower_ai_core::{BoxError, Classify, Context, Error, Outcome, Plain, Verdict};
use tower_layer::Layer;
use tower_service::Service;

/// Puts each success through your check, and fails the call if that does.
///
/// The failure is `Transient` but not the service's fault, so retry asks again, a chain moves on, a
/// cache keeps nothing, and no circuit opens. It keeps the answer's usage, since that was paid for.
/// For another verdict, let the check fail with an [`Error`].
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower_ai_fallback::BoxError> {
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_ai_fallback::{Chain, ValidateLayer};
///
/// let quoting = |price: u32| service_fn(move |_: &str| async move { std::io::Result::Ok(price) });
/// let sane = ValidateLayer::new(|_: &&str, price: u32| match price {
///     0 => Err("the price is zero"),
///     _ => Ok(price),
/// });
/// let prices = Chain::builder()
///     .member("feed", sane.layer(quoting(0)))
///     .member("backup", sane.layer(quoting(42)))
///     .build()?;
/// assert_eq!(prices.oneshot("tea").await?, 42);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ValidateLayer<V, C = Plain> {
    check: V,
    classifier: C,
}

tower_ai_core::opaque_debug!(ValidateLayer<V, C>);

impl<V> ValidateLayer<V> {
    /// `check` is given the request and its answer, and returns the answer if it will do.
    pub fn new<Req, Res, E>(check: V) -> Self
    where
        V: Fn(&Req, Res) -> Result<Res, E>,
    {
        Self {
            check,
            classifier: Plain,
        }
    }
}

impl<V, C> ValidateLayer<V, C> {
    /// Sets what counts as a success, and so is checked. By default any `Ok` does.
    pub fn classifier<D>(self, classifier: D) -> ValidateLayer<V, D> {
        ValidateLayer {
            check: self.check,
            classifier,
        }
    }
}

impl<S, V: Clone, C: Clone> Layer<S> for ValidateLayer<V, C> {
    type Service = ValidateService<S, V, C>;

    fn layer(&self, inner: S) -> Self::Service {
        let layer = self.clone();
        ValidateService { inner, layer }
    }
}

/// The service that [`ValidateLayer`] makes.
#[derive(Clone)]
pub struct ValidateService<S, V, C = Plain> {
    inner: S,
    layer: ValidateLayer<V, C>,
}

tower_ai_core::opaque_debug!(ValidateService<S, V, C>);

impl<S, V, C, Req, E> Service<Req> for ValidateService<S, V, C>
where
    S: Service<Req, Error: Into<BoxError>>,
    V: Fn(&Req, S::Response) -> Result<S::Response, E> + Clone,
    E: Into<BoxError>,
    C: Classify<Req, S::Response> + Clone,
    Req: Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S::Future, V, C, Req>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let context = Context::current();
        ResponseFuture {
            answer: context.enter(|| self.inner.call(request.clone())),
            context,
            request,
            layer: self.layer.clone(),
        }
    }
}

pin_project! {
    /// The response future of [`ValidateService`].
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, V, C, Req> {
        #[pin]
        answer: F,
        context: Context,
        request: Req,
        layer: ValidateLayer<V, C>,
    }
}

tower_ai_core::opaque_debug!(ResponseFuture<F, V, C, Req>);

impl<F, V, C, Req, Res, E, Objection> Future for ResponseFuture<F, V, C, Req>
where
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    V: Fn(&Req, Res) -> Result<Res, Objection>,
    Objection: Into<BoxError>,
    C: Classify<Req, Res>,
{
    type Output = Result<Res, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = ready!(this.context.watch(|| this.answer.poll(cx)));
        let Judged {
            result, outcome, ..
        } = this.context.judge(&this.layer.classifier, result);
        let answer = result?;
        if !outcome.is_success() {
            return Poll::Ready(Ok(answer));
        }
        Poll::Ready(
            (this.layer.check)(this.request, answer).map_err(|objection| {
                let objection = objection.into();
                let verdict = objection
                    .downcast_ref()
                    .map_or(Verdict::Transient, Error::verdict);
                let outcome = Outcome::new(verdict)
                    .blameless()
                    .with_usage(outcome.usage());
                this.context.stamp(Error::new(outcome, objection))
            }),
        )
    }
}
