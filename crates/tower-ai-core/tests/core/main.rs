//! What the layers share, through its public API.

mod chain;
mod completion;
mod deadline;
mod error;
#[cfg(feature = "grpc")]
mod grpc;
#[cfg(feature = "http")]
mod hints;
mod latency;
#[cfg(feature = "http")]
mod status;

use std::time::Duration;

use tower_ai_core::{Error, Outcome, Rejection};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn failure(outcome: impl Into<Outcome>) -> Error {
    Error::new(outcome, "it failed")
}

fn rejected(rejection: Rejection, wait: impl Into<Option<Duration>>) -> Error {
    Error::rejected("api".into(), rejection, wait.into())
}
