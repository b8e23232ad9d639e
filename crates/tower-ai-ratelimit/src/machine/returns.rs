//! When our own calls stop counting against a [learned quota](super::learned).
//!
//! A reply's "reset" is the time until the quota is wholly refilled, and each reply pushes it later.
//! Waiting for the latest one would leave the quota idle. But each call's own charge is back by the
//! reset that its own reply stated, whether the service keeps a bucket, a fixed window or a sliding
//! one. So we list each charge with that time, and add it to what remains when the time comes. A
//! newer figure may include a charge that has come back already, which is then struck off the list.
//!
//! Charges that come back within a 200th of the reset share an entry. They return that much late at
//! worst, and a whole window then fits in the list's 256 entries however busy it is.
//!
//! Say the limit is 3 in a sliding minute, and calls go at 0, 10 and 20 s. The last reply says that
//! none remain, with a reset at 80 s. The list has one charge back at each of 60, 70 and 80 s, so the
//! next calls go just after 60 and 70 s and do not wait for 80.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// Charges that come back within this fraction of the reset share an entry.
const STEPS: u32 = 200;

/// Past this many entries a charge is not listed, and shows only in a later reply's figure.
const MAX_ENTRIES: usize = 256;

/// When a call was sent and answered. The service worked out its figures at one of those two
/// times, and does not say which.
#[derive(Clone, Copy, Debug)]
pub(super) struct RoundTrip {
    pub(super) sent: Instant,
    pub(super) replied: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Returns {
    expected: VecDeque<ExpectedReturn>,
    /// When recent charges come back if the service counts from a call's arrival, soonest first.
    by_arrival: VecDeque<Lapse>,
}

#[derive(Debug)]
struct Lapse {
    earliest: Instant,
    latest: Instant,
    amount: u64,
}

#[derive(Debug)]
struct ExpectedReturn {
    due: Instant,
    amount: u64,
    /// A call that is sent, or replied to, this late may already see the amount in its figure.
    seen_from: RoundTrip,
}

impl Returns {
    pub(super) fn expect(&mut self, trip: RoundTrip, reset: Duration, amount: u64) {
        let (sent, replied) = (trip.sent + reset, trip.replied + reset);
        self.note_lapse(sent, sent + reset / STEPS, amount);
        let due = replied + reset / STEPS;
        let at = self.expected.partition_point(|entry| entry.due < replied);
        if let Some(entry) = self.expected.get_mut(at).filter(|entry| entry.due <= due) {
            entry.amount = entry.amount.saturating_add(amount);
            entry.seen_from.sent = entry.seen_from.sent.min(sent);
            entry.seen_from.replied = entry.seen_from.replied.min(replied);
        } else if self.expected.len() < MAX_ENTRIES {
            let seen_from = RoundTrip { sent, replied };
            let entry = ExpectedReturn {
                due,
                amount,
                seen_from,
            };
            self.expected.insert(at, entry);
        }
    }

    fn note_lapse(&mut self, earliest: Instant, latest: Instant, amount: u64) {
        let at = self
            .by_arrival
            .partition_point(|lapse| lapse.earliest <= earliest);
        let before = at.checked_sub(1).map(|before| &mut self.by_arrival[before]);
        if let Some(lapse) = before.filter(|lapse| earliest <= lapse.latest) {
            lapse.amount = lapse.amount.saturating_add(amount);
            return;
        }
        self.by_arrival.insert(
            at,
            Lapse {
                earliest,
                latest,
                amount,
            },
        );
        if self.by_arrival.len() > MAX_ENTRIES + STEPS as usize {
            self.by_arrival.pop_front();
        }
    }

    /// How much of what was sent during a call need not be taken off the figure in its reply.
    ///
    /// If the figure is from the call's end, it has all of that already. If it is from the start, it
    /// lacks that, but also what came back meanwhile. Allowing for the worst of both at once would
    /// idle a full quota for the length of each call: a sixth of a minute's, if calls take 10 s.
    pub(super) fn offset(&mut self, trip: RoundTrip, sent_since: u64) -> u64 {
        let first = self
            .by_arrival
            .partition_point(|lapse| lapse.earliest <= trip.sent);
        let during =
            (self.by_arrival.range(first..)).take_while(|lapse| lapse.latest <= trip.replied);
        let offset = during
            .fold(0, |sum: u64, lapse| sum.saturating_add(lapse.amount))
            .min(sent_since);
        // What is counted now must not be counted again when it falls due.
        let mut owed = offset;
        for entry in self
            .expected
            .iter_mut()
            .filter(|entry| entry.seen_from.sent <= trip.replied)
        {
            let taken = entry.amount.min(owed);
            (entry.amount, owed) = (entry.amount - taken, owed - taken);
        }
        offset
    }

    /// Forgets what the figure from this call may include, so that nothing counts twice.
    pub(super) fn forget_seen_by(&mut self, trip: RoundTrip) {
        self.expected.retain(|ExpectedReturn { seen_from, .. }| {
            trip.sent < seen_from.sent && trip.replied < seen_from.replied
        });
    }

    pub(super) fn take_due(&mut self, now: Instant) -> i128 {
        let due = self.expected.partition_point(|entry| entry.due <= now);
        self.expected
            .drain(..due)
            .map(|e| i128::from(e.amount))
            .sum()
    }

    /// When `amount` will have come back, if that much is expected.
    pub(super) fn time_of(&self, mut amount: i128) -> Option<Instant> {
        let enough = self.expected.iter().find(|entry| {
            amount -= i128::from(entry.amount);
            amount <= 0
        });
        enough.map(|entry| entry.due)
    }
}
