use std::time::Duration;

use crate::Quota;

/// A limiter's settings as data, to read from a file with the `serde` feature or to change while running.
///
/// Each is named for its method on [`Limits`](crate::Limits) or [`LimiterBuilder`](crate::LimiterBuilder).
/// `None` leaves that setting as it is, and a list of quotas replaces those of its unit. In a file a
/// quota is `{ limit = 100, per = "1s" }`, with a `burst` for a bucket.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Deserialize),
    serde(default, deny_unknown_fields)
)]
#[non_exhaustive]
pub struct Settings {
    /// The quotas of requests.
    pub requests: Option<Vec<Quota>>,
    /// The quotas of tokens.
    pub tokens: Option<Vec<Quota>>,
    /// The quotas of input tokens alone.
    pub input_tokens: Option<Vec<Quota>>,
    /// The quotas of output tokens alone.
    pub output_tokens: Option<Vec<Quota>>,
    /// The cap on calls in flight.
    pub in_flight: Option<u64>,
    /// Whether to find how many calls the service can work on at once.
    pub adaptive_concurrency: Option<bool>,
    /// Whether to serve the freshest callers while callers are steadily lost.
    pub shed_overload: Option<bool>,
    /// How many callers may wait.
    pub max_queue: Option<usize>,
    /// How long a caller may wait.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub max_wait: Option<Duration>,
    /// How long a caller may wait for nothing but a place in flight.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub max_in_flight_wait: Option<Duration>,
    /// How long a caller may wait for a place in flight while none is freed.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub max_in_flight_stall: Option<Duration>,
    /// Whether to learn no pause and no quota from replies.
    pub ignore_hints: Option<bool>,
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Quota {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields, expecting = "a table of `limit` and `per`")]
        struct WrittenQuota {
            limit: u64,
            #[serde(with = "humantime_serde")]
            per: Duration,
            burst: Option<u64>,
        }

        let WrittenQuota { limit, per, burst } = WrittenQuota::deserialize(deserializer)?;
        let quota = Self::new(limit, per);
        Ok(burst.map_or(quota, |size| quota.burst(size)))
    }
}
