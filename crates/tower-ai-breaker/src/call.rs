//! What the circuit is told of one call.

use std::num::NonZeroU16;
use std::time::Duration;

use tower_ai_core::Past;

/// A call that has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ended {
    /// Calls are numbered in the order that they began.
    pub(crate) number: u64,
    pub(crate) ending: CallEnd,
    pub(crate) caller: Option<NonZeroU16>,
    /// How long it took to respond. Few calls are timed, since the clock is slow to read.
    pub(crate) took: Option<Duration>,
    /// It is a stream whose first content has counted toward closing the circuit already.
    pub(crate) was_credited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallEnd {
    Succeeded,
    /// The service itself turned the request down, which shows that it is alive.
    Refused,
    Failed(FailureKind, Past),
    /// The caller stopped waiting.
    Dropped,
    Neutral,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    /// An error or a timeout.
    Fault,
    /// No connection could be made.
    Unreachable,
    /// A stream broke after its first content.
    Break,
    /// A bare status that would mean `Unusable`, if it is not this request's own.
    MaybeUnusable,
    /// The service named the key, the credit or the model.
    Unusable,
}

impl FailureKind {
    /// Whether other replicas may be well, having their own keys and their own network.
    pub(crate) fn may_be_local(self) -> bool {
        !matches!(self, Self::Fault | Self::Break)
    }
}
