use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};
use tower_ai_core::kit::{Judged, ReadyCall, after};
use tower_ai_core::{BoxError, Classify, Error, Repeat, Verdict};
use tower_service::Service;

use super::Parts;

pin_project! {
    /// The response future of [`HedgeService`](super::HedgeService).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, F, C, Req, Res> {
        #[pin]
        first: Option<F>,
        #[pin]
        timer: Option<Sleep>,
        second: Option<Pin<Box<ReadyCall<S, Req, F>>>>,
        // The failure of one call while the other still runs.
        failed: Option<Box<Judged<Res>>>,
        request: Option<Req>,
        started: Instant,
        parts: Arc<Parts<S>>,
        classifier: C,
    }
}

tower_ai_core::opaque_debug!(ResponseFuture<S, F, C, Req, Res>);

impl<S, F, C, Req, Res> ResponseFuture<S, F, C, Req, Res> {
    pub(super) fn new(first: F, request: Req, parts: Arc<Parts<S>>, classifier: C) -> Self {
        parts.policy.credit_for_hedge();
        Self {
            first: Some(first),
            timer: None,
            second: None,
            failed: None,
            request: Some(request),
            started: Instant::now(),
            parts,
            classifier,
        }
    }
}

impl<S, F, C, Req, Res, E> Future for ResponseFuture<S, F, C, Req, Res>
where
    S: Service<Req, Response = Res, Error = E, Future = F> + Clone,
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    C: Classify<Req, Res>,
{
    type Output = Result<Res, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            let result = if let Some(Poll::Ready(result)) =
                this.first.as_mut().as_pin_mut().map(|first| first.poll(cx))
            {
                this.first.set(None);
                result
            } else if let Some(Poll::Ready(result)) =
                this.second.as_mut().map(|second| second.as_mut().poll(cx))
            {
                *this.second = None;
                result
            } else {
                if this.request.is_some() && this.timer.is_none() {
                    this.timer.set(Some(sleep_until(after(
                        *this.started,
                        this.parts.delay.get(),
                    ))));
                }
                if this
                    .timer
                    .as_mut()
                    .as_pin_mut()
                    .is_none_or(|timer| timer.poll(cx).is_pending())
                {
                    return Poll::Pending;
                }
                this.timer.set(None);
                if let Some(request) = this.request.take()
                    && this.classifier.repeat(&request) == Repeat::Always
                    && this.parts.policy.pay()
                {
                    tracing::info!(after = ?this.started.elapsed(), "hedging");
                    *this.second = Some(Box::pin(ReadyCall::new(this.parts.spare.get(), request)));
                }
                continue;
            };

            let judged = Judged::new(this.classifier, result);
            if judged.outcome.is_success() {
                // When the hedge wins, the first call took at least this long too.
                this.parts.delay.observe(this.started.elapsed());
            } else if this.first.is_some() || this.second.is_some() {
                *this.failed = Some(Box::new(judged));
                continue;
            }
            this.first.set(None);
            *this.second = None;
            return Poll::Ready(match this.failed.take() {
                Some(earlier) => merge(this.classifier, *earlier, judged),
                None => judged.result,
            });
        }
    }
}

/// The more telling of two results, with the attempts of both.
fn merge<Req, Res>(
    classifier: &impl Classify<Req, Res>,
    mut earlier: Judged<Res>,
    mut later: Judged<Res>,
) -> Result<Res, Error> {
    let mut attempts = earlier.take_attempts(classifier);
    attempts.extend(later.take_attempts(classifier));
    let mut kept = if later.outcome.verdict() == Verdict::Rejected {
        earlier
    } else {
        later
    };
    if let Some(report) = kept.report(classifier) {
        report.prepend(attempts);
    }
    kept.result
}
