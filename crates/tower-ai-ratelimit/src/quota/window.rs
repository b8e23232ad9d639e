//! A quota that no stretch of the window's length may exceed, as a bucket's burst and refill would.
//!
//! That takes a log of charges. To bound it, those within a 200th of the window share an entry. Each
//! is held one or two such steps longer than the window, as a margin for calls that reach the service
//! late. That costs at most 1% of the quota.
//!
//! With 60 a minute a step is 0.3 s. If 60 calls go at once, the next goes 60.6 s later.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::{after, scale};

use crate::Quota;

/// Charges within this fraction of the window share an entry, which bounds the log's length.
const STEPS: u32 = 200;

/// Paced calls may run ahead of an even pace by this fraction of the window: a second in a minute.
pub(crate) const PACE_SLACK: u32 = 60;

/// A strict window: a log of charges, each held a little longer than the window.
#[derive(Debug)]
pub(super) struct StrictWindow {
    limit: u64,
    hold: Duration,
    step: Duration,
    used: u64,
    log: VecDeque<WindowEntry>,
}

#[derive(Clone, Copy, Debug)]
struct WindowEntry {
    /// Charges before this instant, and since the last entry closed, belong here.
    closes: Instant,
    amount: u64,
}

impl StrictWindow {
    pub(super) fn new(quota: Quota) -> Self {
        let step = (quota.window() / STEPS).max(Duration::from_nanos(1));
        Self {
            limit: quota.limit(),
            // Counted from an entry's closing, so a charge is held for one or two steps extra.
            hold: quota.window().saturating_add(step),
            step,
            used: 0,
            log: VecDeque::with_capacity(quota.limit().min(u64::from(STEPS) + 3) as usize),
        }
    }

    /// Takes over the charges of the window that this one replaces.
    pub(super) fn inherit(&mut self, now: Instant, old: Self) {
        self.used = old.used;
        self.log.extend(old.log);
        // A day's entry stays open for 7 minutes, and would hold a second's charges for as long.
        if let Some(entry) = self.log.back_mut() {
            entry.closes = entry.closes.min(after(now, self.step));
        }
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.log.shrink_to_fit();
    }

    fn expiry(&self, entry: &WindowEntry) -> Instant {
        after(entry.closes, self.hold)
    }

    pub(super) fn used(&mut self, now: Instant) -> u64 {
        while let Some(entry) = self.log.front()
            && self.expiry(entry) <= now
        {
            self.used = self.used.saturating_sub(entry.amount);
            self.log.pop_front();
        }
        self.used
    }

    /// Whether `amount` fits even if no charge has lapsed since the last look.
    #[inline]
    pub(super) fn has_room(&self, amount: u64) -> bool {
        self.used.saturating_add(amount) <= self.limit
    }

    /// How long until `amount` has fitted, a limit's worth at a time if it is larger than that.
    pub(super) fn wait(&mut self, now: Instant, amount: u64) -> Duration {
        if self.has_room(amount) {
            return Duration::ZERO;
        }
        let rounds = amount.saturating_sub(1) / self.limit;
        let last_round = amount - rounds * self.limit;
        let mut excess = self
            .used(now)
            .saturating_add(last_round)
            .saturating_sub(self.limit);
        let mut free_at = now;
        for entry in &self.log {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(entry.amount);
            free_at = self.expiry(entry);
        }
        (free_at - now).saturating_add(scale(self.hold.saturating_add(self.step), rounds as f64))
    }

    /// How long until every stretch that ends now holds no more than its even part of the limit.
    ///
    /// With 600 a minute, 50 calls made just now have used 5 s of it, so the wait is 4 s.
    pub(super) fn even_wait(&self, now: Instant) -> Duration {
        let cycle = self.hold.saturating_add(self.step);
        let slack = self.step.saturating_add(self.hold / PACE_SLACK);
        let (mut since, mut wait) = (0.0, 0.0_f64);
        for entry in self.log.iter().rev() {
            since += entry.amount as f64;
            let lasts = cycle.as_secs_f64() * (since / self.limit as f64).min(1.0);
            let age = (after(now, slack) - entry.closes).as_secs_f64();
            wait = wait.max(lasts - age);
        }
        scale(Duration::from_secs(1), wait)
    }

    #[inline]
    pub(super) fn charge(&mut self, now: Instant, amount: u64) {
        match self.log.back_mut() {
            Some(entry) if now < entry.closes => entry.amount = entry.amount.saturating_add(amount),
            _ => self.open_entry(now, amount),
        }
        self.used = self.used.saturating_add(amount);
    }

    fn open_entry(&mut self, now: Instant, amount: u64) {
        self.used(now);
        let closes = after(now, self.step);
        self.log.push_back(WindowEntry { closes, amount });
    }

    pub(super) fn refund(&mut self, charged_at: Instant, amount: u64) {
        let at = self.log.partition_point(|entry| entry.closes <= charged_at);
        // If the charge's own entry has expired, a later one must not be credited in its place.
        let own = |entry: &&mut WindowEntry| entry.closes <= after(charged_at, self.step);
        if let Some(entry) = self.log.get_mut(at).filter(own) {
            let amount = amount.min(entry.amount);
            entry.amount -= amount;
            self.used = self.used.saturating_sub(amount);
        }
    }
}
