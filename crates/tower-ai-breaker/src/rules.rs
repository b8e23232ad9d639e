//! When a closed circuit opens.

use tokio::time::Instant;
use tower_ai_core::Past;

use crate::batches::Batches;
use crate::call::{CallEnd, Ended, FailureKind};
use crate::run::{FailureRate, Run, Runs};
use crate::window::{CallCounts, RecentCalls};
use crate::{Cause, Settings, Window};

impl Settings {
    pub(crate) fn has_rate(&self) -> bool {
        self.failure_rate.or(self.slow_call_rate).is_some()
    }

    /// With no rule set, failures are weighed as evidence and not merely counted: the default rules
    /// apply, a request's retries count once and say little as probes, and so do one caller's failures.
    pub(crate) fn has_no_rule(&self) -> bool {
        self.consecutive_failures.is_none() && !self.has_rate()
    }

    pub(crate) fn is_slow(&self, call: &Ended) -> bool {
        !matches!(call.ending, CallEnd::Neutral | CallEnd::Refused)
            && self
                .slow_after
                .is_some_and(|limit| call.took >= Some(limit))
    }

    fn broken_by(&self, tally: CallCounts) -> Option<Cause> {
        let min_calls = self.min_calls.unwrap_or(match self.window {
            Some(Window::Calls(calls)) => calls.min(20),
            _ => 20,
        });
        let calls = f64::from(tally.ended) + f64::from(tally.running);
        let reaches = |count: u32, rate: Option<f64>| {
            tally.ended >= min_calls && rate.is_some_and(|rate| f64::from(count) / calls >= rate)
        };
        if reaches(tally.failed, self.failure_rate) {
            return Some(Cause::FailureRate);
        }
        reaches(tally.slow, self.slow_call_rate).then_some(Cause::SlowCallRate)
    }
}

/// What successes leave behind. They take no lock, so the rules hear of them only through this.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Successes {
    pub(crate) count: u64,
    /// How many calls had begun when the latest reply or first content came.
    pub(crate) begun_at_answer: u64,
    /// How many had begun when the latest reply or stream came to a good end.
    pub(crate) begun_at_finish: u64,
}

/// The failures that a closed circuit has seen.
#[derive(Debug)]
pub(crate) struct Evidence {
    rate: FailureRate,
    /// Failures to answer at all, which any first content refutes.
    unanswered: Runs,
    /// Those and broken streams, which only a whole answer refutes.
    unfinished: Runs,
    batches: Batches,
    recent: Option<RecentCalls>,
}

impl Evidence {
    pub(crate) fn new(rules: &Settings) -> Self {
        Self {
            rate: FailureRate::default(),
            unanswered: Runs::default(),
            unfinished: Runs::default(),
            batches: Batches::default(),
            recent: rules.has_rate().then(|| RecentCalls::new(rules.window)),
        }
    }

    /// Counts a call, and names the rule that it breaks, if any.
    pub(crate) fn record(
        &mut self,
        rules: &Settings,
        now: Instant,
        call: &Ended,
        successes: Successes,
    ) -> Option<Cause> {
        let is_run = match rules.consecutive_failures {
            Some(limit) => self.count_run(call, successes) >= limit,
            None => rules.has_no_rule() && self.weigh_run(call, successes),
        };
        if is_run {
            return Some(Cause::ConsecutiveFailures);
        }
        if rules.has_no_rule() && self.batches.add(call) {
            return Some(Cause::FailureRate);
        }
        let slow = rules.is_slow(call);
        let tally = match call.ending {
            CallEnd::Succeeded => CallCounts::of(false, slow),
            CallEnd::Failed(..) => CallCounts::of(true, slow),
            CallEnd::Refused if rules.failure_rate.is_some() => CallCounts::of(false, false),
            CallEnd::Dropped if slow => CallCounts::of(false, true),
            CallEnd::Refused | CallEnd::Dropped | CallEnd::Neutral => CallCounts::default(),
        };
        let recent = self.recent.as_mut()?;
        recent.record(now, call.number, tally, |tally| rules.broken_by(tally))
    }

    /// The failures in this call's run, where the user set a number and every attempt counts.
    fn count_run(&mut self, call: &Ended, successes: Successes) -> u32 {
        let run = match call.ending {
            CallEnd::Succeeded => return 0,
            CallEnd::Failed(..) => Run::failure(call.number, 0.0),
            _ => Run::neutral(call.number),
        };
        self.unfinished.add(successes.count, run).failures
    }

    /// Whether this call's run is too long for chance.
    fn weigh_run(&mut self, call: &Ended, successes: Successes) -> bool {
        let run = match call.ending {
            CallEnd::Succeeded | CallEnd::Refused => return false,
            CallEnd::Failed(_, past) if past != Past::Retried => {
                Run::failure(call.number, self.rate.add(call.number))
            }
            _ => Run::neutral(call.number),
        };
        // A call that began before the latest success ended is part of no run.
        let extend = |runs: &mut Runs, begun: u64| {
            call.number >= begun && runs.add(begun, run).is_beyond_chance()
        };
        let is_break = matches!(call.ending, CallEnd::Failed(FailureKind::Break, _));
        extend(&mut self.unfinished, successes.begun_at_finish)
            || !is_break && extend(&mut self.unanswered, successes.begun_at_answer)
    }

    /// Keeps what the new rules can still read. `next` numbers the next call.
    pub(crate) fn change_rules(&mut self, old: &Settings, new: &Settings, next: u64) {
        if (old.has_rate(), old.window) != (new.has_rate(), new.window) {
            self.recent = new.has_rate().then(|| RecentCalls::new(new.window));
            self.recent.iter_mut().for_each(|it| it.clear(next));
        }
        // Counted runs and weighed runs are ended by different things.
        let kind = |rules: &Settings| (rules.has_no_rule(), rules.consecutive_failures.is_some());
        if kind(old) != kind(new) {
            self.unanswered.clear();
            self.unfinished.clear();
        }
    }

    /// Starts afresh from the call numbered `next`, but for the rate of failure.
    pub(crate) fn clear(&mut self, next: u64) {
        self.unanswered.clear();
        self.unfinished.clear();
        self.batches.clear();
        if let Some(recent) = &mut self.recent {
            recent.clear(next);
        }
    }

    pub(crate) fn forget_rate(&mut self) {
        self.rate = FailureRate::default();
    }
}
