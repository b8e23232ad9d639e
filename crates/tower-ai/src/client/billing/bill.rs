//! What one call cost, and how much of that its tenant pays.

use std::sync::{Arc, Mutex};

use tower_ai_core::Usage;
use tower_ai_core::kit::lock;

/// Where the meter leaves a call's cost, for the cap and the budget above it.
#[derive(Clone, Default)]
pub(crate) struct Bill(Arc<Mutex<(Usage, bool)>>);

impl Bill {
    pub(crate) fn set(&self, usage: Usage, is_waived: bool) {
        *lock(&self.0) = (usage, is_waived);
    }

    /// A call that never reached the meter, or that the provider refused, cost nothing.
    pub(crate) fn total(&self) -> Usage {
        let (mut usage, _) = *lock(&self.0);
        usage.cost.get_or_insert(0.0);
        usage
    }

    pub(crate) fn tenants_part(&self) -> Usage {
        let is_waived = lock(&self.0).1;
        let mut usage = self.total();
        usage.cost = if is_waived { Some(0.0) } else { usage.cost };
        usage
    }
}
