//! What one kind of call has taught a limiter: pauses, what the service says is left, and latency.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::scale;
use tower_ai_core::{Allowance, Allowances, Outcome, Verdict};

use super::concurrency::Concurrency;
use super::learned::{Answered, LearnedQuota};
use super::pause::{MAX_PAUSE, Pause, SCOUT_EVERY};
use super::throttles::Throttles;
use super::{AdmissionRecord, Amounts, Ending, Settlement, tokens_used};
use crate::Cost;

/// Calls sent within this time of each other may reach the service in any order.
const BURST: Duration = Duration::from_millis(100);

/// The pause after a throttled reply that gives no hint, from a service that takes no calls.
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);

/// Running totals of each unit. They wrap, and only their differences matter.
type Totals = [u32; 4];

#[derive(Debug, Default)]
pub(crate) struct Branch {
    pub(crate) pause: Pause,
    throttles: Throttles,
    /// One for each unit, from the first reply that states a figure.
    learned: Option<Box<[LearnedQuota; 4]>>,
    pub(super) concurrency: Option<Box<Concurrency>>,
    calls: u64,
    sent: Totals,
    sent_before_burst: Totals,
    burst_ends: Option<Instant>,
    pub(super) in_flight: u64,
    /// About the longest that recent calls took to answer.
    pub(crate) latency: Duration,
}

/// Where a call stands in the running totals, which are kept even before there is a figure.
#[derive(Clone, Copy, Debug)]
pub(super) struct CallMark {
    pub(super) call: u64,
    sent_before: Totals,
    sent_before_burst: Totals,
}

/// What a reply did to the pause, which other processes should hear of.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PauseNews {
    pub(crate) resumed: bool,
    pub(crate) paused_for: Option<Duration>,
}

/// What the service is expected to take from each of the limits that its replies state.
#[inline]
fn stated(cost: &Cost) -> Totals {
    [1, cost.counted_as, cost.input, cost.output]
}

fn by_unit(said: Allowances) -> [Option<Allowance>; 4] {
    [
        said.requests,
        said.tokens,
        said.input_tokens,
        said.output_tokens,
    ]
}

impl Branch {
    #[inline]
    pub(super) fn has_learned(&self) -> bool {
        self.learned.is_some()
            || self.pause.is_active()
            || self.throttles.is_active()
            || self.concurrency.is_some()
    }

    /// Whether every call's end is of interest.
    pub(super) fn follows_calls(&self) -> bool {
        self.concurrency.is_some()
            || self
                .learned
                .iter()
                .flat_map(|learned| &**learned)
                .any(LearnedQuota::is_active)
    }

    pub(crate) fn has_place(&self) -> bool {
        (self.concurrency.as_ref()).is_none_or(|found| self.in_flight < found.limit())
    }

    /// About how long `calls` take to get places under a limit that was found, if it is reached.
    pub(crate) fn time_to_place(&self, calls: usize) -> Duration {
        match &self.concurrency {
            Some(found) if !self.has_place() => {
                scale(found.latency(), calls as f64 / self.in_flight as f64)
            }
            _ => Duration::ZERO,
        }
    }

    pub(crate) fn is_paused(&self, now: Instant) -> bool {
        !self.pause.left(now).is_zero()
    }

    fn learned(&mut self) -> impl Iterator<Item = &mut LearnedQuota> {
        self.learned.iter_mut().flat_map(|learned| &mut **learned)
    }

    pub(super) fn is_free(&mut self, now: Instant, cost: &Cost) -> bool {
        !self.has_learned() || (self.has_place() && self.wait(now, cost).is_zero())
    }

    /// How long until a call may go, if nothing goes before it.
    pub(crate) fn wait(&mut self, now: Instant, cost: &Cost) -> Duration {
        let held = self.pause.wait(now).max(self.throttles.wait(now));
        let asked = self.learned().zip(stated(cost));
        asked.fold(held, |wait, (quota, amount)| {
            wait.max(quota.wait(now, amount.into()))
        })
    }

    pub(crate) fn even_wait(&mut self, now: Instant, longest: Duration) -> Duration {
        let waits = self.learned().map(|quota| quota.even_wait(now, longest));
        waits.fold(Duration::ZERO, Duration::max)
    }

    /// The wait for `amounts`, which are those of the calls ahead and of a call that costs `own`.
    pub(super) fn soonest(&mut self, now: Instant, amounts: Amounts, own: &Cost) -> Duration {
        let paused = self.pause.stated_wait(now);
        let asked = self.learned().zip(amounts).zip(stated(own));
        asked.fold(paused, |wait, ((quota, amount), own)| {
            let own = amount.min(own.into());
            wait.max(quota.stated_wait(now, amount - own, own))
        })
    }

    /// Numbers a call, adds it to the totals sent, and says whether it starts a burst.
    #[inline(always)]
    pub(super) fn mark(&mut self, now: Instant, cost: &Cost) -> (CallMark, bool) {
        self.calls += 1;
        let starts_burst = self.burst_ends.is_none_or(|end| now >= end);
        if starts_burst {
            (self.burst_ends, self.sent_before_burst) = (Some(now + BURST), self.sent);
        }
        let mark = CallMark {
            call: self.calls,
            sent_before: self.sent,
            sent_before_burst: self.sent_before_burst,
        };
        for (total, amount) in self.sent.iter_mut().zip(stated(cost)) {
            *total = total.wrapping_add(amount);
        }
        (mark, starts_burst)
    }

    /// Counts the call that was just marked against what was learned. Says whether it is a scout.
    pub(super) fn spend(&mut self, now: Instant, cost: &Cost) -> bool {
        let call = self.calls;
        self.throttles.admit(now, call);
        for (quota, amount) in self.learned().zip(stated(cost)) {
            quota.spend(now, call, amount.into());
        }
        if let Some(concurrency) = &mut self.concurrency {
            concurrency.began(call, self.in_flight + 1);
        }
        self.pause.admit(now, call)
    }

    /// Takes in what a reply says of the service's limits.
    #[inline]
    pub(crate) fn learn(&mut self, now: Instant, receipt: &AdmissionRecord, outcome: &Outcome) {
        if outcome.is_success() {
            self.throttles.succeeded(now);
        }
        if self.learned.is_some() || outcome.allowances() != Allowances::default() {
            self.read_figures(now, receipt, outcome);
        }
    }

    fn read_figures(&mut self, now: Instant, receipt: &AdmissionRecord, outcome: &Outcome) {
        let said = by_unit(outcome.allowances());
        self.learned.get_or_insert_default();
        let AdmissionRecord { cost, mark, .. } = receipt;
        // Only a success is sure to have been charged, and a stream's usage is not yet known.
        let used = match outcome.usage().map(|usage| tokens_used(cost, &usage)) {
            _ if !outcome.is_success() => [0; 4],
            Some(used) => [1, used.total, used.input, used.output],
            None => [1, cost.least, cost.least, 0],
        };
        let (sent, alone) = (self.sent, self.in_flight == u64::from(receipt.tracked));
        for (unit, quota) in self.learned().enumerate() {
            let reserved = stated(cost)[unit];
            let before = mark.sent_before[unit];
            let call = Answered {
                number: mark.call,
                sent: receipt.at,
                replied: now,
                reserved: reserved.into(),
                sent_since: sent[unit]
                    .wrapping_sub(before)
                    .wrapping_sub(reserved)
                    .into(),
                just_before: before.wrapping_sub(mark.sent_before_burst[unit]).into(),
                charged: used[unit].min(reserved.into()),
                alone,
            };
            let is_throttled = outcome.verdict() == Verdict::Throttled;
            if outcome.is_success() {
                quota.succeeded(mark.call);
            } else if is_throttled {
                quota.throttled();
            }
            match said[unit] {
                Some(said) => {
                    quota.read(call, said, outcome.retry_after().filter(|_| is_throttled))
                }
                None if outcome.is_success() => quota.read_silence(mark.call),
                None => {}
            }
        }
    }

    /// Starts or ends a pause, if a reply calls for it.
    ///
    /// A hint is for its own request. It stops everyone only if the service seems to take no calls.
    pub(crate) fn heed(
        &mut self,
        now: Instant,
        receipt: &AdmissionRecord,
        outcome: &Outcome,
    ) -> PauseNews {
        let is_throttled = outcome.verdict() == Verdict::Throttled;
        let hint = outcome.retry_after().filter(|_| is_throttled);
        // A scout's own hint is newer than the one that it went to check.
        let is_outdated = outcome.is_success() || hint.is_some_and(|hint| hint <= SCOUT_EVERY);
        let resumed = receipt.is_scout && is_outdated;
        if resumed {
            self.pause.resume(now);
        }
        let said = by_unit(outcome.allowances());
        let is_spent = said.iter().flatten().any(|it| it.remaining == 0);
        let is_shut = is_throttled
            && (is_spent && hint.is_some()
                || !outcome.is_tentative()
                    && (self.throttles).throttled(now, receipt.mark.call, self.calls + 1)
                || receipt.is_scout);
        let paused_for = is_shut.then(|| hint.map_or(DEFAULT_PAUSE, |hint| hint.min(MAX_PAUSE)));
        if let Some(time) = paused_for {
            self.pause.learn(now, time);
            self.throttles.paused(now + time);
        }
        PauseNews {
            resumed,
            paused_for,
        }
    }

    /// Notes how long a successful call took to answer.
    pub(crate) fn note_latency(&mut self, now: Instant, receipt: &mut AdmissionRecord) {
        let took = now - receipt.at;
        self.latency = took.max(self.latency - self.latency / 16);
        receipt.ending = Ending::Answered;
        if let Some(concurrency) = &mut self.concurrency {
            concurrency.ended(receipt.mark.call, took, Ending::Answered, self.in_flight);
        }
    }

    #[inline]
    pub(super) fn settle(
        &mut self,
        now: Instant,
        receipt: &AdmissionRecord,
        settlement: Settlement,
    ) {
        if self.has_learned() {
            self.end_call(now, receipt, settlement);
        }
        self.in_flight -= u64::from(receipt.tracked);
    }

    fn end_call(&mut self, now: Instant, receipt: &AdmissionRecord, settlement: Settlement) {
        let (call, was_sent) = (receipt.mark.call, settlement != Settlement::Cancel);
        let is_timed = receipt.ending == Ending::Answered;
        if let Some(concurrency) = self.concurrency.as_mut().filter(|_| !is_timed) {
            let took = if was_sent {
                now - receipt.at
            } else {
                Duration::ZERO
            };
            concurrency.ended(call, took, receipt.ending, self.in_flight);
        }
        self.pause.end_scout(now, call, was_sent);
        for (quota, amount) in self.learned().zip(stated(&receipt.cost)) {
            quota.end_call(now, call, was_sent);
            if !was_sent {
                quota.cancel(call, amount.into());
            }
        }
    }

    /// What the service says is left of each unit.
    pub(super) fn left(&mut self, now: Instant) -> [Option<u64>; 4] {
        match &mut self.learned {
            Some(learned) => learned.each_mut().map(|quota| quota.left(now)),
            None => [None; 4],
        }
    }
}
