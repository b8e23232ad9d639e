//! A shield around functions and services, on paused time.

mod cuts;
mod databases;
mod errors;
mod order;
#[cfg(feature = "serde")]
mod settings;

use std::time::Duration;

use tower_ai_shield::{Classify, Shield, Verdict, on_error};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum DbError {
    NotFound,
    Busy,
}

impl std::fmt::Display for DbError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for DbError {}

fn verdict(error: &DbError) -> Verdict {
    match error {
        DbError::NotFound => Verdict::Invalid,
        DbError::Busy => Verdict::Transient,
    }
}

fn db() -> Shield<impl Classify<(), u32> + Clone + Send + Sync> {
    Shield::new("db").classifier(on_error(verdict))
}
