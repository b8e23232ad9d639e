use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};
use tower_ai_core::kit::{Judged, Spare, after};
use tower_ai_core::{BoxError, Classify, Context, Error};
use tower_service::Service;

use super::delay::HedgeDelay;
use crate::release::release_reply;
use crate::{Event, RetryPolicy};

pin_project! {
    /// The response future of [`HedgeService`](super::HedgeService).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, F, C, Req, Res> {
        #[pin]
        first: Option<F>,
        #[pin]
        timer: Option<Sleep>,
        // The service for a hedge that is due, until it is ready.
        readying: Option<Box<S>>,
        second: Option<Pin<Box<F>>>,
        // The failure of one call while the other still runs.
        failed: Option<Box<Judged<Res>>>,
        request: Option<Req>,
        context: Context,
        started: Instant,
        parts: Arc<HedgeParts<S>>,
        classifier: C,
    }
}

tower_ai_core::opaque_debug!(ResponseFuture<S, F, C, Req, Res>);

impl<S, F, C, Req, Res> ResponseFuture<S, F, C, Req, Res> {
    pub(super) fn new(
        first: F,
        request: Req,
        context: Context,
        parts: Arc<HedgeParts<S>>,
        classifier: C,
    ) -> Self {
        Self {
            first: Some(first),
            timer: None,
            readying: None,
            second: None,
            failed: None,
            request: Some(request),
            context,
            started: Instant::now(),
            parts,
            classifier,
        }
    }
}

impl<S, F, C, Req, Res> ResponseFuture<S, F, C, Req, Res>
where
    S: Service<Req, Future = F> + Clone,
    C: Classify<Req, Res>,
{
    /// Ready once, when the hedge is sent or forgone. It is paid for only if it is sent.
    fn poll_hedge(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<()> {
        let mut this = self.project();
        let Some(request) = this.request.as_ref() else {
            return Poll::Pending;
        };
        if this.timer.is_none() {
            let due = after(*this.started, this.parts.delay.get());
            this.timer.set(Some(sleep_until(due)));
        }
        if let Some(timer) = this.timer.as_pin_mut() {
            ready!(timer.poll(cx));
        }
        let spare = || Box::new(this.parts.spare.get());
        let context = *this.context;
        let poll_ready = || this.readying.get_or_insert_with(spare).poll_ready(cx);
        let send = context.repeat(this.classifier, request).allows_hedge()
            && ready!(context.enter(poll_ready)).is_ok()
            && this.parts.policy.pay();
        if let Some((mut service, request)) = this.readying.take().zip(this.request.take())
            && send
        {
            let after = this.started.elapsed();
            this.parts.policy.record(Event::Hedged { after });
            *this.second = Some(Box::pin(context.enter(|| service.call(request))));
        }
        Poll::Ready(())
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

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        loop {
            let mut this = self.as_mut().project();
            let (result, is_hedge) = if let Some(Poll::Ready(result)) = this
                .first
                .as_mut()
                .as_pin_mut()
                .map(|first| this.context.watch(|| first.poll(cx)))
            {
                this.first.set(None);
                (result, false)
            } else if let Some(Poll::Ready(result)) = this
                .second
                .as_mut()
                .map(|second| this.context.watch(|| second.as_mut().poll(cx)))
            {
                *this.second = None;
                (result, true)
            } else {
                ready!(self.as_mut().poll_hedge(cx));
                continue;
            };

            let mut judged = this.context.judge(this.classifier, result);
            if judged.outcome.is_success() {
                // When the hedge wins, the first call took at least this long too.
                this.parts.delay.observe(this.started.elapsed());
                if is_hedge {
                    this.parts.policy.record(Event::HedgeWon);
                }
            } else if this.first.is_some() || this.second.is_some() {
                release_reply(this.classifier, &mut judged);
                *this.failed = Some(Box::new(judged));
                continue;
            }
            this.first.set(None);
            *this.readying = None;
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
    let (before, last) = (earlier.outcome, later.outcome);
    // A retry further out would undercut a hint that only the earlier call got.
    let loses_hint = before.retry_after().is_some()
        && !before.is_own_rejection()
        && last.retry_after().is_none()
        && last.is_retryable();
    let mut kept = if last.is_own_rejection() || loses_hint {
        earlier
    } else {
        later
    };
    if before.was_sent() || last.was_sent() {
        kept.mark_sent();
    }
    if let Some(report) = kept.report(classifier) {
        report.prepend(attempts);
    }
    kept.result
}

pub(super) struct HedgeParts<S> {
    pub(super) delay: HedgeDelay,
    pub(super) policy: RetryPolicy,
    pub(super) spare: Spare<S>,
}
