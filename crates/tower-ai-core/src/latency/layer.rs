use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower_layer::Layer;
use tower_service::Service;

use super::Latency;
use crate::kit::{Signs, lock};
use crate::{BoxError, Classify, Context, Error, Outcome, Plain, Verdict};

/// Times a service's calls for a [`Latency`].
///
/// Put it beneath any limiter, or a wait in the queue looks like a slow service.
#[derive(Clone, Debug)]
pub struct LatencyLayer<C = Plain> {
    latency: Latency,
    classifier: C,
}

impl LatencyLayer {
    /// Teaches `latency`.
    pub fn new(latency: Latency) -> Self {
        Self {
            latency,
            classifier: Plain,
        }
    }
}

impl<C> LatencyLayer<C> {
    /// Sets what counts as an answer. By default any `Ok` does.
    pub fn classifier<D>(self, classifier: D) -> LatencyLayer<D> {
        LatencyLayer {
            latency: self.latency,
            classifier,
        }
    }
}

impl<S, C: Clone> Layer<S> for LatencyLayer<C> {
    type Service = LatencyService<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        LatencyService {
            inner,
            layer: self.clone(),
        }
    }
}

/// The service that [`LatencyLayer`] makes.
#[derive(Clone, Debug)]
pub struct LatencyService<S, C = Plain> {
    inner: S,
    layer: LatencyLayer<C>,
}

impl<S, C, Req> Service<Req> for LatencyService<S, C>
where
    S: Service<Req, Error: Into<BoxError>>,
    C: Classify<Req, S::Response> + Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = LatencyFuture<S::Future, C, Req>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(Error::wrap)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let LatencyLayer {
            latency,
            classifier,
        } = self.layer.clone();
        let sent = Instant::now();
        let context = Context::current();
        let unheard = Some(lock(&latency.0).begin(sent, context.caller()));
        LatencyFuture {
            stopwatch: Stopwatch {
                latency,
                sent,
                unheard,
            },
            inner: context.enter(|| self.inner.call(request)),
            context,
            classifier,
            request: PhantomData,
        }
    }
}

/// One call's time. Dropping it says that the caller gave up.
struct Stopwatch {
    latency: Latency,
    sent: Instant,
    /// The call's number, until the service responds to it.
    unheard: Option<u64>,
}

impl Stopwatch {
    fn note_alive(&mut self) {
        if let Some(number) = self.unheard.take() {
            lock(&self.latency.0).heard(number, self.sent);
        }
    }

    fn stop(&mut self, outcome: &Outcome) {
        let (took, mut tracker) = (self.sent.elapsed(), lock(&self.latency.0));
        if outcome.is_success() {
            tracker.samples.add(took);
        }
        match self.unheard.take() {
            Some(number) if outcome.is_success() => tracker.heard(number, self.sent),
            Some(number) if outcome.verdict() == Verdict::Transient => tracker.fail(number, took),
            // A refusal is no evidence either way: it may come from a gateway before a hung model.
            Some(number) => tracker.fail(number, Duration::ZERO),
            None => {}
        }
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        if let Some(number) = self.unheard {
            lock(&self.latency.0).give_up(number, self.sent.elapsed());
        }
    }
}

pin_project! {
    /// The response future of [`LatencyService`].
    #[must_use = "futures do nothing unless polled"]
    pub struct LatencyFuture<F, C, Req> {
        #[pin]
        inner: F,
        context: Context,
        stopwatch: Stopwatch,
        classifier: C,
        request: PhantomData<fn(Req)>,
    }
}

crate::opaque_debug!(LatencyFuture<F, C, Req>);

impl<F, C, Req, Res, E> Future for LatencyFuture<F, C, Req>
where
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    C: Classify<Req, Res>,
{
    type Output = Result<Res, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        // Ending the call here lets every layer above count it, as none could if it were dropped.
        if let Some(loss) = Signs::with(|signs| signs.lost) {
            return Poll::Ready(Err(loss.error()));
        }
        let mut beneath = Signs::NONE;
        let polled = beneath.watch(|| this.context.watch(|| this.inner.poll(cx)));
        if beneath.is_alive {
            this.stopwatch.note_alive();
        }
        Signs::with(|signs| {
            signs.sent = polled.is_pending().then_some(this.stopwatch.sent);
            signs.is_alive = polled.is_pending() && this.stopwatch.unheard.is_none();
        });
        let judged = this.context.judge(this.classifier, ready!(polled));
        this.stopwatch.stop(&judged.outcome);
        Poll::Ready(judged.result)
    }
}
