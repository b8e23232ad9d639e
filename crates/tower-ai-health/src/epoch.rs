use std::time::{Duration, SystemTime};

use tokio::time::Instant;

/// Ties tokio's clock to the calendar once, so that pausing or setting either cannot reorder events.
#[derive(Clone, Copy)]
pub(crate) struct Epoch(Instant, SystemTime);

impl Epoch {
    pub(crate) fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    pub(crate) fn second(self, at: Instant) -> u64 {
        (at - self.0).as_secs()
    }

    pub(crate) fn start_of(self, second: u64) -> Instant {
        self.0 + Duration::from_secs(second)
    }

    pub(crate) fn date(self, at: Instant) -> SystemTime {
        // A difference of instants saturates, so one of these is zero.
        self.1 + (at - self.0) - (self.0 - at)
    }
}
