//! One request's way down a list of services: what each said, and what the caller gets.

use std::sync::Arc;

use tokio::time::Instant;
use tower_ai_core::kit::Judged;
use tower_ai_core::{Attempt, Classify, Context, Error, Source, Verdict};

pub(crate) struct Outcomes<Res> {
    context: Context,
    failures: Vec<(Arc<str>, Error, Instant)>,
    attempts: Vec<Attempt>,
    /// A later member's reply that called the request invalid, to return if nobody answers.
    refusal: Option<Res>,
    any_sent: bool,
    /// With second opinions, the preferred member: its unexplained refusal is not final.
    doubted: Option<Arc<str>>,
}

impl<Res> Outcomes<Res> {
    pub(crate) fn new(context: Context) -> Self {
        Self {
            context,
            failures: Vec::new(),
            attempts: Vec::new(),
            refusal: None,
            any_sent: false,
            doubted: None,
        }
    }

    /// With these, a tentative `Invalid` stands only if nobody shows it to be wrong.
    pub(crate) fn with_second_opinion(context: Context, preferred: &Arc<str>) -> Self {
        Self {
            doubted: Some(Arc::clone(preferred)),
            ..Self::new(context)
        }
    }

    /// Takes a member's result, and returns the caller's if no further member is to be asked.
    ///
    /// Only the preferred member's word that a request is invalid is final, since a later one may
    /// refuse what the first accepts.
    pub(crate) fn visit<Req>(
        &mut self,
        classifier: &(impl Classify<Req, Res> + ?Sized),
        request: &Req,
        name: &Arc<str>,
        is_preferred: bool,
        mut judged: Judged<Res>,
    ) -> Option<Result<Res, Error>> {
        let outcome = judged.outcome;
        self.attempts
            .extend(attempts_of(classifier, name, &mut judged));
        self.any_sent |= outcome.was_sent();

        let is_invalid = outcome.verdict() == Verdict::Invalid;
        let is_doubted = self.doubted.is_some() && outcome.is_tentative();
        if outcome.is_success()
            || is_invalid && is_preferred && !is_doubted
            || !self.context.repeat(classifier, request).allows(&outcome)
        {
            if self.any_sent {
                judged.mark_sent();
            }
            if let Some(report) = judged.report(classifier) {
                report.prepend(std::mem::take(&mut self.attempts));
                if outcome.is_success() {
                    report
                        .source
                        .get_or_insert_with(|| Source::Provider(Arc::clone(name)));
                }
            }
            return Some(judged.result);
        }
        tracing::info!(provider = &**name, verdict = %outcome.verdict(), "failing over");
        let error = judged.result.map_or_else(
            |error| error,
            |response| {
                let error = Error::new(outcome, classifier.to_error(&response));
                if is_invalid {
                    self.refusal.get_or_insert(response);
                }
                error
            },
        );
        self.note(name, error, Instant::now());
        let is_confirmed = self.doubted_refusal().is_some() && self.refusals() > 1;
        is_confirmed.then(|| self.end(classifier))
    }

    fn refusals(&self) -> usize {
        self.failures
            .iter()
            .filter(|(_, error, _)| error.verdict() == Verdict::Invalid)
            .count()
    }

    /// The place of the doubted member's failure, and its verdict.
    fn doubted_failure(&self) -> Option<(usize, Verdict)> {
        let at = self
            .failures
            .iter()
            .position(|(name, ..)| self.doubted.as_ref() == Some(name))?;
        Some((at, self.failures[at].1.verdict()))
    }

    fn doubted_refusal(&self) -> Option<usize> {
        self.doubted_failure()
            .and_then(|(at, verdict)| (verdict == Verdict::Invalid).then_some(at))
    }

    /// One backup's refusal, while the preferred member is down, does not show the request to be
    /// wrong. The chain's failure is then the outage, which can be retried and degraded.
    fn overrule_lone_backup(&mut self) {
        let verdict = match self.doubted_failure() {
            None | Some((_, Verdict::Invalid | Verdict::Unfit)) => return,
            _ if self.refusals() > 1 => return,
            // Either way it ranks below the preferred member's failure.
            Some((_, Verdict::Unusable)) => Verdict::Unusable,
            Some(_) => Verdict::Unfit,
        };
        for (_, error, _) in &mut self.failures {
            if error.verdict() == Verdict::Invalid && error.outcome().is_tentative() {
                error.overrule(verdict);
                self.refusal = None;
            }
        }
    }

    /// Lists a member's failure, in place of any earlier one of its own.
    pub(crate) fn note(&mut self, name: &Arc<str>, error: Error, at: Instant) {
        let failure = (Arc::clone(name), error, at);
        match self.failures.iter_mut().find(|(known, ..)| known == name) {
            Some(earlier) => *earlier = failure,
            None => self.failures.push(failure),
        }
    }

    pub(crate) fn failure_of(&self, name: &Arc<str>) -> Option<&Error> {
        let failure = self.failures.iter().find(|(known, ..)| known == name);
        failure.map(|(_, error, _)| error)
    }

    /// Puts the failures in the members' order, which a race or an earlier pass may have upset.
    pub(crate) fn sort_by_key<K: Ord>(&mut self, key: impl Fn(&str) -> K) {
        self.failures.sort_by_key(|(name, ..)| key(name));
    }

    /// The caller's result when nobody answered.
    pub(crate) fn end<Req>(
        &mut self,
        classifier: &(impl Classify<Req, Res> + ?Sized),
    ) -> Result<Res, Error> {
        let attempts = std::mem::take(&mut self.attempts);
        self.overrule_lone_backup();
        if let Some(mut refusal) = self.refusal.take() {
            if let Some(report) = classifier.report(&mut refusal) {
                report.prepend(attempts);
            }
            return Ok(refusal);
        }
        if let Some(at) = self.doubted_refusal() {
            let (_, mut error, _) = self.failures.swap_remove(at);
            error.report_mut().prepend(attempts);
            return Err(self.context.stamp(error));
        }
        let failures = self
            .failures
            .drain(..)
            .map(|(name, error, at)| (name, error, at.elapsed()));
        let mut error = Error::all_failed(failures);
        error.report_mut().prepend(attempts);
        Err(self.context.stamp(error))
    }
}

/// Takes the attempts behind a member's result, under its name.
pub(crate) fn attempts_of<Req, Res>(
    classifier: &(impl Classify<Req, Res> + ?Sized),
    name: &Arc<str>,
    judged: &mut Judged<Res>,
) -> Vec<Attempt> {
    let mut attempts = judged.take_attempts(classifier);
    for attempt in &mut attempts {
        attempt.provider.get_or_insert_with(|| Arc::clone(name));
    }
    attempts
}
