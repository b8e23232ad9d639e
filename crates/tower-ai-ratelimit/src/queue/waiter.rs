//! One caller in the line.

use std::cmp::Reverse;
use std::task::Waker;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::Instant;
use tower_ai_core::Priority;

use crate::Cost;
use crate::admission::BranchId;

/// A waiter's ticket: its number in the order of arrival.
pub(crate) type WaiterId = u64;

/// Levels sort in the order that they are served.
pub(super) type LevelKey = (Reverse<Priority>, BranchId);

#[derive(Clone, Debug)]
pub(crate) struct Waiter {
    pub(crate) cost: Cost,
    pub(crate) branch: BranchId,
    pub(crate) joined: Instant,
    pub(crate) give_up: Instant,
    /// It was ready to wait, with nobody else to ask, so losing it is a sign of overload.
    pub(crate) is_committed: bool,
    /// It came too late for a share that it was given before.
    pub(super) was_late: bool,
    /// Whom to wake, and whose timers to use. Both are known from the first poll.
    pub(super) waker: Option<Waker>,
    pub(super) runtime: Option<Handle>,
}

impl Waiter {
    pub(super) fn level(&self) -> LevelKey {
        (Reverse(self.cost.priority), self.branch)
    }

    pub(super) fn patience(&self) -> Duration {
        self.give_up - self.joined
    }
}
