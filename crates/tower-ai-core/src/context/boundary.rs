//! How a layer tells its own stack's failures from those of a stack inside a user's function.
//!
//! A function charges a card and then calls a guarded mailer, whose limiter says "nothing was
//! sent". That is true of the mail and false of the function, which must not be run again for it.
//!
//! So each layer stamps the failures that it returns with its request. The mailer's layers started
//! a request of their own, and the first layer outside the function finds their stamp. It marks the
//! failure as relayed and stamps it afresh, so the layers above it need only read the mark. A failure
//! with no stamp is taken at its word.
//!
//! A stamp is lost when the function returns an error of its own, as it does for a `Shield`'s
//! `Failure::Service`. So a retry that returns a failure also says so on its thread, and the layers
//! that are polling it at that moment take note.

use super::Context;
use super::facts::{Fact, InnerFailure};
use super::thread::{Ending, THREAD};
use crate::kit::Judged;
use crate::{BoxError, Classify, Error, Report};

impl Context {
    /// Runs `poll`, which polls the inner response, and notes any guard inside it that gives up.
    #[inline(always)]
    pub fn watch<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        let endings = || THREAD.with(|thread| thread.ending.get().number);
        let before = endings();
        let polled = poll();
        if endings() != before {
            *self = self.with_latest_ending();
        }
        polled
    }

    #[cold]
    fn with_latest_ending(self) -> Self {
        match THREAD.with(|thread| thread.ending.get()) {
            ending if ending.request == self.request => self,
            ending => self.with(Fact::InnerFailure, self.inner_failure().max(ending.failure)),
        }
    }

    fn inner_failure(self) -> InnerFailure {
        self.facts.get(Fact::InnerFailure)
    }

    /// Tells the layers that [watch](Self::watch) this poll that the request has failed.
    ///
    /// A layer that retries calls it as it gives up, so that a guard further out adds no attempts.
    pub fn announce_failure(&self, has_run_out: bool) {
        let failure = match has_run_out {
            true => InnerFailure::RanOut,
            false => InnerFailure::Failed,
        };
        THREAD.with(|thread| {
            thread.ending.set(Ending {
                number: thread.ending.get().number + 1,
                request: self.request,
                failure,
            });
        });
    }

    /// Judges the inner service's result, as relayed if it is another stack's failure.
    #[inline(always)]
    pub fn judge<Req, Res>(
        &self,
        classifier: &(impl Classify<Req, Res> + ?Sized),
        result: Result<Res, impl Into<BoxError>>,
    ) -> Judged<Res> {
        // Apart, so that a success's outcome is written once and never copied.
        match result {
            Ok(response) => match classifier.response(&response) {
                outcome if outcome.is_sent_success() => Judged {
                    result: Ok(response),
                    outcome,
                },
                outcome => {
                    let result = Ok(response);
                    self.stamp_judged(classifier, Judged { result, outcome })
                }
            },
            Err(error) => self.stamp_judged(classifier, Judged::new(classifier, Err(error))),
        }
    }

    #[cold]
    fn stamp_judged<Req, Res>(
        self,
        classifier: &(impl Classify<Req, Res> + ?Sized),
        mut judged: Judged<Res>,
    ) -> Judged<Res> {
        let (outcome, mut unkept) = (judged.outcome, Report::default());
        let report = judged.report(classifier).unwrap_or(&mut unkept);
        self.stamp_report(report);
        judged.outcome = report.apply(outcome);
        judged
    }

    /// Marks an error as this request's, and as relayed if it was another's.
    pub fn stamp(&self, error: impl Into<BoxError>) -> Error {
        let mut error = Error::wrap(error);
        self.stamp_report(error.report_mut());
        error
    }

    /// As [`stamp`](Self::stamp), for a reply that stands for a failure.
    fn stamp_report(&self, report: &mut Report) {
        let earlier = std::mem::replace(&mut report.stamp.request, self.request);
        if earlier != self.request {
            report.stamp.is_relayed |= earlier != 0 || self.inner_failure() != InnerFailure::None;
            report.exhausted |= self.inner_failure() == InnerFailure::RanOut;
        }
    }
}
