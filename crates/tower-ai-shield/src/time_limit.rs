//! A deadline or timeout that can change while calls run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Clones share the length. "No limit" is a length of centuries, so that a service has one type
/// whether or not a limit is configured later.
#[derive(Clone, Debug)]
pub(crate) struct TimeLimit {
    as_built: Duration,
    nanos: Arc<AtomicU64>,
}

fn nanos(length: Duration) -> u64 {
    length.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl TimeLimit {
    pub(crate) fn new(length: Duration) -> Self {
        Self {
            as_built: length,
            nanos: Arc::new(nanos(length).into()),
        }
    }

    /// `None` goes back to the length that was set in code.
    pub(crate) fn set(&self, length: Option<Duration>) {
        self.nanos
            .store(nanos(length.unwrap_or(self.as_built)), Relaxed);
    }

    pub(crate) fn get(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }

    /// "No limit" must not become a deadline: the layers beneath size their own waits by one.
    pub(crate) fn if_set(&self) -> Option<Duration> {
        Some(self.get()).filter(|&length| nanos(length) < u64::MAX)
    }
}
