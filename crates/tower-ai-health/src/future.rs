use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower_ai_core::kit::Judged;
use tower_ai_core::{BoxError, Classify, Error, Outcome, TimedOut, Usage, opaque_debug};
use tracing::Span;

use crate::call::{Call, Tally, excerpt};
use crate::{Monitor, trace};

/// A call under way. Dropping it records the call, as abandoned if it has no outcome.
pub(crate) struct Running {
    monitor: Monitor,
    pub(crate) span: Span,
    started: Instant,
    call: Call,
}

impl Running {
    pub(crate) fn start(monitor: Monitor, span: Span) -> Self {
        Self {
            monitor,
            span,
            started: Instant::now(),
            call: Call {
                tally: Tally::Abandoned,
                verdict: None,
                elapsed: Duration::ZERO,
                first_token: None,
                timed_out: false,
                degraded: false,
                usage: None,
                message: None,
            },
        }
    }

    fn settle(&mut self, outcome: Option<&Outcome>) {
        self.call.tally = Tally::of(outcome, self.monitor.is_overall());
        self.call.verdict = outcome.map(Outcome::verdict);
        if let Some(usage) = outcome.and_then(Outcome::usage) {
            self.call.usage = Some(with_real_cost(usage));
        }
    }

    fn answered<Req, Res>(
        mut self,
        judged: &mut Judged<Res>,
        classifier: &impl Classify<Req, Res>,
    ) {
        self.settle(Some(&judged.outcome));
        match &mut judged.result {
            Ok(response) if judged.outcome.is_success() => {
                self.call.degraded = self.monitor.is_overall()
                    && (classifier.report(response)).is_some_and(|report| report.is_degraded());
                if let Some(completion) = classifier.completion(response) {
                    self.call.first_token = Some(self.started.elapsed());
                    completion.on_end(move |outcome| self.settle(outcome));
                }
            }
            Ok(_) => {}
            Err(error) => {
                self.call.timed_out = error.downcast_ref::<TimedOut>().is_some();
                self.call.message = (self.call.tally == Tally::Failed).then(|| excerpt(error));
            }
        }
    }
}

/// One NaN would spoil the total for good.
fn with_real_cost(mut usage: Usage) -> Usage {
    usage.cost = usage
        .cost
        .filter(|cost| (0.0..f64::INFINITY).contains(cost));
    usage
}

impl Drop for Running {
    fn drop(&mut self) {
        let now = Instant::now();
        self.call.elapsed = now - self.started;
        trace::call_ended(&self.span, self.monitor.name(), &self.call);
        self.monitor.record(now, &self.call);
    }
}

pin_project! {
    /// The future of a [`HealthService`](crate::HealthService).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, C, Req> {
        #[pin]
        future: F,
        classifier: C,
        running: Option<Running>,
        request: PhantomData<fn(Req)>,
    }
}

opaque_debug!(ResponseFuture<F, C, Req>);

impl<F, C, Req> ResponseFuture<F, C, Req> {
    pub(crate) fn new(future: F, classifier: C, running: Running) -> Self {
        Self {
            future,
            classifier,
            running: Some(running),
            request: PhantomData,
        }
    }
}

impl<F, C, Req, Res, E> Future for ResponseFuture<F, C, Req>
where
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    C: Classify<Req, Res>,
{
    type Output = Result<Res, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = {
            let _entered = this.running.as_ref().map(|running| running.span.enter());
            ready!(this.future.poll(cx))
        };
        let mut judged = Judged::new(this.classifier, result);
        if let Some(running) = this.running.take() {
            running.answered(&mut judged, this.classifier);
        }
        Poll::Ready(judged.result)
    }
}
