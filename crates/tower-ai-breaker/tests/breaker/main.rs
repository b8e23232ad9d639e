//! The breaker through its public API, on paused time.

mod callers;
mod changes;
mod early_probes;
mod evidence;
mod keyed;
mod model;
mod nine_in_ten;
mod recovery;
mod service;
mod settings;
mod trip_rules;

use std::time::Duration;

use tower_ai_breaker::{Breaker, Verdict};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

const MS: Duration = Duration::from_millis(1);

fn record(breaker: &Breaker, times: u32, verdict: Verdict) {
    for _ in 0..times {
        breaker.try_acquire().unwrap().record(verdict);
    }
}
