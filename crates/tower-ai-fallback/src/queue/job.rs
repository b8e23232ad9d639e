//! One deferred request, and how it ends.

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;
use tower_ai_core::kit::{Judged, after};
use tower_ai_core::{Attempt, Error, Repeat, Report, Verdict};

use super::Ticket;
use super::backend::Backend;
use crate::erased::DynClassifier;

pub(super) struct DeferredJob<Req, Res> {
    pub(super) id: u64,
    pub(super) group: u64,
    pub(super) request: Req,
    /// What was said of repeating it when it was submitted.
    pub(super) repeat: Repeat,
    pub(super) expires: Instant,
    /// When the hint of its last failure ends.
    pub(super) not_before: Instant,
    last_failure: String,
    attempts: Vec<Attempt>,
    reply: oneshot::Sender<Result<Res, Error>>,
    place: OwnedSemaphorePermit,
}

impl<Req, Res> DeferredJob<Req, Res> {
    pub(super) fn new(
        id: u64,
        request: Req,
        repeat: Repeat,
        backend: &Backend<Req, Res>,
        place: OwnedSemaphorePermit,
    ) -> (Self, Ticket<Res>) {
        let (now, (reply, answer)) = (Instant::now(), oneshot::channel());
        let job = Self {
            id,
            group: (backend.group_of)(&request),
            request,
            repeat,
            expires: after(now, backend.max_age),
            not_before: now,
            last_failure: String::new(),
            attempts: Vec::new(),
            reply,
            place,
        };
        (job, Ticket { id, answer })
    }

    /// Notes a failure after which the request is to be run again.
    pub(super) fn put_off(&mut self, backend: &Backend<Req, Res>, mut judged: Judged<Res>) {
        if let Err(error) = &judged.result {
            (backend.between_tries)(&mut self.request, error);
        }
        let classifier = &*backend.classifier;
        let hint = judged.outcome.retry_after();
        self.not_before = after(Instant::now(), hint.unwrap_or_default());
        self.last_failure = judged.describe(classifier);
        let mut report = Report::default();
        report.attempts = judged.take_attempts(classifier);
        report.prepend(std::mem::take(&mut self.attempts));
        self.attempts = report.attempts;
    }

    pub(super) fn finish(mut self, classifier: &DynClassifier<Req, Res>, mut judged: Judged<Res>) {
        self.attempts.extend(judged.take_attempts(classifier));
        if let Some(report) = judged.report(classifier) {
            report.prepend(std::mem::take(&mut self.attempts));
        }
        self.answer(judged.result);
    }

    pub(super) fn expire(mut self) {
        let failure = &self.last_failure;
        let message = format!("deferred for longer than `max_age`; last failure: {failure}");
        let mut error = Error::new(Verdict::Transient, message);
        error.report_mut().attempts = std::mem::take(&mut self.attempts);
        self.answer(Err(error));
    }

    fn answer(self, result: Result<Res, Error>) {
        // Free the place before answering, so that the ticket's holder can submit again at once.
        drop(self.place);
        let _ = self.reply.send(result);
    }
}
