//! All of one limiter's accounts. It is handed `now` and does no I/O.

mod bucket;
mod gate;
mod meters;
mod pause;
mod returns;
mod throttles;
mod window;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::{Outcome, Verdict};

use crate::{Cost, Limits, Quota, Status};
use gate::{Answered, Gate, Mark};
use meters::Meters;
pub(crate) use pause::SCOUT_EVERY;
use pause::{MAX_PAUSE, Pause};
use returns::Trip;
use throttles::Throttles;

/// Calls sent within this time of each other may reach the service in any order.
const BURST: Duration = Duration::from_millis(100);

/// The pause after a throttled reply that gives no hint, from a service that takes no calls.
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Machine {
    limits: Arc<Limits>,
    /// The largest cost in tokens that can ever fit, or `None` if no request can.
    capacity: Option<u64>,
    requests: Meters,
    tokens: Meters,
    request_gate: Gate,
    token_gate: Gate,
    pub(crate) pause: Pause,
    throttles: Throttles,
    calls: u64,
    burst_ends: Option<Instant>,
    in_flight: u64,
    /// The part of the reservations in flight that may yet come back.
    refundable: u64,
    queued: usize,
    /// The least that the queued calls will use.
    queued_tokens: u128,
    /// About the longest that recent calls took to answer.
    latency: Duration,
    /// When the head of the queue last stopped waiting for a rate.
    pub(crate) rate_freed: Option<Instant>,
    pub(crate) place_freed: Option<Instant>,
}

/// A record of one admission.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    at: Instant,
    call: u64,
    pub(crate) cost: Cost,
    marks: (Mark, Mark),
    /// Whether the call counts as in flight. If not, a plain success needs no second lock.
    pub(crate) tracked: bool,
    /// Whether even a plain success is of interest. That holds for at least one call of each burst.
    pub(crate) watched: bool,
    is_scout: bool,
}

impl Receipt {
    pub(crate) fn may_change_pause(&self, outcome: &Outcome) -> bool {
        self.is_scout || outcome.verdict() == Verdict::Throttled
    }
}

/// What a reply did to the pause, which other processes should hear of.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct News {
    pub(crate) resumed: bool,
    pub(crate) paused_for: Option<Duration>,
}

/// How an admission is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Settlement {
    Keep,
    Tokens(u64),
    Cancel,
}

impl Machine {
    pub(crate) fn set_limits(&mut self, now: Instant, limits: Limits) {
        self.requests.set(now, limits.request_quotas());
        self.tokens.set(now, limits.token_quotas());
        let most_tokens = limits.token_quotas().iter().map(Quota::capacity).min();
        self.capacity = limits
            .check()
            .is_ok()
            .then(|| most_tokens.unwrap_or(u64::MAX));
        self.limits = Arc::new(limits);
    }

    pub(crate) fn limits(&self) -> &Arc<Limits> {
        &self.limits
    }

    #[inline]
    pub(crate) fn capacity(&self) -> Option<u64> {
        self.capacity
    }

    #[inline]
    pub(crate) fn has_place(&self) -> bool {
        self.limits.in_flight.is_none_or(|cap| self.in_flight < cap)
    }

    /// Whether a call of this cost may go now, with no wait in line.
    #[inline(always)]
    pub(crate) fn is_free(&mut self, now: Instant, cost: Cost) -> bool {
        let has_room =
            self.requests.has_room(1) && self.tokens.has_room(cost.tokens) && !self.has_learned();
        self.queued == 0
            && self.capacity >= Some(cost.tokens)
            && self.has_place()
            && (has_room || self.wait(now, cost).is_zero())
    }

    #[inline]
    fn has_learned(&self) -> bool {
        self.request_gate.is_active()
            || self.token_gate.is_active()
            || self.pause.is_active()
            || self.throttles.is_active()
    }

    /// How long until the rates let a call of this cost through, if nothing goes before it.
    pub(crate) fn wait(&mut self, now: Instant, cost: Cost) -> Duration {
        (self.requests.wait(now, 1))
            .max(self.tokens.wait(now, cost.tokens))
            .max(self.request_gate.wait(now, 1))
            .max(self.token_gate.wait(now, cost.tokens))
            .max(self.pause.wait(now))
            .max(self.throttles.wait(now))
    }

    /// The soonest that a call could go, behind `ahead` calls that use at least `tokens_ahead`.
    fn soonest(&mut self, now: Instant, cost: Cost, ahead: usize, tokens_ahead: u128) -> Duration {
        let tokens =
            (tokens_ahead + u128::from(cost.tokens)).saturating_sub(self.refundable.into());
        self.wait_for(now, ahead as u64 + 1, tokens.try_into().unwrap_or(u64::MAX))
    }

    pub(crate) fn soonest_from_head(&mut self, now: Instant, cost: Cost) -> Duration {
        self.soonest(now, cost, 0, 0)
    }

    pub(crate) fn soonest_from_back(&mut self, now: Instant, cost: Cost) -> Duration {
        self.soonest(now, cost, self.queued, self.queued_tokens)
    }

    fn wait_for(&mut self, now: Instant, requests: u64, tokens: u64) -> Duration {
        (self.requests.wait(now, requests))
            .max(self.tokens.wait(now, tokens))
            .max(self.request_gate.soonest(now, requests))
            .max(self.token_gate.soonest(now, tokens))
            .max(self.pause.soonest(now))
    }

    #[inline(always)]
    pub(crate) fn admit(&mut self, now: Instant, cost: Cost) -> Receipt {
        self.requests.charge(now, 1);
        self.tokens.charge(now, cost.tokens);
        self.calls += 1;
        let mut is_scout = false;
        if self.has_learned() {
            is_scout = self.pause.admit(now, self.calls);
            self.throttles.admit(now, self.calls);
            self.request_gate.spend(now, self.calls, 1);
            self.token_gate.spend(now, self.calls, cost.tokens);
        }
        let starts_burst = self.burst_ends.is_none_or(|end| now >= end);
        if starts_burst {
            self.burst_ends = Some(now + BURST);
        }
        let marks = (
            self.request_gate.mark(1, starts_burst),
            self.token_gate.mark(cost.tokens, starts_burst),
        );
        let tracked = self.limits.in_flight.is_some()
            || is_scout
            || self.queued > 0
            || !self.tokens.is_empty()
            || self.request_gate.is_active()
            || self.token_gate.is_active();
        if tracked {
            self.in_flight += 1;
            self.refundable = self.refundable.saturating_add(cost.tokens - cost.least);
        }
        Receipt {
            at: now,
            call: self.calls,
            cost,
            marks,
            tracked,
            watched: tracked || starts_burst,
            is_scout,
        }
    }

    /// Moves a charge to `now` if the quotas allow, for a call that was held up after admission.
    pub(crate) fn renew(&mut self, now: Instant, receipt: &mut Receipt) -> bool {
        let tokens = receipt.cost.tokens;
        self.requests.refund(now, receipt.at, 1);
        self.tokens.refund(now, receipt.at, tokens);
        let wait = self
            .requests
            .wait(now, 1)
            .max(self.tokens.wait(now, tokens));
        self.requests.charge(now, 1);
        self.tokens.charge(now, tokens);
        receipt.at = now;
        wait.is_zero() && (receipt.is_scout || !self.is_paused(now))
    }

    /// Takes in what a reply says of the service's limits.
    pub(crate) fn learn(&mut self, now: Instant, receipt: &Receipt, outcome: &Outcome) {
        if outcome.is_success() {
            self.throttles.succeeded(now);
        }
        let alone = self.in_flight == u64::from(receipt.tracked);
        let said = outcome.allowances();
        let trip = Trip {
            sent: receipt.at,
            replied: now,
        };
        // Only a success is sure to have been charged, and a stream's usage is not yet known.
        let Cost { tokens, least } = receipt.cost;
        let used = outcome.usage().map_or(least, |usage| usage.total_tokens());
        let charged = match outcome.is_success() {
            true => (1, used.min(tokens)),
            false => (0, 0),
        };
        for (gate, mark, charged, said) in [
            (
                &mut self.request_gate,
                receipt.marks.0,
                charged.0,
                said.requests,
            ),
            (
                &mut self.token_gate,
                receipt.marks.1,
                charged.1,
                said.tokens,
            ),
        ] {
            let call = Answered {
                number: receipt.call,
                trip,
                mark,
                charged,
                alone,
            };
            match outcome.verdict() {
                Verdict::Success => gate.succeeded(receipt.call),
                Verdict::Throttled => gate.throttled(),
                _ => {}
            }
            match said {
                Some(said) => gate.read(call, said),
                None if outcome.is_success() => gate.read_silence(receipt.call),
                None => {}
            }
        }
    }

    /// Starts or ends a pause, if a reply calls for it.
    pub(crate) fn heed(&mut self, now: Instant, receipt: &Receipt, outcome: &Outcome) -> News {
        let is_throttled = outcome.verdict() == Verdict::Throttled;
        let hint = outcome.retry_after().filter(|_| is_throttled);
        // A scout's own hint is newer than the one that it went to check.
        let is_outdated = outcome.is_success() || hint.is_some_and(|hint| hint <= SCOUT_EVERY);
        let resumed = receipt.is_scout && is_outdated;
        if resumed {
            self.pause.resume(now);
        }
        let paused_for = hint.map(|hint| hint.min(MAX_PAUSE)).or_else(|| {
            (is_throttled && self.throttles.throttled(now, receipt.call, self.calls + 1))
                .then_some(DEFAULT_PAUSE)
        });
        if let Some(time) = paused_for {
            self.pause.learn(now, time);
        }
        News {
            resumed,
            paused_for,
        }
    }

    /// Notes how long a successful call took to answer.
    pub(crate) fn time(&mut self, now: Instant, receipt: &Receipt) {
        self.latency = (now - receipt.at).max(self.latency - self.latency / 16);
    }

    /// The time that a waiter should leave before its deadline, for the call itself.
    ///
    /// Under overload every waiter is served at the last moment allowed. Without this the whole
    /// quota would go to calls that their deadlines then cut.
    pub(crate) fn margin(&self) -> Duration {
        self.latency
            .saturating_mul(if self.queued > 0 { 2 } else { 1 })
    }

    pub(crate) fn settle(&mut self, now: Instant, receipt: &Receipt, settlement: Settlement) {
        let Cost {
            tokens: reserved,
            least,
        } = receipt.cost;
        if receipt.tracked {
            self.in_flight -= 1;
            self.place_freed = Some(now);
            let was_sent = settlement != Settlement::Cancel;
            self.pause.end_scout(now, receipt.call, was_sent);
            self.request_gate.end_call(receipt.call);
            self.token_gate.end_call(receipt.call);
            self.refundable = self.refundable.saturating_sub(reserved - least);
        }
        match settlement {
            Settlement::Keep => {}
            Settlement::Tokens(used) => match used.checked_sub(reserved) {
                // A reply's word is capped, so that one absurd figure costs a window and no more.
                Some(extra) => self
                    .tokens
                    .charge(now, extra.min(self.capacity.unwrap_or(0))),
                None => self.tokens.refund(now, receipt.at, reserved - used),
            },
            Settlement::Cancel => {
                self.requests.refund(now, receipt.at, 1);
                self.tokens.refund(now, receipt.at, reserved);
                self.request_gate.cancel(receipt.call, 1);
                self.token_gate.cancel(receipt.call, reserved);
            }
        }
    }

    pub(crate) fn is_paused(&self, now: Instant) -> bool {
        !self.pause.left(now).is_zero()
    }

    #[inline]
    pub(crate) fn queued(&self) -> usize {
        self.queued
    }

    pub(crate) fn join_queue(&mut self, cost: Cost) {
        self.queued += 1;
        self.queued_tokens += u128::from(cost.least);
    }

    pub(crate) fn leave_queue(&mut self, cost: Cost) {
        self.queued -= 1;
        self.queued_tokens -= u128::from(cost.least);
    }

    /// Whether a fresh limiter would admit no more than this one.
    pub(crate) fn is_idle(&mut self, now: Instant) -> bool {
        let learned = self.request_gate.left(now).or(self.token_gate.left(now));
        self.requests.is_unused(now)
            && self.tokens.is_unused(now)
            && !self.is_paused(now)
            && learned.is_none()
    }

    pub(crate) fn status(&mut self, now: Instant) -> Status {
        let tighter = |own: Option<u64>, said| own.into_iter().chain(said).min();
        Status {
            requests_left: tighter(self.requests.left(now), self.request_gate.left(now)),
            tokens_left: tighter(self.tokens.left(now), self.token_gate.left(now)),
            in_flight: self.limits.in_flight.map(|_| self.in_flight),
            queued: self.queued,
            paused_for: Some(self.pause.left(now)).filter(|left| !left.is_zero()),
        }
    }
}
