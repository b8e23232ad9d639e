use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{self, Poll, ready};

use pin_project_lite::pin_project;
use tokio::time::Instant;
use tower_ai_core::kit::{Judged, Loss};
use tower_ai_core::{
    Attempt, BoxError, Classify, Completion, Context, Error, Outcome, TimedOut, Verdict,
    opaque_debug,
};
use tracing::Span;

use crate::call::{CountedAs, EndedCall, STALL, excerpt, with_real_cost};
use crate::{Monitor, trace};

/// A call under way. Dropping it records the call, as abandoned if it has no outcome.
pub(crate) struct RunningCall {
    monitor: Monitor,
    pub(crate) span: Span,
    number: u64,
    call: EndedCall,
}

impl RunningCall {
    pub(crate) fn start(monitor: Monitor, span: Span) -> Self {
        let began = Instant::now();
        Self {
            number: monitor.begin(began),
            monitor,
            span,
            call: EndedCall::new(began),
        }
    }

    fn settle(&mut self, outcome: Option<&Outcome>) {
        self.call.counted_as = CountedAs::of(outcome, self.monitor.is_overall());
        self.call.verdict = outcome.map(Outcome::verdict);
        if let Some(usage) = outcome.and_then(Outcome::usage) {
            self.call.usage = Some(with_real_cost(usage));
        }
    }

    fn explain(&mut self, message: Option<String>, outcome: &Outcome) {
        let call = &mut self.call;
        call.message = message.map(excerpt);
        call.has_own_words =
            call.counted_as == CountedAs::Failed && outcome.was_sent() && !call.lost;
    }

    fn finish<Req, Res>(mut self, judged: &mut Judged<Res>, classifier: &impl Classify<Req, Res>) {
        self.settle(Some(&judged.outcome));
        match &mut judged.result {
            Ok(response) if judged.outcome.is_success() => {
                if self.monitor.is_overall()
                    && let Some(report) = classifier.report(response)
                    && report.is_degraded()
                {
                    self.stood_in_for(&report.attempts);
                }
                if let Some(completion) = classifier.completion(response) {
                    self.follow_stream(completion);
                }
                return;
            }
            Ok(_) => {}
            Err(error) => {
                self.call.timed_out = error.downcast_ref::<TimedOut>().is_some();
                self.call.lost =
                    !self.monitor.is_overall() && error.downcast_ref::<Loss>().is_some();
            }
        }
        if self.call.got().is_some() {
            self.explain(Some(judged.describe(classifier)), &judged.outcome);
        }
    }

    /// Takes as the cause the last attempt that was sent, or else the last that was rejected.
    fn stood_in_for(&mut self, attempts: &[Attempt]) {
        self.call.degraded = true;
        let was_sent = |attempt: &Attempt| attempt.verdict != Verdict::Rejected;
        if let Some(failed) = attempts.iter().max_by_key(|it| was_sent(it)) {
            self.call.failure_verdict = Some(failed.verdict);
            self.call.message = failed.error.clone().map(excerpt);
            self.call.has_own_words = was_sent(failed);
        }
    }

    fn follow_stream(mut self, completion: &Completion) {
        let now = Instant::now();
        self.call.first_token = Some(now - self.call.began);
        self.monitor.begin_stream(self.number, now, completion);
        let ended = completion.clone();
        completion.on_billed(move |outcome, usage| {
            self.settle(outcome);
            self.call.was_stalled = ended.silent_for() >= STALL;
            self.call.longest_silence = ended.longest_silence();
            self.call.usage = usage.map(with_real_cost).or(self.call.usage);
            if let Some(outcome) = outcome.filter(|it| !it.is_success()) {
                self.explain(ended.failure(), outcome);
            }
        });
    }
}

impl Drop for RunningCall {
    fn drop(&mut self) {
        let now = Instant::now();
        self.call.elapsed = now - self.call.began;
        trace::call_ended(&self.span, self.monitor.name(), &self.call);
        self.monitor.record(self.number, now, &self.call);
    }
}

pin_project! {
    /// The future of a [`HealthService`](crate::HealthService).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, C, Req> {
        #[pin]
        future: F,
        context: Context,
        classifier: C,
        running: Option<RunningCall>,
        request: PhantomData<fn(Req)>,
    }
}

opaque_debug!(ResponseFuture<F, C, Req>);

impl<F, C, Req> ResponseFuture<F, C, Req> {
    pub(crate) fn new(future: F, context: Context, classifier: C, running: RunningCall) -> Self {
        Self {
            future,
            context,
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

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = {
            let _entered = this.running.as_ref().map(|running| running.span.enter());
            ready!(this.context.watch(|| this.future.poll(cx)))
        };
        let mut judged = this.context.judge(this.classifier, result);
        if let Some(running) = this.running.take() {
            running.finish(&mut judged, this.classifier);
        }
        Poll::Ready(judged.result)
    }
}
