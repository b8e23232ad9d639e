use std::time::Duration;

use tokio::time::Instant;

use super::bucket::Bucket;
use super::window::StrictWindow;
use crate::Quota;

/// The configured quotas on one unit, requests or tokens.
#[derive(Debug, Default)]
pub(crate) struct UnitMeters(Vec<(Quota, QuotaMeter)>);

#[derive(Debug)]
enum QuotaMeter {
    Window(StrictWindow),
    Bucket(Bucket),
}

impl QuotaMeter {
    fn new(quota: Quota) -> Self {
        match quota.bucket_size() {
            Some(_) => Self::Bucket(Bucket::new(quota)),
            None => Self::Window(StrictWindow::new(quota)),
        }
    }

    fn used(&mut self, now: Instant) -> u64 {
        match self {
            Self::Window(window) => window.used(now),
            Self::Bucket(bucket) => bucket.used(now),
        }
    }

    fn wait(&mut self, now: Instant, amount: u64) -> Duration {
        match self {
            Self::Window(window) => window.wait(now, amount),
            Self::Bucket(bucket) => bucket.wait(now, amount),
        }
    }

    #[inline]
    fn charge(&mut self, now: Instant, amount: u64) {
        match self {
            Self::Window(window) => window.charge(now, amount),
            Self::Bucket(bucket) => bucket.charge(now, amount),
        }
    }
}

impl UnitMeters {
    /// Changes the quotas. Each takes over what the old one with its window, or else its place, held.
    pub(crate) fn set(&mut self, now: Instant, quotas: &[Quota]) {
        let mut old = std::mem::take(&mut self.0);
        for &quota in quotas {
            let mut meter = QuotaMeter::new(quota);
            let same_window = old
                .iter()
                .position(|(old, _)| old.window() == quota.window());
            let unclaimed = || {
                let claimed = |old: &Quota| quotas.iter().any(|new| new.window() == old.window());
                old.iter().position(|(old, _)| !claimed(old))
            };
            match (
                same_window.or_else(unclaimed).map(|at| old.remove(at).1),
                &mut meter,
            ) {
                (Some(QuotaMeter::Window(old)), QuotaMeter::Window(new)) => new.inherit(now, old),
                (Some(mut old), new) => new.charge(now, old.used(now)),
                (None, _) => {}
            }
            self.0.push((quota, meter));
        }
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        for (_, meter) in &mut self.0 {
            if let QuotaMeter::Window(window) = meter {
                window.shrink_to_fit();
            }
        }
        self.0.shrink_to_fit();
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether [`wait`](Self::wait) would be zero.
    #[inline(always)]
    pub(crate) fn has_room(&mut self, now: Instant, amount: u64) -> bool {
        let is_plain = |(_, meter): &(_, QuotaMeter)| matches!(meter, QuotaMeter::Window(window) if window.has_room(amount));
        self.0.iter().all(is_plain) || self.wait(now, amount).is_zero()
    }

    pub(crate) fn wait(&mut self, now: Instant, amount: u64) -> Duration {
        let waits = self.0.iter_mut().map(|(_, meter)| meter.wait(now, amount));
        waits.fold(Duration::ZERO, Duration::max)
    }

    /// How long until a call would keep to an even pace in each window of up to `longest`.
    ///
    /// A bucket refills evenly, so it has no long dry period that pacing could prevent.
    pub(crate) fn even_wait(&self, now: Instant, longest: Duration) -> Duration {
        let waits = self.0.iter().filter_map(|(quota, meter)| match meter {
            QuotaMeter::Window(window) if quota.window() <= longest => Some(window.even_wait(now)),
            _ => None,
        });
        waits.fold(Duration::ZERO, Duration::max)
    }

    #[inline(always)]
    pub(crate) fn charge(&mut self, now: Instant, amount: u64) {
        self.0
            .iter_mut()
            .for_each(|(_, meter)| meter.charge(now, amount));
    }

    pub(crate) fn refund(&mut self, now: Instant, charged_at: Instant, amount: u64) {
        self.0.iter_mut().for_each(|(_, meter)| match meter {
            QuotaMeter::Window(window) => window.refund(charged_at, amount),
            QuotaMeter::Bucket(bucket) => bucket.refund(now, charged_at, amount),
        });
    }

    /// What the tightest quota has left.
    pub(crate) fn left(&mut self, now: Instant) -> Option<u64> {
        self.0
            .iter_mut()
            .map(|(quota, meter)| quota.capacity().saturating_sub(meter.used(now)))
            .min()
    }

    /// What each quota has left, and how long until it has one more.
    #[cfg(feature = "server")]
    pub(crate) fn allowances(&mut self, now: Instant) -> Vec<tower_ai_core::Allowance> {
        let allowance = |(quota, meter): &mut (Quota, QuotaMeter)| {
            let left = quota.capacity().saturating_sub(meter.used(now));
            let more = left.saturating_add(1).min(quota.capacity());
            tower_ai_core::Allowance::new(left, meter.wait(now, more))
        };
        self.0.iter_mut().map(allowance).collect()
    }

    pub(crate) fn is_unused(&mut self, now: Instant) -> bool {
        self.0.iter_mut().all(|(_, meter)| meter.used(now) == 0)
    }
}
