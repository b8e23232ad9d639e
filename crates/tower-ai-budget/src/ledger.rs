//! What a budget has spent over its period.
//!
//! Each cost counts for one period from when it was paid. To bound memory, costs that are close in
//! time share a slot of a 200th of the period, and expire with its end. So a cost counts for up to
//! 0.5% too long, and never too briefly. A calendar month is a longer period that is cleared at its end.
//!
//! With $200 over 30 days, a slot is 3.6 hours. $150 spent on day 1 and $50 on day 10 stop all calls
//! until day 31, when the $150 comes back.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::after;

use crate::period::{Month, Period};

pub(crate) const SLOTS: u32 = 200;

/// Billionths of a dollar. Whole numbers, so that what is set aside and given back adds up to zero.
pub(crate) type Nanos = u64;

/// The most that a budget, or one call, counts as. Two of these still fit in `Nanos`.
pub(crate) const MOST_DOLLARS: f64 = 1e9;

pub(crate) fn nanos(dollars: f64) -> Nanos {
    (dollars.min(MOST_DOLLARS) * 1e9).round() as Nanos
}

pub(crate) fn dollars(nanos: Nanos) -> f64 {
    nanos as f64 / 1e9
}

pub(crate) struct SpendLog {
    period: Period,
    /// The month that the slots are from, if the period is the calendar's.
    pub(crate) month: Option<Month>,
    /// Where the slots are counted from.
    origin: Option<Instant>,
    /// When each slot stops counting, and what it holds. The soonest is first.
    slots: VecDeque<(Instant, Nanos)>,
    /// Their sum.
    spent: u128,
}

impl SpendLog {
    pub(crate) fn new(now: Instant, period: Period) -> Self {
        Self {
            period,
            month: (period == Period::Month).then(|| Month::at(now)),
            origin: None,
            slots: VecDeque::new(),
            spent: 0,
        }
    }

    pub(crate) fn period(&self) -> Period {
        self.period
    }

    /// What is spent goes on counting from when it was paid.
    pub(crate) fn set_period(&mut self, now: Instant, period: Period) {
        self.spent(now);
        let old = std::mem::replace(self, Self::new(now, period));
        for (expiry, amount) in old.slots {
            let age = old.period.log_length().saturating_sub(expiry - now);
            let left = (expiry - now + period.log_length()).saturating_sub(old.period.log_length());
            if !self.is_of_earlier_month(now, age) {
                self.push(after(now, left), amount);
            }
        }
    }

    /// Each slot's age and amount.
    #[cfg(feature = "file")]
    pub(crate) fn into_costs(mut self, now: Instant) -> impl Iterator<Item = (Duration, Nanos)> {
        self.spent(now);
        let age = move |expiry: Instant| self.period.log_length().saturating_sub(expiry - now);
        (self.slots.into_iter()).map(move |(expiry, amount)| (age(expiry), amount))
    }

    /// Whether a cost that was paid `age` ago still counts.
    pub(crate) fn counts(&self, now: Instant, age: Duration) -> bool {
        age <= self.period.log_length() && !self.is_of_earlier_month(now, age)
    }

    fn is_of_earlier_month(&self, now: Instant, age: Duration) -> bool {
        self.month.is_some_and(|month| age > month.age(now))
    }

    pub(crate) fn spent(&mut self, now: Instant) -> Nanos {
        if self.month.is_some_and(|month| month.ends <= now) {
            *self = Self::new(now, self.period);
        }
        while let Some(&(_, amount)) = self.slots.front().filter(|(expiry, _)| *expiry <= now) {
            self.spent -= u128::from(amount);
            self.slots.pop_front();
        }
        Nanos::try_from(self.spent).unwrap_or(Nanos::MAX)
    }

    /// The soonest that any cost can stop counting, even one that is yet to be paid.
    pub(crate) fn next_expiry(&self, now: Instant) -> Instant {
        let oldest = self.slots.front().map(|slot| slot.0);
        let soonest = self.month.map(|month| month.ends).or(oldest);
        soonest.unwrap_or(after(now, self.period.log_length()))
    }

    /// Counts `amount`, which was paid `age` ago.
    pub(crate) fn add(&mut self, now: Instant, age: Duration, amount: Nanos) {
        self.spent(now);
        if amount == 0 || !self.counts(now, age) {
            return;
        }
        let period = self.period.log_length();
        // On a grid, so that costs which are restored out of order share slots too.
        let (earliest, length) = (after(now, period - age), period / SLOTS);
        let origin = *self.origin.get_or_insert(now);
        let into_slot = (earliest - origin).as_nanos() % length.as_nanos();
        let expiry = earliest + (length - Duration::from_nanos(into_slot as u64));
        let at = self.slots.partition_point(|slot| slot.0 < expiry);
        if self.slots.get(at).is_none_or(|slot| slot.0 > expiry) {
            self.slots.insert(at, (expiry, 0));
        }
        let slot = &mut self.slots[at].1;
        let amount = amount.min(Nanos::MAX - *slot);
        *slot += amount;
        self.spent += u128::from(amount);
    }

    /// Adds a slot that expires after all the others.
    pub(crate) fn push(&mut self, expiry: Instant, amount: Nanos) {
        self.slots.push_back((expiry, amount));
        self.spent += u128::from(amount);
    }

    /// When less than `limit` will be spent, if more is spent now and nothing is added.
    pub(crate) fn falls_below(&self, limit: Nanos) -> Option<Instant> {
        let mut spent = self.spent;
        let frees_enough = |(_, amount): &&(Instant, Nanos)| {
            spent -= u128::from(*amount);
            spent < limit.into()
        };
        let expiry = self.slots.iter().find(frees_enough)?.0;
        Some(self.month.map_or(expiry, |month| month.ends))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costs_restored_newest_first_share_slots() {
        let now = Instant::now();
        let mut ledger = SpendLog::new(now, Duration::from_secs(10_000).into());
        for age in 0..10_000 {
            ledger.add(now, Duration::from_secs(age), 1);
        }
        assert_eq!((ledger.slots.len(), ledger.spent(now)), (201, 10_000));
    }
}
