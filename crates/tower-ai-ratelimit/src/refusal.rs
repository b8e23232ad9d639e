//! Why a limiter turned a call away, and the error that says so.

use std::sync::Arc;
use std::time::Duration;

use tower_ai_core::{Error, Outcome, Rejection, Verdict};

/// When to come back after a refusal whose end nobody knows.
const SOON: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(crate) enum TurnedAway {
    NeverFits { tokens: u64, capacity: u64 },
    // These two hold the time until there may be room, or zero if that is not known.
    QuotaSpent(Duration),
    QueueFull(Duration),
    // These three hold how long the caller waited.
    NoPlace(Duration),
    Overloaded(Duration),
    SlowStore(Duration),
    NoStore,
}

impl TurnedAway {
    pub(crate) fn into_error(self, name: &Arc<str>) -> Error {
        let rejected = |rejection, wait: Duration| {
            Error::rejected(
                Arc::clone(name),
                rejection,
                Some(wait).filter(|wait| !wait.is_zero()),
            )
        };
        let full = Outcome::rejected(Rejection::QueueFull);
        let unfit = Outcome::new(Verdict::Unfit).unsent();
        let (outcome, message) = match self {
            Self::QuotaSpent(wait) => return rejected(Rejection::QuotaSpent, wait),
            Self::QueueFull(wait) => return rejected(Rejection::QueueFull, wait),
            Self::NeverFits { capacity: 0, .. } => (
                unfit,
                format!("`{name}` has a limit of zero, so no call can ever fit"),
            ),
            Self::NeverFits { tokens, capacity } => (
                unfit,
                format!("a call of {tokens} tokens can never fit the `{name}` quota of {capacity}"),
            ),
            Self::NoPlace(waited) => (
                full,
                format!("`{name}` is at its limit of calls in flight; waited {waited:.1?}"),
            ),
            Self::Overloaded(waited) => (
                full.with_retry_after(SOON),
                format!("`{name}` is overloaded, and is serving newer calls; waited {waited:.1?}"),
            ),
            Self::SlowStore(waited) => (
                full.with_retry_after(SOON),
                format!("`{name}` has more calls than its store can answer; waited {waited:.1?}"),
            ),
            Self::NoStore => (
                full.with_retry_after(SOON),
                format!("`{name}` cannot reach the store that holds its quota"),
            ),
        };
        Error::new(outcome, message)
    }
}
