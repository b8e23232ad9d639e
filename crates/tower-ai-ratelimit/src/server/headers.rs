//! The `RateLimit-Policy` and `RateLimit` fields of draft-ietf-httpapi-ratelimit-headers.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use tower_ai_core::Allowance;
use tower_ai_core::kit::{lock, scale};

use crate::{Limiter, Quota};

const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const STANDING: HeaderName = HeaderName::from_static("ratelimit");

/// The largest integer that a structured field can hold.
const LARGEST: u64 = 999_999_999_999_999;

/// Adds an item to both fields for each quota of requests. Those of a layer further in are kept.
pub(super) fn append(headers: &mut HeaderMap, limiter: &Limiter) {
    for (
        quota,
        Allowance {
            remaining, reset, ..
        },
    ) in standing(limiter)
    {
        // A bucket is described by its size, and the time that it takes to fill.
        let window = scale(
            quota.window(),
            quota.capacity() as f64 / quota.limit() as f64,
        );
        let (size, window) = (quota.capacity().min(LARGEST), seconds(window).max(1));
        let name = format!("\"{size}-in-{window}s\"");
        let policy = format!("{name};q={size};w={window}");
        let standing = format!("{name};r={};t={}", remaining.min(size), seconds(reset));
        for (field, text) in [(POLICY, policy), (STANDING, standing)] {
            if let Ok(value) = HeaderValue::try_from(text) {
                headers.append(field, value);
            }
        }
    }
}

/// What each quota has left, and how long until it has more. A store's figure covers every replica,
/// but is stale while the store is down, so the lower of the two counts.
fn standing(limiter: &Limiter) -> Vec<(Quota, Allowance)> {
    let mut state = lock(&limiter.core.state);
    let limits = state.rules.limits.clone();
    let own = state
        .machine
        .request_allowances(tokio::time::Instant::now());
    drop(state);
    let store = limiter.core.store.as_ref();
    let mut shared = store
        .map(|store| store.request_allowances(&limits))
        .into_iter()
        .flatten();
    let lower = |own: Allowance| {
        let shared = shared
            .next()
            .filter(|shared| shared.remaining <= own.remaining);
        shared.unwrap_or(own)
    };
    let quotas = limits.request_quotas().iter().copied();
    quotas.zip(own.into_iter().map(lower)).collect()
}

fn seconds(time: Duration) -> u64 {
    (time.as_secs_f64().ceil() as u64).min(LARGEST)
}
