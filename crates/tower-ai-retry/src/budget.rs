//! The allowance of extra attempts that all of a policy's users share.
//!
//! Retries must not multiply an outage, so each request earns a fraction of one, and each retry
//! spends a whole. But at 30% errors a tenth for each request rescues only a quarter of the failures,
//! though nearly every retry would work. The default budget therefore gives back the retries of a
//! request that ends well, and two more for the retries that another request will waste. At 60% errors
//! and three attempts, 38 requests in 100 are rescued and earn 76, while 22 fail and waste 43. Past
//! 70% errors the waste is the greater, and in an outage nothing is earned but the tenth.
//!
//! A retry is out on loan until its answer comes, which can take many seconds. So the default budget
//! can save up a quarter of the last minute's requests: 150 retries at ten requests a second.
//!
//! A budget that the user set does neither.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::{Counter, lock};

use crate::Budget;

/// The balance is kept in millionths of a retry.
const RETRY: u64 = 1_000_000;

/// The reserve regains one retry for each stretch this long in which none was asked for. Refilling
/// only in quiet keeps an outage of any length within the ratio plus the reserve.
const REFILL: Duration = Duration::from_secs(10);

/// How far back recent traffic reaches, and the share of it that can be saved up.
const RECENT: Duration = Duration::from_secs(60);
const SAVED_SHARE: f64 = 0.25;

/// What a rescued request earns beyond its own retries.
const EARNED_BY_RESCUE: u64 = 2;

/// Requests are credited in batches of this many, so that threads seldom write the same memory.
const BATCH: u64 = 64;

/// What is left of a [`Budget`]. Its terms are atomic, since they can change under healthy calls
/// that take no lock.
#[derive(Debug, Default)]
pub(crate) struct BudgetBalance {
    balance: AtomicU64,
    per_request: AtomicU64,
    reserve: AtomicU64,
    cap: AtomicU64,
    is_limited: AtomicBool,
    /// Whether its size follows recent traffic, which is so only for the default budget.
    follows_traffic: AtomicBool,
    last_asked: Mutex<Option<Instant>>,
    started: Counter,
    recent: Mutex<RecentRequests>,
}

#[derive(Debug, Default)]
struct RecentRequests {
    credited: u64,
    /// The requests so far, each counting for less as it ages.
    weight: f64,
    updated: Option<Instant>,
}

impl BudgetBalance {
    /// Changes the terms. What was spent of the reserve stays spent.
    pub(crate) fn set_terms(&self, budget: Budget) {
        let (ratio, reserve) = match budget {
            Budget::Default => (0.1, 10),
            Budget::Fixed { ratio, reserve } => (ratio, reserve),
            Budget::Unlimited => (0.0, 0),
        };
        let per_request = (ratio * RETRY as f64).round() as u64;
        let reserve = u64::from(reserve) * RETRY;
        // However small the reserve, a credit must fit on top of the change from the last retry.
        let cap = reserve.max(RETRY - 1 + per_request);
        self.per_request.store(per_request, Relaxed);
        self.cap.store(cap, Relaxed);
        let old_reserve = self.reserve.swap(reserve, Relaxed);
        let moved = |balance: u64| Some((balance + reserve).saturating_sub(old_reserve).min(cap));
        let _ = self.balance.fetch_update(Relaxed, Relaxed, moved);
        lock(&self.recent).credited = self.started.get();
        self.is_limited.store(budget != Budget::Unlimited, Relaxed);
        self.follows_traffic
            .store(budget == Budget::Default, Relaxed);
    }

    /// Credits the default budget, so that a request which hangs or is dropped counts too.
    #[inline]
    pub(crate) fn request_started(&self) {
        if self.started.increment().is_multiple_of(BATCH) {
            self.catch_up(0);
        }
    }

    pub(crate) fn requests(&self) -> u64 {
        self.started.get()
    }

    /// Credits a set budget. A full one is only read, so healthy traffic never contends here.
    #[inline]
    pub(crate) fn first_attempt_ended(&self) {
        if !self.follows_traffic.load(Relaxed) && self.is_limited.load(Relaxed) {
            self.add(self.per_request.load(Relaxed), self.cap.load(Relaxed));
        }
    }

    /// Gives back the retries of a request that ended well.
    pub(crate) fn refund(&self, retries: u32) {
        if retries > 0 {
            self.catch_up((u64::from(retries) + EARNED_BY_RESCUE) * RETRY);
        }
    }

    /// Credits the default budget with the requests not yet credited, and `extra`, up to the size
    /// that traffic now allows.
    #[cold]
    fn catch_up(&self, extra: u64) {
        if !self.follows_traffic.load(Relaxed) {
            return;
        }
        let (mut recent, now) = (lock(&self.recent), Instant::now());
        let new = self.started.get() - recent.credited;
        let idle = now - recent.updated.replace(now).unwrap_or(now);
        recent.credited += new;
        recent.weight = recent.weight * (-idle.div_duration_f64(RECENT)).exp() + new as f64;
        let saved = (recent.weight * SAVED_SHARE * RETRY as f64) as u64;
        let size = saved.max(self.cap.load(Relaxed));
        let earned = new * self.per_request.load(Relaxed) + extra;
        let credit = |balance: u64| Some((balance + earned).min(size));
        let _ = self.balance.fetch_update(Relaxed, Relaxed, credit);
    }

    #[inline]
    fn add(&self, amount: u64, up_to: u64) {
        let raise =
            |balance: u64| (balance < up_to).then(|| balance.saturating_add(amount).min(up_to));
        let _ = self.balance.fetch_update(Relaxed, Relaxed, raise);
    }

    /// Whether a retry could be paid for, leaving out credits that are still to be counted.
    #[inline]
    pub(crate) fn has_a_retry(&self) -> bool {
        self.balance.load(Relaxed) >= RETRY || !self.is_limited.load(Relaxed)
    }

    /// The whole retries that are left, leaving out credits that are still to be counted.
    pub(crate) fn left(&self) -> Option<u64> {
        let left = self.balance.load(Relaxed) / RETRY;
        self.is_limited.load(Relaxed).then_some(left)
    }

    pub(crate) fn withdraw(&self, now: Instant) -> bool {
        if !self.is_limited.load(Relaxed) {
            return true;
        }
        self.catch_up(0);
        if let Some(last) = lock(&self.last_asked).replace(now) {
            let regained = (now - last).as_secs() / REFILL.as_secs();
            self.add(regained.saturating_mul(RETRY), self.reserve.load(Relaxed));
        }
        self.balance
            .fetch_update(Relaxed, Relaxed, |balance| balance.checked_sub(RETRY))
            .is_ok()
    }
}
