//! One request's way through its attempts: whether to try again, and after how long.

use std::time::Duration;

use tower_ai_core::kit::{Bounded, Judged, scale};
use tower_ai_core::{Classify, Deadline, Error, Patience, Rejection, Repeat, Report, Verdict};

use crate::{Jitter, RetryPolicy};

/// The most that spreading adds to a hint.
const SPREAD: f64 = 0.25;

/// A rejection spends no attempt, so only sleeping brings a request nearer to `max_wait`.
const LEAST_REJECTION_WAIT: Duration = Duration::from_millis(1);

pub(crate) struct Progress<Res> {
    deadline: Option<Deadline>,
    /// Attempts that were not rejections.
    attempts: u32,
    waited: Duration,
    last_wait: Duration,
    any_sent: bool,
    history: Report,
    /// What the service itself last said, which tells a caller more than a later rejection does.
    last_real: Option<Judged<Res>>,
}

pub(crate) enum Next<Res> {
    Return(Result<Res, Error>),
    Sleep(Duration),
}

enum Stop {
    /// The result is not one to retry.
    Final,
    /// It might have been worth retrying, and an outer retry must not do so in our place.
    GaveUp(&'static str),
}

impl<Res> Progress<Res> {
    pub(crate) fn new<Req>(classifier: &impl Classify<Req, Res>, request: &Req) -> Self {
        Self {
            deadline: Deadline::effective(classifier.deadline(request)),
            attempts: 0,
            waited: Duration::ZERO,
            last_wait: Duration::ZERO,
            any_sent: false,
            history: Report::default(),
            last_real: None,
        }
    }

    /// Bounds a later attempt by the deadline, so that the attempts before it are still reported.
    pub(crate) fn bound<F>(&self, attempt: F) -> Bounded<F> {
        Bounded::new(self.deadline, attempt)
    }

    pub(crate) fn advance<Req>(
        &mut self,
        policy: &RetryPolicy,
        classifier: &impl Classify<Req, Res>,
        request: &Req,
        mut judged: Judged<Res>,
    ) -> Next<Res> {
        let mut attempts = judged.take_attempts(classifier);
        attempts
            .iter_mut()
            .take(1)
            .for_each(|first| first.waited += self.last_wait);
        let earlier = std::mem::replace(&mut self.history.attempts, attempts);
        self.history.prepend(earlier);
        self.any_sent |= judged.outcome.was_sent();
        let is_real = judged.outcome.verdict() != Verdict::Rejected;
        self.attempts = self.attempts.saturating_add(is_real.into());

        let (verdict, attempts) = (judged.outcome.verdict(), self.attempts);
        match self.decide(policy, classifier.repeat(request), &judged) {
            Ok(wait) => {
                tracing::info!(%verdict, attempts, ?wait, "retrying");
                self.waited = self.waited.saturating_add(wait);
                self.last_wait = wait;
                if is_real {
                    self.last_real = Some(judged);
                }
                Next::Sleep(wait)
            }
            Err(Stop::Final) => Next::Return(self.finish(classifier, judged, false)),
            Err(Stop::GaveUp(reason)) => {
                tracing::warn!(%verdict, attempts, reason, "giving up");
                Next::Return(self.finish(classifier, judged, true))
            }
        }
    }

    fn decide(
        &self,
        policy: &RetryPolicy,
        repeat: Repeat,
        judged: &Judged<Res>,
    ) -> Result<Duration, Stop> {
        let (settings, outcome) = (policy.settings(), &judged.outcome);
        let rule = settings.retry_if.as_ref();
        if outcome.is_success()
            || !outcome.is_retryable()
            || !repeat.allows(outcome)
            || outcome.rejection() == Some(Rejection::CircuitOpen)
                && !settings.wait_for_open_circuit
            || rule.is_some_and(|rule| !rule(outcome, judged.result.as_ref().err()))
        {
            return Err(Stop::Final);
        }
        let is_real = outcome.verdict() != Verdict::Rejected;
        if is_real && self.attempts >= settings.max_attempts {
            return Err(Stop::GaveUp("no attempts left"));
        }
        let least = if is_real {
            Duration::ZERO
        } else {
            LEAST_REJECTION_WAIT
        };
        let wait = self
            .wait(policy, outcome.retry_after(), least)
            .ok_or(Stop::GaveUp("no time left"))?;
        if is_real && !policy.pay() {
            return Err(Stop::GaveUp("budget spent"));
        }
        Ok(wait)
    }

    /// The next sleep, if there is time for it.
    fn wait(
        &self,
        policy: &RetryPolicy,
        hint: Option<Duration>,
        least: Duration,
    ) -> Option<Duration> {
        let settings = policy.settings();
        let mut allowed = settings.max_wait.saturating_sub(self.waited);
        if let Some(deadline) = self.deadline {
            if deadline.patience() == Patience::None {
                return None;
            }
            // Waking at the deadline itself would leave the attempt no time.
            allowed = allowed.min(deadline.remaining().checked_sub(Duration::from_millis(1))?);
        }
        let random = policy.random();
        let wait = match hint.filter(|hint| !hint.is_zero()) {
            Some(hint) if settings.jitter == Jitter::None => hint,
            Some(hint) => {
                let room = scale(hint, SPREAD).min(allowed.checked_sub(hint)? / 2);
                hint + scale(room, random)
            }
            None => settings
                .backoff
                .delay(self.attempts.max(1), settings.jitter, random),
        };
        Some(wait.max(least)).filter(|wait| *wait <= allowed)
    }

    fn finish<Req>(
        &mut self,
        classifier: &impl Classify<Req, Res>,
        mut judged: Judged<Res>,
        mut exhausted: bool,
    ) -> Result<Res, Error> {
        if judged.outcome.verdict() == Verdict::Rejected
            && let Some(mut real) = self.last_real.take()
        {
            real.delay(judged.outcome.retry_after());
            judged = real;
            exhausted = true;
        }
        self.last_real = None;
        if self.any_sent {
            judged.mark_sent();
        }
        if let Some(report) = judged.report(classifier) {
            report.attempts = std::mem::take(&mut self.history.attempts);
            report.exhausted |= exhausted;
        }
        judged.result
    }
}
