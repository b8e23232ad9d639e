//! What a budget knows of the store that it is shared through.

use std::sync::Arc;

use tokio::sync::{Notify, watch};

use crate::Period;
use crate::ledger::Nanos;

pub(crate) struct SharingState {
    pub(crate) news: Arc<Notify>,
    /// All that this process has ever paid, and how much of that the store is known to have.
    pub(crate) paid: Nanos,
    pub(crate) acknowledged: Nanos,
    pub(crate) outage: Option<Outage>,
    /// Whether the store has ever said what is spent.
    pub(crate) is_informed: bool,
    /// Changes each time that the store has answered a report, or has failed to.
    pub(crate) rounds: watch::Sender<()>,
}

/// What a process does while the store does not answer.
#[derive(Clone, Copy, Debug)]
pub enum Outage {
    /// It spends as if this many processes were doing the same.
    OneOf(u32),
    /// It spends as if it were alone, even of a budget that it knows nothing of.
    Alone,
    /// It refuses every call.
    Refuse,
}

impl SharingState {
    pub(crate) fn is_cut_off(&self) -> bool {
        self.outage.is_some()
    }

    pub(crate) fn is_reported(&self) -> bool {
        self.acknowledged == self.paid
    }

    /// Whether it may spend without the store. If it could take a long budget for unspent, each restart
    /// during an outage would bring a fresh one.
    pub(crate) fn may_guess(&self, period: Period) -> bool {
        self.is_informed || !period.is_long() || matches!(self.outage, Some(Outage::Alone))
    }

    /// Whether there is room if every other process has paid and set aside as much as this one.
    pub(crate) fn fits_alone(&self, spent: Nanos, held: Nanos, limit: Nanos) -> bool {
        let processes = match self.outage {
            Some(Outage::OneOf(processes)) => processes,
            Some(Outage::Alone) => 1,
            _ => return false,
        };
        let others = u128::from(processes.saturating_sub(1));
        let unreported = u128::from(self.unreported(spent));
        u128::from(spent) + unreported * others + u128::from(held) * (others + 1) < limit.into()
    }

    /// In a long outage, some of it has aged out of `spent`.
    pub(crate) fn unreported(&self, spent: Nanos) -> Nanos {
        (self.paid - self.acknowledged).min(spent)
    }
}
