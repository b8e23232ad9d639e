use std::time::Duration;

use serde::Serialize;

use crate::call::Got;
use crate::present::ServedCounts;
use crate::recent::Proportion;
use crate::wire;

/// What calls are getting now: those that ended in the last `period`, and those under way.
///
/// Each call that ended is in one of the first six counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Now {
    /// Ten seconds. Up to a minute if calls are few, and less just after a recovery.
    #[serde(serialize_with = "wire::seconds")]
    pub period: Duration,
    /// A live answer, or a stream that the caller dropped while it flowed.
    pub answered: u64,
    /// A cached or static answer.
    pub degraded: u64,
    /// An error.
    pub failed: u64,
    /// Turned away: for a provider by its circuits, and overall by any layer.
    pub refused: u64,
    /// `Invalid` or `Unfit`.
    pub invalid: u64,
    /// Dropped, or ended by the caller's own deadline, before any answer or in a stall.
    pub gave_up: u64,
    /// Calls that have no answer yet, and streams that have stalled: they have been silent for 2 s.
    pub waiting: u64,
    /// The part of `waiting` that is [late](crate::Trouble).
    pub late: u64,
    /// The longest of those waits, to the second.
    #[serde(serialize_with = "wire::maybe_seconds")]
    pub longest_wait: Option<Duration>,
    /// Streams that are flowing.
    pub streaming: u64,
}

impl Now {
    pub(crate) fn counts(&self) -> ServedCounts {
        let mut counts = ServedCounts::default();
        counts[Got::Answer] = self.answered;
        counts[Got::StandIn] = self.degraded;
        counts[Got::Failure] = self.failed;
        counts[Got::Refusal] = self.refused;
        counts[Got::Invalid] = self.invalid;
        counts[Got::Nothing] = self.gave_up;
        counts
    }

    /// The calls that had no live answer or are late, among those that ended or are late.
    pub(crate) fn unserved_share(&self) -> Option<Proportion> {
        let counts = self.counts();
        let (hits, total) = (counts.unserved() + self.late, counts.total() + self.late);
        (total > 0).then_some(Proportion {
            hits: hits as usize,
            total: total as usize,
        })
    }
}
