//! A call on its way from the line to the inner service.

use std::pin::Pin;
use std::task::{self, Poll, ready};

use tower_ai_core::{BoxError, Classify, Context, Deadline, Error, Patience};
use tower_service::Service;

use crate::admission::AdmissionRecord;
use crate::place::PlaceInLine;
use crate::{Cost, Limiter, Permit};

pub(crate) struct Unsent<S, Req> {
    service: S,
    request: Req,
    context: Context,
    line: Pin<Box<dyn Future<Output = Result<Permit, Error>> + Send>>,
    /// The inner service was not ready when the call was admitted.
    held_up: bool,
}

impl<S: Service<Req, Error: Into<BoxError>> + Clone, Req> Unsent<S, Req> {
    /// Takes a place in line, or says why there is none.
    #[cold]
    pub(crate) fn join(
        service: &mut S,
        limiter: &Limiter,
        cost: Cost,
        classifier: &impl Classify<Req, S::Response>,
        request: Req,
        context: Context,
    ) -> Result<Box<Self>, Error> {
        // Waiting or rejecting while the inner service is ready would starve its other callers.
        *service = service.clone();
        let deadline = Deadline::effective(classifier.deadline(&request));
        let place = limiter.join(cost, deadline, &context)?;
        Ok(Box::new(Self {
            service: service.clone(),
            request,
            context,
            line: Box::pin(place.wait()),
            held_up: false,
        }))
    }

    pub(crate) fn send(mut self) -> S::Future {
        self.context.enter(|| self.service.call(self.request))
    }

    /// Ready once `slot` holds a permit and the inner service is ready too.
    #[cold]
    pub(crate) fn poll_admitted(
        &mut self,
        slot: &mut Option<Permit>,
        classifier: &impl Classify<Req, S::Response>,
        cx: &mut task::Context<'_>,
    ) -> Poll<Result<(), Error>> {
        loop {
            let mut permit = match slot.take() {
                Some(permit) => permit,
                None => ready!(self.line.as_mut().poll(cx))?,
            };
            permit.set_sent(false);
            let readiness = self.context.enter(|| self.service.poll_ready(cx));
            if readiness.map_err(Error::wrap)?.is_pending() {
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
            self.line = Box::pin(permit.requeue(deadline, self.context.patience())?.wait());
        }
    }
}

impl Permit {
    /// Gives the share back and takes a new place in the queue.
    pub(crate) fn requeue(
        self,
        deadline: Option<Deadline>,
        patience: Patience,
    ) -> Result<PlaceInLine, Error> {
        let (core, AdmissionRecord { branch, cost, .. }) = (self.core.clone(), self.receipt);
        drop(self);
        let mut place = PlaceInLine::take(core, branch, cost, deadline, patience)?;
        place.is_counted = true;
        Ok(place)
    }
}
