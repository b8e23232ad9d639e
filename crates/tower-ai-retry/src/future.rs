use std::pin::Pin;
use std::task::{self, Poll, ready};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower_ai_core::kit::{Bounded, Local, ReadyCall, Spare};
use tower_ai_core::{BoxError, Classify, Context, Error};
use tower_service::Service;

use crate::RetryPolicy;
use crate::progress::{Next, Progress};

pin_project! {
    /// The response future of [`RetryService`](crate::RetryService).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, F, C, Req, Res> {
        #[pin]
        first: Option<F>,
        // Boxed, so that a call that succeeds at once moves a small future.
        later: Option<Box<Later<S, F, Req, Res>>>,
        context: Context,
        // No layer further out counts the request in the same budget.
        is_new: bool,
        request: Req,
        parts: Local<RetryParts<S>>,
        classifier: C,
    }
}

tower_ai_core::opaque_debug!(ResponseFuture<S, F, C, Req, Res>);

struct Later<S, F, Req, Res> {
    progress: Progress<Res>,
    step: RetryStep<S, F, Req>,
}

enum RetryStep<S, F, Req> {
    Sleeping(Pin<Box<Sleep>>),
    Calling(Pin<Box<Bounded<ReadyCall<S, Req, F>>>>),
}

impl<S, F, C, Req, Res> ResponseFuture<S, F, C, Req, Res> {
    #[inline]
    pub(crate) fn new(
        first: F,
        request: Req,
        context: Context,
        is_new: bool,
        parts: Local<RetryParts<S>>,
        classifier: C,
    ) -> Self {
        Self {
            first: Some(first),
            later: None,
            context,
            is_new,
            request,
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
    Req: Clone,
{
    type Output = Result<Res, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(first) = this.first.as_mut().as_pin_mut() {
            let policy = &this.parts.policy;
            let result = ready!(this.context.watch(|| first.poll(cx)));
            let judged = this.context.judge(this.classifier, result);
            policy.first_attempt_ended(*this.is_new);
            if judged.outcome.is_success() {
                return Poll::Ready(judged.result);
            }
            // A finished future may still hold a permit, as `ConcurrencyLimit`'s does.
            this.first.set(None);
            let mut progress = Progress::new(*this.context, this.classifier, this.request);
            match progress.advance(policy, this.classifier, this.request, judged) {
                Next::Return(result) => return Poll::Ready(result),
                Next::Sleep(wait) => {
                    let step = RetryStep::Sleeping(Box::pin(sleep(wait)));
                    *this.later = Some(Box::new(Later { progress, step }));
                }
            }
        }
        let later = this.later.as_mut().expect("polled after completion");
        later.poll(this.parts, this.classifier, this.request, cx)
    }
}

impl<S, F, Req, Res, E> Later<S, F, Req, Res>
where
    S: Service<Req, Response = Res, Error = E, Future = F> + Clone,
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    Req: Clone,
{
    fn poll(
        &mut self,
        parts: &RetryParts<S>,
        classifier: &impl Classify<Req, Res>,
        request: &Req,
        cx: &mut task::Context<'_>,
    ) -> Poll<Result<Res, Error>> {
        loop {
            self.step = match &mut self.step {
                RetryStep::Sleeping(sleep) => {
                    ready!(sleep.as_mut().poll(cx));
                    if let Some(result) = self.progress.stop_if_spent(classifier, request) {
                        return Poll::Ready(result);
                    }
                    let context = self.progress.start_attempt(&parts.policy);
                    let call = context.enter(|| ReadyCall::new(parts.spare.get(), request.clone()));
                    RetryStep::Calling(Box::pin(self.progress.bound(call)))
                }
                RetryStep::Calling(call) => {
                    let judged = ready!(self.progress.poll_attempt(classifier, call.as_mut(), cx));
                    match self
                        .progress
                        .advance(&parts.policy, classifier, request, judged)
                    {
                        Next::Return(result) => return Poll::Ready(result),
                        Next::Sleep(wait) => RetryStep::Sleeping(Box::pin(sleep(wait))),
                    }
                }
            };
        }
    }
}

/// What a call needs only if its first attempt fails.
pub(crate) struct RetryParts<S> {
    pub(crate) policy: RetryPolicy,
    pub(crate) spare: Spare<S>,
}
