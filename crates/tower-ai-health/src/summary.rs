use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::figures::{Calls, Circuit, Condition, Failure, Latency, QuotaLeft, QuotaLimit};
use crate::{Alert, Now, Trouble, wire};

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
    /// The quotas that it was given. One that a provider states may leave less.
    pub quota_limits: Vec<QuotaLimit>,
    /// The alerts that have fired and are not resolved.
    pub alerts: Vec<Alert>,
}
