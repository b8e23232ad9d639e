use std::pin::Pin;
use std::task::{self, Poll, ready};

use pin_project_lite::pin_project;
use tower_ai_core::kit::BodyEnd;
use tower_ai_core::{BoxError, Classify, Context, Error, Outcome};
use tower_service::Service;

use crate::Permit;
use crate::unsent::Unsent;

pin_project! {
    /// The response future of [`RateLimitService`](crate::RateLimitService).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, F, C, Req> {
        #[pin]
        inner: Option<F>,
        permit: Option<Permit>,
        unsent: Option<Box<Unsent<S, Req>>>,
        rejection: Option<Error>,
        context: Context,
        classifier: C,
    }
}

tower_ai_core::opaque_debug!(ResponseFuture<S, F, C, Req>);

impl<S, F, C, Req> ResponseFuture<S, F, C, Req> {
    #[inline]
    pub(crate) fn called(inner: F, permit: Permit, context: Context, classifier: C) -> Self {
        Self {
            inner: Some(inner),
            permit: Some(permit),
            unsent: None,
            rejection: None,
            context,
            classifier,
        }
    }

    #[inline]
    pub(crate) fn unsent(
        call: Result<Box<Unsent<S, Req>>, Error>,
        context: Context,
        classifier: C,
    ) -> Self {
        let (unsent, rejection) = match call {
            Ok(unsent) => (Some(unsent), None),
            Err(rejection) => (None, Some(context.stamp(rejection))),
        };
        Self {
            inner: None,
            permit: None,
            unsent,
            rejection,
            context,
            classifier,
        }
    }
}

impl<S, F, C, Req, Res, E> Future for ResponseFuture<S, F, C, Req>
where
    S: Service<Req, Response = Res, Error = E, Future = F> + Clone,
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    C: Classify<Req, Res>,
{
    type Output = Result<Res, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(unsent) = this.unsent {
            let admitted = ready!(unsent.poll_admitted(this.permit, this.classifier, cx));
            admitted.map_err(|error| this.context.stamp(error))?;
            this.inner
                .set(this.unsent.take().map(|unsent| unsent.send()));
        }
        let Some(inner) = this.inner.as_pin_mut() else {
            return Poll::Ready(Err(this.rejection.take().expect("polled after completion")));
        };
        let result = ready!(this.context.watch(|| inner.poll(cx)));
        let judged = this.context.judge(this.classifier, result);
        if let Some(completion) = judged.completion(this.classifier) {
            if let Some(permit) = this.permit.take() {
                permit.record_on(&judged.outcome, completion);
            }
        } else if let Some(permit) = this.permit
            && permit.has_use_for(&judged.outcome)
        {
            finish(this.permit, this.context, &judged.outcome);
        }
        Poll::Ready(judged.result)
    }
}

/// Records the call now, or holds its place until the body ends if a server's layer can say when.
#[inline(never)]
fn finish(permit: &mut Option<Permit>, context: &Context, outcome: &Outcome) {
    let Some(mut permit) = permit.take() else {
        return;
    };
    if outcome.is_success()
        && permit.holds_place()
        && let Some(end) = BodyEnd::of(context)
    {
        permit.hold_until(*outcome, &end);
    } else {
        permit.finish(outcome);
    }
}
