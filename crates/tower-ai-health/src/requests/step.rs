//! One step of a request's story. Users store these in records, so a name is never changed or removed.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tower_ai_core::Verdict;
use tower_ai_core::kit::wire::{ending, seconds};

use crate::wire;

/// A wait, a call, or a provider that was passed over.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// What happened.
    #[serde(flatten)]
    pub kind: StepKind,
    /// The provider that it concerns, if any.
    pub provider: Option<String>,
    /// When it began, from the request's own beginning.
    #[serde(with = "seconds")]
    pub start: Duration,
    /// How long it took. A stream's call lasts to its end.
    #[serde(with = "seconds")]
    pub length: Duration,
    /// The error's text. It is for operators, and is in no record or `Debug` output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// What a [`Step`] was.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepKind {
    /// The request waited.
    Wait {
        /// What for.
        reason: Reason,
    },
    /// A provider was not called. With no provider, the whole request was refused.
    Skip {
        /// Why.
        reason: Reason,
    },
    /// A provider was called.
    Call {
        /// How that ended, or `None` if it was dropped.
        #[serde(with = "ending")]
        verdict: Option<Verdict>,
        /// How long a stream took to begin.
        #[serde(
            serialize_with = "wire::maybe_seconds",
            deserialize_with = "wire::read_maybe_seconds"
        )]
        first_token: Option<Duration>,
        /// It was sent while another call still ran, as a rival or a hedge.
        is_rival: bool,
        /// It was cancelled because it lost a race.
        lost_to_rival: bool,
    },
}

/// What a request waited for, or why it was not sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// Its tenant's quota.
    TenantQuota,
    /// Its tenant's budget.
    TenantBudget,
    /// The budget of all requests.
    Budget,
    /// Its own cap on cost.
    CostCap,
    /// The provider's limiter: a quota, a pause or a cap on calls in flight.
    Quota,
    /// The provider's circuit.
    CircuitOpen,
    /// The provider was taken out of service.
    Maintenance,
    /// The provider cannot take such a request.
    Unfit,
    /// The time for another attempt, by backoff or by a provider's hint.
    Retry,
}

impl Step {
    /// One with no message.
    pub fn new(kind: StepKind, provider: Option<&str>, start: Duration, length: Duration) -> Self {
        Self {
            kind,
            provider: provider.map(Into::into),
            start,
            length,
            message: None,
        }
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_tuple("Step");
        fields
            .field(&self.kind)
            .field(&self.provider)
            .field(&self.start)
            .field(&self.length)
            .finish()
    }
}
