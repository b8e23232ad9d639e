//! One request's way through its attempts: whether to try again, and after how long.

use std::pin::Pin;
use std::task::{self, Poll};
use std::time::Duration;

use tower_ai_core::kit::{Bounded, Judged, scale};
use tower_ai_core::{
    BoxError, Classify, Context, Deadline, Error, OutageWait, Outcome, Past, Patience, Rejection,
    Repeat, Report,
};

use crate::release::release_reply;
use crate::rules::RetryRules;
use crate::{Event, Jitter, OutOf, RetryPolicy};

/// The most that spreading adds to a hint.
const SPREAD: f64 = 0.25;

/// A rejection spends no attempt, so only sleeping brings a request nearer to `max_wait`.
const LEAST_REJECTION_WAIT: Duration = Duration::from_millis(1);

/// The longest hint that is slept out while another service could answer.
const BRIEF_HINT: Duration = Duration::from_secs(5);

/// How long a request waits for an old outage's next probe, and for that probe to outlast an error.
const NEXT_PROBE_WAIT: Duration = Duration::from_secs(3);

pub(crate) struct Progress<Res> {
    /// That of the latest attempt.
    context: Context,
    deadline: Option<Deadline>,
    /// Attempts that this stack did not reject.
    attempts: u32,
    paid: u32,
    /// How much longer the outage that the latest attempt met is worth waiting out.
    outage_left: Option<Duration>,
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
    /// The call may have taken effect, and an outer retry must not repeat it either.
    Unsafe,
    /// It might have been worth retrying, and an outer retry must not do so in our place.
    GaveUp(OutOf),
}

impl<Res> Progress<Res> {
    /// Starts from a first attempt that failed.
    pub(crate) fn new<Req>(
        context: Context,
        classifier: &impl Classify<Req, Res>,
        request: &Req,
    ) -> Self {
        Self {
            context,
            deadline: Deadline::effective(classifier.deadline(request)),
            attempts: 0,
            paid: 0,
            outage_left: None,
            waited: Duration::ZERO,
            last_wait: Duration::ZERO,
            any_sent: false,
            history: Report::default(),
            last_real: None,
        }
    }

    /// The context for the next attempt.
    pub(crate) fn start_attempt(&mut self, policy: &RetryPolicy) -> Context {
        let past = match self.attempts {
            0 => Past::Clean,
            _ => Past::Retried,
        };
        let is_stretched = self.outage_left.is_some() && policy.rules().max_attempts.is_none();
        let retries =
            (policy.retries_after(self.attempts.saturating_add(1))).max(is_stretched.into());
        let mut context = self.context.for_another_call().after(past);
        if context.outage_wait() == OutageWait::NextProbe && self.waited >= NEXT_PROBE_WAIT {
            context = context.with_outage_wait(OutageWait::Young);
        }
        self.context = context.with_retries_left(retries);
        self.context
    }

    /// Bounds a later attempt by the deadline, so that the attempts before it are still reported.
    pub(crate) fn bound<F>(&self, attempt: F) -> Bounded<F> {
        Bounded::new(self.deadline, attempt)
    }

    /// The result to return after a sleep in which the request was spent, as by an upload that
    /// went on past what can be replayed.
    pub(crate) fn stop_if_spent<Req>(
        &mut self,
        classifier: &impl Classify<Req, Res>,
        request: &Req,
    ) -> Option<Result<Res, Error>> {
        let last = self
            .last_real
            .take_if(|_| classifier.repeat(request) == Repeat::Never)?;
        Some(self.finish(classifier, last, true))
    }

    /// Polls a later attempt. The reply before it is kept only if it ends at once, as rejections do.
    pub(crate) fn poll_attempt<Req, E: Into<BoxError>>(
        &mut self,
        classifier: &impl Classify<Req, Res>,
        attempt: Pin<&mut impl Future<Output = Result<Res, E>>>,
        cx: &mut task::Context<'_>,
    ) -> Poll<Judged<Res>> {
        let polled = self.context.watch(|| attempt.poll(cx));
        if let (Poll::Pending, Some(last)) = (&polled, &mut self.last_real) {
            release_reply(classifier, last);
        }
        polled.map(|result| self.context.judge(classifier, result))
    }

    pub(crate) fn advance<Req>(
        &mut self,
        policy: &RetryPolicy,
        classifier: &impl Classify<Req, Res>,
        request: &Req,
        mut judged: Judged<Res>,
    ) -> Next<Res> {
        let mut attempts = judged.take_attempts(classifier);
        if let Some(first) = attempts.first_mut() {
            first.waited = first.waited.saturating_add(self.last_wait);
        }
        let earlier = std::mem::replace(&mut self.history.attempts, attempts);
        self.history.prepend(earlier);
        self.any_sent |= judged.outcome.was_sent();
        let is_real = !judged.outcome.is_own_rejection();
        let pass = (judged.report(classifier)).map(|report| std::mem::take(&mut report.pass));
        let pass = pass.unwrap_or_default();
        self.attempts = (self.attempts).saturating_add(u32::from(is_real) + pass.repeats);
        self.outage_left = pass.outage_left;

        if judged.outcome.is_success() {
            policy.refund(self.paid);
            let attempts = self.attempts;
            policy.record(Event::Recovered { attempts });
        } else if let (true, Err(error), Some(Err(earlier))) = (
            is_real,
            &mut judged.result,
            self.last_real.as_mut().map(|last| &mut last.result),
        ) {
            error.take_recalled_from(earlier);
        }

        let (verdict, attempts) = (judged.outcome.verdict(), self.attempts);
        match self.decide(policy, self.context.repeat(classifier, request), &judged) {
            Ok(wait) => {
                policy.record(Event::Retrying {
                    attempts,
                    verdict,
                    wait,
                });
                self.waited = self.waited.saturating_add(wait);
                self.last_wait = wait;
                if is_real {
                    self.paid = self.paid.saturating_add(1);
                    self.last_real = Some(judged);
                }
                Next::Sleep(wait)
            }
            Err(Stop::Final) => Next::Return(self.finish(classifier, judged, false)),
            Err(Stop::Unsafe) => Next::Return(self.finish(classifier, judged, true)),
            Err(Stop::GaveUp(out_of)) => {
                policy.record(Event::GaveUp {
                    attempts,
                    verdict,
                    out_of,
                });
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
        let (rules, outcome) = (&*policy.rules(), &judged.outcome);
        let rule = rules.retry_if.as_ref();
        if outcome.is_success()
            || !outcome.is_retryable()
            || !self.is_worth_waiting_for(rules, outcome)
            || rule.is_some_and(|rule| !rule(outcome, judged.result.as_ref().err()))
        {
            return Err(Stop::Final);
        }
        if !repeat.allows_retry(outcome) {
            return Err(Stop::Unsafe);
        }
        let is_real = !outcome.is_own_rejection();
        let mut wait = (self.wait(policy, rules, outcome)).ok_or(Stop::GaveUp(OutOf::Time));
        if is_real && self.attempts >= rules.max_attempts() {
            // Attempts that nobody set are stretched over an outage, with the last at its end.
            let left = (self.outage_left)
                .filter(|left| rules.max_attempts.is_none() && outcome.retry_after() < Some(*left))
                .ok_or(Stop::GaveUp(OutOf::Attempts))?;
            wait = wait.map(|wait| wait.min(left));
        }
        let wait = wait?;
        if is_real && !policy.pay() {
            return Err(Stop::GaveUp(OutOf::Budget));
        }
        Ok(wait)
    }

    /// Whether a wait that someone else imposes is better than what else the request could get.
    fn is_worth_waiting_for(&self, rules: &RetryRules, outcome: &Outcome) -> bool {
        let has_choice = self.context.patience() == Patience::Brief;
        match outcome.rejection() {
            Some(Rejection::CircuitOpen) => {
                let is_best_hope = !has_choice && !self.context.has_stand_in();
                rules.wait_for_open_circuit || outcome.is_tentative() && is_best_hope
            }
            // The limiter has already waited as long as such a request should.
            Some(_) => !has_choice,
            None => !has_choice || outcome.retry_after() <= Some(BRIEF_HINT),
        }
    }

    /// The next sleep, if there is time for it.
    fn wait(
        &self,
        policy: &RetryPolicy,
        rules: &RetryRules,
        outcome: &Outcome,
    ) -> Option<Duration> {
        if self.context.patience() == Patience::None {
            return None;
        }
        let mut allowed = (rules.max_wait(self.context.outage_wait())).saturating_sub(self.waited);
        if let Some(mut deadline) = self.deadline {
            if outcome.rejection() == Some(Rejection::QuotaSpent) {
                deadline = deadline.shortened_if_default();
            }
            // Waking at the deadline itself would leave the attempt no time.
            allowed = allowed.min(deadline.remaining().checked_sub(Duration::from_millis(1))?);
        }
        let random = policy.random();
        let wait = match outcome.retry_after().filter(|hint| !hint.is_zero()) {
            Some(hint) if rules.jitter == Jitter::None => hint,
            Some(hint) => {
                let room = scale(hint, SPREAD).min(allowed.checked_sub(hint)? / 2);
                hint + scale(room, random)
            }
            None => rules
                .backoff
                .delay(self.attempts.max(1), rules.jitter, random),
        };
        let least = LEAST_REJECTION_WAIT * u32::from(outcome.is_own_rejection());
        Some(wait.max(least)).filter(|wait| *wait <= allowed)
    }

    fn finish<Req>(
        &mut self,
        classifier: &impl Classify<Req, Res>,
        mut judged: Judged<Res>,
        mut exhausted: bool,
    ) -> Result<Res, Error> {
        if let Some(mut real) = self.last_real.take() {
            // Whatever ended these retries, an outer layer must not add its own to them.
            exhausted |= !judged.outcome.is_success();
            if judged.outcome.is_own_rejection() {
                real.set_retry_after(judged.outcome.retry_after());
                judged = real;
            }
        }
        if self.any_sent {
            judged.mark_sent();
        }
        if let Some(report) = judged.report(classifier) {
            report.attempts = std::mem::take(&mut self.history.attempts);
            report.exhausted |= exhausted;
            exhausted = report.exhausted;
        }
        if !judged.outcome.is_success() {
            self.context.announce_failure(exhausted);
        }
        judged.result
    }
}
