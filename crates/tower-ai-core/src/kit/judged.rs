use std::time::Duration;

use crate::error::JudgedBy;
use crate::{Attempt, BoxError, Classify, Completion, Error, Outcome, Report};

/// An inner service's result, with its error flattened and its outcome decided.
#[derive(Debug)]
#[non_exhaustive]
pub struct Judged<Res> {
    /// The result, to be passed on.
    pub result: Result<Res, Error>,
    /// What it means.
    pub outcome: Outcome,
}

impl<Res> Judged<Res> {
    /// Judges `result` with `classifier`. A layer that has the request's context calls
    /// [`Context::judge`](crate::Context::judge) instead, which also finds a boundary just beneath it.
    #[inline(always)]
    pub fn new<Req>(
        classifier: &(impl Classify<Req, Res> + ?Sized),
        result: Result<Res, impl Into<BoxError>>,
    ) -> Self {
        match result {
            Ok(mut response) => {
                let mut outcome = classifier.response(&response);
                if !outcome.is_sent_success()
                    && let Some(report) = classifier.report(&mut response)
                {
                    outcome = report.apply(outcome);
                }
                Self {
                    result: Ok(response),
                    outcome,
                }
            }
            Err(error) => {
                let mut error = Error::wrap(error);
                let judge = if classifier.is_default() {
                    JudgedBy::Default
                } else {
                    JudgedBy::Chosen
                };
                error.classify(judge, &|leaf| classifier.error(leaf));
                Self {
                    outcome: error.outcome(),
                    result: Err(error),
                }
            }
        }
    }

    /// The late verdict, if the result is a success so far and its body is still arriving.
    #[inline]
    pub fn completion<Req>(
        &self,
        classifier: &(impl Classify<Req, Res> + ?Sized),
    ) -> Option<&Completion> {
        let response = self
            .result
            .as_ref()
            .ok()
            .filter(|_| self.outcome.is_success())?;
        classifier.completion(response)
    }

    /// The result's report, if it has a place for one.
    pub fn report<Req>(
        &mut self,
        classifier: &(impl Classify<Req, Res> + ?Sized),
    ) -> Option<&mut Report> {
        match &mut self.result {
            Ok(response) => classifier.report(response),
            Err(error) => Some(error.report_mut()),
        }
    }

    /// Takes the attempts that inner layers listed, or else describes the result as one attempt.
    pub fn take_attempts<Req>(
        &mut self,
        classifier: &(impl Classify<Req, Res> + ?Sized),
    ) -> Vec<Attempt> {
        match self.report(classifier) {
            Some(report) if !report.attempts.is_empty() => std::mem::take(&mut report.attempts),
            _ => {
                let error = (!self.outcome.is_success()).then(|| self.describe(classifier));
                vec![Attempt {
                    error,
                    ..Attempt::from(&self.outcome)
                }]
            }
        }
    }

    /// What went wrong, in words.
    pub fn describe<Req>(&self, classifier: &(impl Classify<Req, Res> + ?Sized)) -> String {
        match &self.result {
            Ok(response) => classifier.describe(response),
            Err(error) => error.to_string(),
        }
    }

    /// Records in an error that one of the attempts behind it reached a service.
    pub fn mark_sent(&mut self) {
        self.amend(|outcome| outcome.with_sent(true));
    }

    /// Replaces an error's wait hint with a later word on when to ask again.
    pub fn set_retry_after(&mut self, wait: Option<Duration>) {
        self.amend(|outcome| outcome.with_retry_after(wait));
    }

    fn amend(&mut self, change: impl Fn(Outcome) -> Outcome) {
        self.outcome = change(self.outcome);
        if let Err(error) = &mut self.result {
            *error.outcome_mut() = change(*error.outcome_mut());
        }
    }
}
