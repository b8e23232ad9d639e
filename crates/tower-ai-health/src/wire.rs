//! How values are serialized: durations as seconds, times as RFC 3339.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tower_ai_breaker::State;
pub(crate) use tower_ai_core::kit::wire::seconds::serialize as seconds;

pub(crate) fn maybe_seconds<S: Serializer>(
    time: &Option<Duration>,
    to: S,
) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_secs_f64()).serialize(to)
}

pub(crate) fn read_maybe_seconds<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Duration>, D::Error> {
    let time = Option::deserialize(from)?.map(Duration::try_from_secs_f64);
    time.transpose().map_err(serde::de::Error::custom)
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

pub(crate) fn state<S: Serializer>(state: &State, to: S) -> Result<S::Ok, S::Error> {
    state.as_str().serialize(to)
}
