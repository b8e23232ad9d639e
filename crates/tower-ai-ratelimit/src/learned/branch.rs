//! What one kind of call has taught a limiter: pauses, what the service says is left, and latency.
//!
//! A service's word can be wrong: an epoch time in `Retry-After` reads as 57 years. So however long it
//! says to wait, one call goes each minute as a *scout*, and the wait ends when one succeeds. After a
//! hint of an hour at 12:00, scouts go at 12:01, 12:02 and so on. If the hint was right, that costs 59
//! refused calls. If it was wrong, it costs a minute. A pause set by hand is never scouted.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::scale;
use tower_ai_core::{Allowance, Allowances, Outcome, Verdict};

use super::pause::{MAX_PAUSE, Pause};
use super::stated::{Answered, LearnedQuota, SCOUT_EVERY};
use super::throttles::Throttles;
use crate::Cost;
use crate::admission::{
    AdmissionRecord, Amounts, CallMark, Ending, Settlement, Totals, tokens_used,
};
use crate::concurrency::Concurrency;

/// Calls sent within this time of each other may reach the service in any order.
const BURST: Duration = Duration::from_millis(100);

/// The pause after a throttled reply that gives no hint, from a service that takes no calls.
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Branch {
    pub(crate) pause: Pause,
    next_scout: Option<Instant>,
    throttles: Throttles,
    /// One for each unit, from the first reply that states a figure.
    learned: Option<Box<[LearnedQuota; 4]>>,
    pub(crate) concurrency: Option<Box<Concurrency>>,
    calls: u64,
    sent: Totals,
    sent_before_burst: Totals,
    burst_ends: Option<Instant>,
    pub(crate) in_flight: u64,
    /// About the longest that recent calls took to answer.
    pub(crate) latency: Duration,
}

/// What a reply did to the pause, which other processes should hear of.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PauseChange {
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
    pub(crate) fn has_learned(&self) -> bool {
        self.learned.is_some()
            || self.pause.is_active()
            || self.throttles.is_active()
            || self.concurrency.is_some()
    }

    /// Whether every call's end is of interest.
    pub(crate) fn follows_calls(&self) -> bool {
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

    pub(crate) fn is_free(&mut self, now: Instant, cost: &Cost) -> bool {
        !self.has_learned() || (self.has_place() && self.wait(now, cost).is_zero())
    }

    /// Stops callers on the service's word.
    pub(crate) fn learn_pause(&mut self, now: Instant, time: Duration) {
        self.pause.learn(now, time);
        self.scout_in(now, SCOUT_EVERY);
    }

    /// Sets when the next scout may go, which is within a minute.
    pub(crate) fn scout_in(&mut self, now: Instant, time: Duration) {
        self.next_scout = Some(now + time.min(SCOUT_EVERY));
    }

    fn scout_wait(&self, now: Instant) -> Duration {
        self.next_scout.map_or(Duration::ZERO, |at| at - now)
    }

    /// How long until a call may go, if nothing goes before it.
    pub(crate) fn wait(&mut self, now: Instant, cost: &Cost) -> Duration {
        let paused = self.pause.learned_wait(now);
        let asked = self.learned().zip(stated(cost));
        let stated = asked.fold(paused, |wait, (quota, amount)| {
            wait.max(quota.wait(now, amount.into()))
        });
        let fixed = self.pause.fixed_wait(now).max(self.throttles.wait(now));
        stated.min(self.scout_wait(now)).max(fixed)
    }

    pub(crate) fn even_wait(&mut self, now: Instant, longest: Duration) -> Duration {
        let waits = self.learned().map(|quota| quota.even_wait(now, longest));
        waits.fold(Duration::ZERO, Duration::max)
    }

    /// The wait for `amounts`, which are those of the calls ahead and of a call that costs `own`.
    ///
    /// Most waits are true, so nobody counts on a scout that is not yet due.
    pub(crate) fn soonest(&mut self, now: Instant, amounts: Amounts, own: &Cost) -> Duration {
        let fixed = self.pause.fixed_wait(now);
        if fixed.max(self.scout_wait(now)).is_zero() {
            return Duration::ZERO;
        }
        let paused = fixed.max(self.pause.left(now));
        let asked = self.learned().zip(amounts).zip(stated(own));
        asked.fold(paused, |wait, ((quota, amount), own)| {
            let own = amount.min(own.into());
            wait.max(quota.stated_wait(now, amount - own, own))
        })
    }

    /// Numbers a call, adds it to the totals sent, and says whether it starts a burst.
    #[inline(always)]
    pub(crate) fn mark(&mut self, now: Instant, cost: &Cost) -> (CallMark, bool) {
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
    pub(crate) fn spend(&mut self, now: Instant, cost: &Cost) -> bool {
        let call = self.calls;
        self.throttles.admit(now, call);
        let mut is_early = self.pause.admit(now);
        for (quota, amount) in self.learned().zip(stated(cost)) {
            is_early |= quota.spend(now, amount.into());
        }
        if let Some(concurrency) = &mut self.concurrency {
            concurrency.began(call, self.in_flight + 1);
        }
        let is_scout = is_early && self.scout_wait(now).is_zero();
        self.scout_in(now, SCOUT_EVERY);
        is_scout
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
        if outcome.allowances() != Allowances::default() {
            self.scout_in(now, SCOUT_EVERY);
        }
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
            if outcome.is_success() && receipt.is_scout {
                quota.doubt_if_spent();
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
    pub(crate) fn update_pause(
        &mut self,
        now: Instant,
        receipt: &AdmissionRecord,
        outcome: &Outcome,
    ) -> PauseChange {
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
        let takes_no_calls = is_throttled
            && (is_spent && hint.is_some()
                || !outcome.is_tentative()
                    && (self.throttles).throttled(now, receipt.mark.call, self.calls + 1)
                || receipt.is_scout);
        let paused_for =
            takes_no_calls.then(|| hint.map_or(DEFAULT_PAUSE, |hint| hint.min(MAX_PAUSE)));
        if let Some(time) = paused_for {
            self.learn_pause(now, time);
            self.throttles.paused(now + time);
        }
        PauseChange {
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
    pub(crate) fn settle(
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
        if was_sent {
            return;
        }
        if receipt.is_scout {
            // Its turn goes to the next caller.
            self.scout_in(now, Duration::ZERO);
        }
        for (quota, amount) in self.learned().zip(stated(&receipt.cost)) {
            quota.cancel(call, amount.into());
        }
    }

    /// What the service says is left of each unit.
    pub(crate) fn left(&mut self, now: Instant) -> [Option<u64>; 4] {
        match &mut self.learned {
            Some(learned) => learned.each_mut().map(|quota| quota.left(now)),
            None => [None; 4],
        }
    }
}
