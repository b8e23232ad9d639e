//! A token bucket that can take back part of a charge.
//!
//! A call is charged its estimate, and refunded what it did not use. But the bucket refills meanwhile,
//! and refill that meets a full bucket is lost. Refunding in full could then hand out the same tokens
//! twice. Had the charge been smaller, the bucket would now be fuller only by as much as it has
//! stayed short of full since. So a refund is capped at the least that was in use since its charge.
//!
//! That least is read from a list of low points. It holds 32, to keep memory fixed. Past that the
//! oldest two merge into the lower, which can only make a refund smaller.
//!
//! Say a bucket of 100 refills by 10 a second. A is charged 50, and 4 s later 10 are still in use.
//! B is charged 80. A now turns out to have used nothing, but gets back 10 and not 50: time has
//! refilled the other 40, and B's 80 must stand.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::scale;

use crate::Quota;

const LOWS: usize = 32;

/// Rounding must not make a caller wait again for the last millionth of a token.
const SLACK: f64 = 1e-6;

/// A token bucket, kept as how far it is from full.
#[derive(Debug)]
pub(super) struct Bucket {
    size: f64,
    per_second: f64,
    used: f64,
    updated: Option<Instant>,
    /// The least that was in use before each recent charge. Whatever part of a charge time has
    /// already refilled must not be refunded as well, and these say how much that can be.
    lows: VecDeque<(Instant, f64)>,
}

impl Bucket {
    pub(super) fn new(quota: Quota) -> Self {
        Self {
            size: quota.capacity() as f64,
            per_second: quota.limit() as f64 / quota.window().as_secs_f64(),
            used: 0.0,
            updated: None,
            lows: VecDeque::with_capacity(LOWS),
        }
    }

    fn refill(&mut self, now: Instant) {
        let updated = self.updated.unwrap_or(now);
        self.used = (self.used - self.refilled_in(now - updated)).max(0.0);
        // A thread that waited for the lock brings an old `now`, and no time may refill twice.
        self.updated = Some(updated.max(now));
    }

    fn refilled_in(&self, time: Duration) -> f64 {
        time.as_secs_f64() * self.per_second
    }

    pub(super) fn used(&mut self, now: Instant) -> u64 {
        self.refill(now);
        (self.used - SLACK).ceil() as u64
    }

    pub(super) fn wait(&mut self, now: Instant, amount: u64) -> Duration {
        self.refill(now);
        let short = self.used + amount as f64 - self.size;
        if short <= SLACK {
            return Duration::ZERO;
        }
        scale(Duration::from_secs(1), short / self.per_second).max(Duration::from_nanos(1))
    }

    pub(super) fn charge(&mut self, now: Instant, amount: u64) {
        self.refill(now);
        while self.lows.back().is_some_and(|&(_, low)| low >= self.used) {
            self.lows.pop_back();
        }
        if self.lows.back().is_none_or(|&(at, _)| at < now) {
            if self.lows.len() == LOWS
                && let Some((_, oldest)) = self.lows.pop_front()
            {
                self.lows[0].1 = self.lows[0].1.min(oldest);
            }
            self.lows.push_back((now, self.used));
        }
        self.used += amount as f64;
    }

    pub(super) fn refund(&mut self, now: Instant, charged_at: Instant, amount: u64) {
        self.refill(now);
        let since = self.lows.partition_point(|&(at, _)| at <= charged_at);
        let lowest = self
            .lows
            .range(since..)
            .fold(self.used, |lowest, &(_, low)| lowest.min(low));
        let surely_unrefilled = amount as f64 - self.refilled_in(now - charged_at);
        let amount = lowest
            .max(surely_unrefilled)
            .min(amount as f64)
            .min(self.used);
        self.used -= amount;
        self.lows
            .range_mut(since..)
            .for_each(|(_, low)| *low = (*low - amount).max(0.0));
    }
}

#[test]
fn an_old_now_refills_nothing() {
    let mut bucket = Bucket::new(Quota::per_second(1).burst(10));
    let earlier = Instant::now();
    let later = earlier + Duration::from_secs(5);
    bucket.charge(later, 9);
    bucket.charge(earlier, 1);
    assert_eq!(bucket.used(later), 10);
}
