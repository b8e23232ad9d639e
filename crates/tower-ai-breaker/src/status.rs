use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

/// Whether a circuit lets calls through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// Calls flow.
    Closed,
    /// Calls are rejected.
    Open,
    /// A few probes test whether the service has recovered.
    HalfOpen,
}

impl State {
    /// `"closed"`, `"open"` or `"half-open"`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half-open",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Why a circuit changed state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// Too many failures in a row.
    ConsecutiveFailures,
    /// Too high a share of failures in the window.
    FailureRate,
    /// Too high a share of slow calls in the window.
    SlowCallRate,
    /// The service said that it cannot be used at all.
    Unusable,
    /// The open time ran out.
    OpenTimeOver,
    /// A probe failed or was slow.
    ProbeFailed,
    /// Enough probes succeeded.
    Recovered,
    /// It was tripped, forced or reset through its handle.
    Manual,
    /// Calls have gone unanswered for longer than chance explains.
    Silent,
}

/// A change of state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transition {
    /// The state before.
    pub from: State,
    /// The state after.
    pub to: State,
    /// When it took effect.
    pub at: Instant,
    /// Why.
    pub cause: Cause,
    /// How long the circuit will stay open, unless it was forced.
    pub open_for: Option<Duration>,
    /// The trouble may be this process's own: a bad key, no connection, or silence.
    pub may_be_local: bool,
}

/// A snapshot of a circuit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The state now.
    pub state: State,
    /// Whether the state is held by `force_open` or `force_closed`.
    pub forced: bool,
    /// How much longer the circuit stays open, unless it is forced.
    pub open_for: Option<Duration>,
    /// All calls that have ended: succeeded, failed, rejected and neutral.
    pub total: u64,
    /// Calls that succeeded.
    pub succeeded: u64,
    /// Calls that failed.
    pub failed: u64,
    /// Calls that this circuit rejected.
    pub rejected: u64,
    /// Successes since the last failure.
    pub consecutive_successes: u64,
    /// Failures since the last success or reset.
    pub consecutive_failures: u64,
    /// When the last failure came.
    pub last_failure: Option<Instant>,
    /// The transition with which it stopped being closed, unless it has closed since.
    pub opening: Option<Transition>,
    /// The last 64 transitions, oldest first.
    pub history: Vec<Transition>,
}
