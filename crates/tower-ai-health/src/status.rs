use std::fmt;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use tower_ai_breaker::State;
use tower_ai_core::Verdict;

use crate::hub::OVERFLOW_NAME;
use crate::{Alert, Headline, Incident, Now, Spend, Trouble, wire};

/// A snapshot of a [`Health`](crate::Health). `None` always means that there is no data.
///
/// It serializes with durations in seconds and times in RFC 3339.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// When it was taken.
    #[serde(serialize_with = "wire::time")]
    pub at: SystemTime,
    /// When counting began. Counts, tokens, costs and spend cover the time since.
    #[serde(serialize_with = "wire::time")]
    pub since: SystemTime,
    /// What callers are getting now, in a sentence.
    pub headline: Headline,
    /// Every open incident, the gravest first, then the latest 50 that have closed.
    pub incidents: Vec<Incident>,
    /// What callers saw. See [`Health::overall`](crate::Health::overall).
    pub overall: Summary,
    /// Each provider, in the order first named.
    pub providers: Vec<Summary>,
    /// What [`Health::record_spend`](crate::Health::record_spend) was told, by model, dearest first.
    pub models: Vec<Spend>,
    /// The same by tenant, for the requests that had one.
    pub tenants: Vec<Spend>,
}

impl Status {
    /// The provider with this name.
    pub fn provider(&self, name: &str) -> Option<&Summary> {
        self.providers.iter().find(|summary| summary.name == name)
    }

    /// Takes out what only an operator or another tenant may see.
    pub(crate) fn restricted_to(mut self, tenant: &str) -> Self {
        self.models.clear();
        self.tenants
            .retain(|it| it.name == tenant && it.name != OVERFLOW_NAME);
        for summary in self.providers.iter_mut().chain([&mut self.overall]) {
            // A total less its own part would tell a tenant what the others spend.
            (summary.input_tokens, summary.output_tokens) = (None, None);
            (summary.cost, summary.lost_cost) = (None, None);
            summary
                .last_failure
                .iter_mut()
                .for_each(|it| it.message = None);
        }
        let causes = self.incidents.iter_mut().filter_map(|it| it.cause.as_mut());
        causes.for_each(|cause| cause.message = None);
        self
    }
}

/// What one [`Monitor`](crate::Monitor) knows.
///
/// Counts, tokens and cost run from the start. Rates and latencies cover the recent calls that
/// succeeded or failed: the last 100, by default.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The provider's name, or `overall`.
    pub name: String,
    /// How it is doing, in a word.
    pub condition: Condition,
    /// What is wrong, if anything.
    pub trouble: Option<Trouble>,
    /// What its calls are getting now.
    pub now: Now,
    /// How calls have ended.
    pub calls: Calls,
    /// The share of recent calls that succeeded, from 0 to 1.
    pub success_rate: Option<f64>,
    /// The share of recent calls that failed or got a cached or static answer, from 0 to 1.
    ///
    /// While an incident goes on, it is the share of the calls in [`now`](Self::now) that had no live
    /// answer or are late, so that older successes cannot hide it.
    pub error_rate: Option<f64>,
    /// How long recent successes and timeouts took, to the end of a stream.
    pub latency: Option<Latency>,
    /// How long recent streams took to start.
    pub first_token: Option<Latency>,
    /// The share of [`observed`](Self::observed) time that it was up, from 0 to 1.
    ///
    /// Every second weighs the same, however many calls it had. A second with an open circuit is
    /// down. Any other is up by the share of its calls that succeeded. With no calls it takes the
    /// last call's result for five minutes, and after that it is left out. A standstill is down too:
    /// an incident in which calls wait, give up or are refused as invalid, and none is answered.
    pub availability: Option<f64>,
    /// How much of the last 24 hours anything is known about.
    #[serde(serialize_with = "wire::seconds")]
    pub observed: Duration,
    /// When a call last ended.
    #[serde(serialize_with = "wire::maybe_time")]
    pub last_call: Option<SystemTime>,
    /// When a call last had a live answer.
    #[serde(serialize_with = "wire::maybe_time")]
    pub last_success: Option<SystemTime>,
    /// The last call that failed.
    pub last_failure: Option<Failure>,
    /// Tokens in requests.
    pub input_tokens: Option<u64>,
    /// Tokens in replies.
    pub output_tokens: Option<u64>,
    /// The cost in dollars of the calls that had a price.
    pub cost: Option<f64>,
    /// The part of `cost` that went on calls that lost to a rival. It is an estimate.
    pub lost_cost: Option<f64>,
    /// The watched breakers.
    pub circuits: Vec<Circuit>,
    /// The watched limiter.
    pub quota: Option<QuotaLeft>,
    /// The alerts that have fired and are not resolved.
    pub alerts: Vec<Alert>,
}

/// How a provider is doing, in a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Condition {
    /// No call has succeeded or failed yet.
    Unknown,
    /// The last call succeeded, and nothing is amiss.
    Up,
    /// There is some [`Trouble`], an alert is firing, a circuit is half-open, or the last call failed.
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
    #[serde(serialize_with = "wire::verdict")]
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
