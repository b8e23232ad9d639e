//! The parts of a monitor's summary.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use tower_ai_breaker::State;
use tower_ai_core::Verdict;

use crate::wire;

/// How a provider, a model or a tenant is doing, in a word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Condition {
    /// No call has succeeded or failed yet.
    #[default]
    Unknown,
    /// Calls are answered, and nothing is amiss.
    Up,
    /// There is some [`Trouble`](crate::Trouble), an alert is firing, or a circuit is half-open.
    Degraded,
    /// Nobody is being served: a circuit has cut calls off, five or more in a row had no live answer, or
    /// they are at a standstill.
    Down,
    /// It has had no calls for a minute, or is a failing backup that is no longer tried.
    Idle,
    /// It was [taken out of service](crate::Monitor::set_maintenance).
    Maintenance,
}

/// How calls have ended. Outside an incident, only `succeeded` and `failed` bear on rates.
///
/// A stream counts once, at its end. One that its caller stops while it flows has had a live
/// answer. A call that loses to a rival has failed if it was overdue, and is otherwise excused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Calls {
    /// All calls that have ended: the sum of the next five counts.
    pub total: u64,
    /// `Success`.
    pub succeeded: u64,
    /// `Transient`, `Throttled` or `Unusable`. Overall also `Rejected`, as a caller went unserved.
    pub failed: u64,
    /// The request's own doing: `Invalid`, `Unfit`, or a caller's own deadline.
    pub excused: u64,
    /// `Rejected` by a layer inside a provider's health layer, and never sent.
    pub rejected: u64,
    /// The caller dropped the future or the stream.
    pub abandoned: u64,
    /// The part of `succeeded` that a cache or a static answer served. Counted overall only.
    pub degraded: u64,
    /// The part of `excused` that it refused as invalid, and another provider then answered.
    pub overruled: u64,
    /// The part of `failed` and `excused` that was cancelled in favour of a rival.
    pub lost: u64,
    /// The calls that consumed tokens and had no price, which the cost leaves out.
    pub unpriced: u64,
}

/// The spread of some durations. Percentiles are exact, by nearest rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Latency {
    /// The mean.
    #[serde(serialize_with = "wire::seconds")]
    pub mean: Duration,
    /// The median.
    #[serde(serialize_with = "wire::seconds")]
    pub p50: Duration,
    /// The 95th percentile.
    #[serde(serialize_with = "wire::seconds")]
    pub p95: Duration,
    /// The 99th percentile.
    #[serde(serialize_with = "wire::seconds")]
    pub p99: Duration,
}

/// A call that failed.
#[derive(Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// When it ended.
    #[serde(serialize_with = "wire::time")]
    pub at: SystemTime,
    /// What kind of failure it was.
    pub verdict: Verdict,
    /// The first 300 characters of the error, if it ended in one. A provider may quote a prompt
    /// here, so `Debug` leaves it out.
    pub message: Option<String>,
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failure")
            .field("at", &self.at)
            .field("verdict", &self.verdict)
            .finish_non_exhaustive()
    }
}

/// A watched breaker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Circuit {
    /// The breaker's name.
    pub name: String,
    /// Its state.
    #[serde(serialize_with = "wire::state")]
    pub state: State,
    /// Its latest changes, oldest first.
    pub history: Vec<CircuitChange>,
}

/// A circuit's change of state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CircuitChange {
    /// When it changed.
    #[serde(serialize_with = "wire::time")]
    pub at: SystemTime,
    /// The state that it entered.
    #[serde(serialize_with = "wire::state")]
    pub to: State,
}

/// What a watched limiter has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QuotaLeft {
    /// Requests that may start now, if they are limited.
    pub requests: Option<u64>,
    /// Tokens that may be spent now, if they are limited.
    pub tokens: Option<u64>,
    /// Calls that are running, if they are capped.
    pub in_flight: Option<u64>,
    /// Calls that wait for their turn.
    pub queued: u64,
    /// How long the oldest of them has waited.
    #[serde(serialize_with = "wire::maybe_seconds")]
    pub longest_wait: Option<Duration>,
    /// How much longer all calls are held because the provider asked.
    #[serde(serialize_with = "wire::maybe_seconds")]
    pub paused_for: Option<Duration>,
}

/// One of the quotas that a watched limiter was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QuotaLimit {
    /// `requests` or `tokens`.
    pub unit: &'static str,
    /// How many it allows in each period.
    pub limit: u64,
    /// That period.
    #[serde(serialize_with = "wire::seconds")]
    pub period: Duration,
}
