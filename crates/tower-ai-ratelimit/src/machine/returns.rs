//! When our own calls stop counting against the service's limit.
//!
//! A stated reset is the time to a full refill. Waiting for the latest one would leave the quota
//! idle, but each call's own charge is back by the reset that its own reply stated, whether the
//! service keeps a bucket, a fixed window or a sliding one.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// Charges that come back within this fraction of the reset share an entry.
const STEPS: u32 = 200;

/// Past this many entries a charge is not listed, and shows only in a later reply's figure.
const MAX_ENTRIES: usize = 256;

/// A call's two ends. The service took its figures at one of them, and does not say which.
#[derive(Clone, Copy, Debug)]
pub(super) struct Trip {
    pub(super) sent: Instant,
    pub(super) replied: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Returns(VecDeque<Entry>);

#[derive(Debug)]
struct Entry {
    due: Instant,
    amount: u64,
    /// A call that is sent, or replied to, this late may already see the amount in its figure.
    seen_from: Trip,
}

impl Returns {
    pub(super) fn expect(&mut self, trip: Trip, reset: Duration, amount: u64) {
        let (sent, replied) = (trip.sent + reset, trip.replied + reset);
        let due = replied + reset / STEPS;
        let at = self.0.partition_point(|entry| entry.due < replied);
        if let Some(entry) = self.0.get_mut(at).filter(|entry| entry.due <= due) {
            entry.amount = entry.amount.saturating_add(amount);
            entry.seen_from.sent = entry.seen_from.sent.min(sent);
            entry.seen_from.replied = entry.seen_from.replied.min(replied);
        } else if self.0.len() < MAX_ENTRIES {
            let seen_from = Trip { sent, replied };
            let entry = Entry {
                due,
                amount,
                seen_from,
            };
            self.0.insert(at, entry);
        }
    }

    /// Forgets what the figure from this call may include, so that nothing counts twice.
    pub(super) fn forget_seen_by(&mut self, trip: Trip) {
        self.0.retain(|Entry { seen_from, .. }| {
            trip.sent < seen_from.sent && trip.replied < seen_from.replied
        });
    }

    pub(super) fn take_due(&mut self, now: Instant) -> i128 {
        let due = self.0.partition_point(|entry| entry.due <= now);
        self.0.drain(..due).map(|e| i128::from(e.amount)).sum()
    }

    /// When `amount` will have come back, if that much is expected.
    pub(super) fn time_of(&self, mut amount: i128) -> Option<Instant> {
        let enough = self.0.iter().find(|entry| {
            amount -= i128::from(entry.amount);
            amount <= 0
        });
        enough.map(|entry| entry.due)
    }
}
