//! One budget's part of a spend file.
//!
//! A program may also restore its own records at each start, and most of those are in the file. So a
//! restored cost first claims what the file held from its time or before, and only the rest is added.
//!
//! Say the file holds $3 from Tuesday. Records of $2 on Monday and $4 on Tuesday are restored. Monday's
//! finds nothing to claim and Tuesday's claims $3, so $3 is added and $6 is spent, now and at the next start.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::lock;

use super::costs::BudgetCosts;
use super::{SpendFile, millis};
use crate::Budget;
use crate::home::{Flushing, Home};
use crate::ledger::{Nanos, SpendLog};
use crate::period::date_at;

struct Kept {
    file: SpendFile,
    name: Arc<str>,
    /// What the file held at the start, less what restored costs have claimed. Each slot has its
    /// start and the time of its latest cost, and the oldest is first.
    unclaimed: Vec<(Duration, Duration, Nanos)>,
}

impl SpendFile {
    /// Has `budget` count what the file holds under its name, and keep its costs there from now on.
    ///
    /// Make one budget of each name. One that has a file already, or is shared through Redis, is left as it is.
    pub fn keep(&self, budget: &Budget) {
        budget.update(|state, now| {
            if state.home.is_some() || state.sharing.is_some() {
                return;
            }
            let name = Arc::clone(&budget.0.name);
            let BudgetCosts { period, slots } =
                (lock(&self.0.loaded).0.remove(&name)).unwrap_or_default();
            let time = Duration::from_millis;
            let slots = (slots.into_iter()).map(|(start, (at, sum))| (time(start), time(at), sum));
            let kept = Kept {
                file: self.clone(),
                name,
                unclaimed: slots.collect(),
            };
            let fresh = SpendLog::new(now, state.ledger.period());
            let earlier = std::mem::replace(&mut state.ledger, fresh);
            for &(_, at, amount) in &kept.unclaimed {
                (state.ledger).add(now, date_at(now).saturating_sub(at), amount);
            }
            if period != 0 && time(period) != state.ledger.period().log_length() {
                kept.write(&state.ledger, now, Duration::ZERO, 0);
            }
            state.home = Some(Box::new(kept));
            for (age, amount) in earlier.into_costs(now) {
                state.restore(now, age, amount);
            }
        });
    }
}

impl Home for Kept {
    fn flush(&self) -> Flushing {
        Box::pin(self.file.clone().flush())
    }

    fn write(&self, ledger: &SpendLog, now: Instant, age: Duration, amount: Nanos) {
        let (period, at) = (
            ledger.period().log_length(),
            date_at(now).saturating_sub(age),
        );
        let name = Arc::clone(&self.name);
        lock(&self.file.0.unwritten).add(name, millis(period), millis(at), amount);
    }

    fn claim(
        &mut self,
        ledger: &SpendLog,
        now: Instant,
        age: Duration,
        mut amount: Nanos,
    ) -> Nanos {
        let date = date_at(now);
        for (start, latest, left) in self.unclaimed.iter_mut().rev() {
            if *start <= date.saturating_sub(age)
                && ledger.counts(now, date.saturating_sub(*latest))
            {
                let claimed = amount.min(*left);
                (*left, amount) = (*left - claimed, amount - claimed);
            }
        }
        amount
    }
}
