//! The limiter through its public API, on paused time.

mod adaptive;
#[cfg(feature = "server")]
mod callers;
mod changes;
mod hints;
mod keyed;
mod learning;
mod leaving;
mod leftovers;
mod order;
mod overload;
mod properties;
mod queue;
mod quotas;
mod service;
mod settings;
mod settling;
mod shedding;
mod store;

use std::time::Duration;

use tower_ai_ratelimit::{Limiter, Limits, Outcome, Quota, Usage, Verdict};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// How long a quota for a minute holds a charge made at the start of one of its steps.
const HELD: Duration = ms(60_600);

fn tokens_a_minute(tokens: u64) -> Limiter {
    Limiter::from(Limits::new().tokens(Quota::per_minute(tokens)))
}

fn used(tokens: u64) -> Outcome {
    Outcome::new(Verdict::Success).with_usage(Usage::new(tokens, 0))
}

/// Takes calls of `cost` for as long as they are admitted, and says how many were.
fn drain(limiter: &Limiter, cost: u64) -> usize {
    let permits = std::iter::from_fn(|| limiter.try_acquire(cost).ok());
    permits.take(100_000).count()
}

/// When a call of `cost` is told to come back.
fn told(limiter: &Limiter, cost: u64) -> Duration {
    let refusal = limiter.try_acquire(cost).unwrap_err();
    refusal.retry_after().unwrap()
}

fn paused_runtime() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap()
}
