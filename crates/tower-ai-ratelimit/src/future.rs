use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_ai_core::kit::Judged;
use tower_ai_core::{BoxError, Classify, Error};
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
        classifier: C,
    }
}

tower_ai_core::opaque_debug!(ResponseFuture<S, F, C, Req>);

impl<S, F, C, Req> ResponseFuture<S, F, C, Req> {
    #[inline]
    pub(crate) fn called(inner: F, permit: Permit, classifier: C) -> Self {
        Self {
            inner: Some(inner),
            permit: Some(permit),
            unsent: None,
            rejection: None,
            classifier,
        }
    }

    #[inline]
    pub(crate) fn unsent(call: Result<Box<Unsent<S, Req>>, Error>, classifier: C) -> Self {
        let (unsent, rejection) = match call {
            Ok(unsent) => (Some(unsent), None),
            Err(rejection) => (None, Some(rejection)),
        };
        Self {
            inner: None,
            permit: None,
            unsent,
            rejection,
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
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(unsent) = this.unsent {
            ready!(unsent.poll_admitted(this.permit, this.classifier, cx))?;
            this.inner
                .set(this.unsent.take().map(|unsent| unsent.send()));
        }
        let Some(inner) = this.inner.as_pin_mut() else {
            return Poll::Ready(Err(this.rejection.take().expect("polled after completion")));
        };
        let judged = Judged::new(this.classifier, ready!(inner.poll(cx)));
        if let Some(completion) = judged.completion(this.classifier) {
            if let Some(permit) = this.permit.take() {
                permit.record_on(&judged.outcome, completion);
            }
        } else if let Some(permit) = this.permit
            && permit.has_use_for(&judged.outcome)
        {
            permit.finish(&judged.outcome);
        }
        Poll::Ready(judged.result)
    }
}
