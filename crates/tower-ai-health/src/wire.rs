//! How values are serialized: durations as seconds, times as RFC 3339.

use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};
use tower_ai_breaker::State;
use tower_ai_core::Verdict;

pub(crate) fn seconds<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
    time.as_secs_f64().serialize(to)
}

pub(crate) fn maybe_seconds<S: Serializer>(
    time: &Option<Duration>,
    to: S,
) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_secs_f64()).serialize(to)
}

pub(crate) fn time<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&humantime::format_rfc3339_millis(*time))
}

pub(crate) fn maybe_time<S: Serializer>(
    time: &Option<SystemTime>,
    to: S,
) -> Result<S::Ok, S::Error> {
    time.map(|time| humantime::format_rfc3339_millis(time).to_string())
        .serialize(to)
}

pub(crate) fn verdict<S: Serializer>(verdict: &Verdict, to: S) -> Result<S::Ok, S::Error> {
    verdict.as_str().serialize(to)
}

pub(crate) fn state<S: Serializer>(state: &State, to: S) -> Result<S::Ok, S::Error> {
    state.as_str().serialize(to)
}
