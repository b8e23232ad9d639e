//! Settles a tenant's quota to what a request used.

use tower_ai_core::{Outcome, Usage, Verdict};
use tower_ai_ratelimit::Permit;

use super::reserve::Reserve;
use crate::client::record::Record;

/// A request's share of its tenant's quota. It comes back whole if no provider was called.
pub(crate) struct TenantPermit {
    pub(crate) permit: Option<Permit>,
    pub(crate) reserve: Reserve,
    pub(crate) tokens: u64,
}

impl TenantPermit {
    pub(crate) fn settle(mut self, record: &Record) {
        let Some(permit) = self.permit.take_if(|_| !record.attempts.is_empty()) else {
            return;
        };
        let used = |usage| Outcome::new(Verdict::Success).with_usage(usage);
        // The provider's quota keeps all that it reserved for a call that was not finished.
        if record.usage.is_estimate && record.verdict != Some(Verdict::Success) {
            return permit.record(used(Usage::new(
                record.usage.total_tokens().max(self.tokens),
                0,
            )));
        }
        if record.usage.output_tokens > 0 {
            self.reserve.learn(record.usage);
        }
        permit.record(used(record.usage));
    }
}

impl Drop for TenantPermit {
    fn drop(&mut self) {
        if let Some(permit) = self.permit.take() {
            permit.record(Outcome::new(Verdict::Rejected));
        }
    }
}
