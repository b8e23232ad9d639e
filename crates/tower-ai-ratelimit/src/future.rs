use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_ai_core::kit::Judged;
use tower_ai_core::{BoxError, Classify, Deadline, Error};
use tower_service::Service;

use crate::Permit;
use crate::queue::Place;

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

struct Unsent<S, Req> {
    service: S,
    request: Req,
    line: Pin<Box<dyn Future<Output = Result<Permit, Error>> + Send>>,
    /// The inner service was not ready when the call was admitted.
    held_up: bool,
}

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

    pub(crate) fn queued(place: Place, service: S, request: Req, classifier: C) -> Self {
        let unsent = Unsent {
            service,
            request,
            line: Box::pin(place.wait()),
            held_up: false,
        };
        let unsent = Some(Box::new(unsent));
        Self {
            inner: None,
            permit: None,
            unsent,
            rejection: None,
            classifier,
        }
    }

    pub(crate) fn rejected(rejection: Error, classifier: C) -> Self {
        Self {
            inner: None,
            permit: None,
            unsent: None,
            rejection: Some(rejection),
            classifier,
        }
    }
}

impl<S: Service<Req, Error: Into<BoxError>> + Clone, Req> Unsent<S, Req> {
    /// Ready once `slot` holds a permit and the inner service is ready too.
    fn poll_admitted(
        &mut self,
        slot: &mut Option<Permit>,
        classifier: &impl Classify<Req, S::Response>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        loop {
            let mut permit = match slot.take() {
                Some(permit) => permit,
                None => ready!(self.line.as_mut().poll(cx))?,
            };
            permit.set_sent(false);
            if self
                .service
                .poll_ready(cx)
                .map_err(Error::wrap)?
                .is_pending()
            {
                self.held_up = true;
                *slot = Some(permit);
                return Poll::Pending;
            }
            // Calls admitted in different windows must not leave together when a backlog clears.
            if !std::mem::take(&mut self.held_up) || permit.renew() {
                permit.set_sent(true);
                *slot = Some(permit);
                return Poll::Ready(Ok(()));
            }
            self.service = self.service.clone();
            let deadline = Deadline::effective(classifier.deadline(&self.request));
            self.line = Box::pin(permit.requeue(deadline)?.wait());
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
            let call = |Unsent {
                            mut service,
                            request,
                            ..
                        }: Unsent<S, Req>| service.call(request);
            this.inner
                .set(this.unsent.take().map(|unsent| call(*unsent)));
        }
        let Some(inner) = this.inner.as_pin_mut() else {
            return Poll::Ready(Err(this.rejection.take().expect("polled after completion")));
        };
        let judged = Judged::new(this.classifier, ready!(inner.poll(cx)));
        if let Some(permit) = this.permit.take() {
            match judged.completion(this.classifier) {
                Some(completion) => permit.record_on(&judged.outcome, completion),
                None => permit.record(judged.outcome),
            }
        }
        Poll::Ready(judged.result)
    }
}
