//! When the next deferred request may start, and how many may run. It is handed `now`.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::after;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LAST_BACKOFF: Duration = Duration::from_secs(30);

pub(super) struct Pace {
    resume: Instant,
    backoff: Duration,
    width: usize,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            resume: now,
            backoff: FIRST_BACKOFF,
            width: 1,
        }
    }

    pub(super) fn has_room(&self, running: usize) -> bool {
        running < self.width
    }

    pub(super) fn resume(&self) -> Instant {
        self.resume
    }

    pub(super) fn speed_up(&mut self, max_width: usize) {
        self.backoff = FIRST_BACKOFF;
        self.width = (self.width + 1).min(max_width);
    }

    pub(super) fn slow_down(&mut self, now: Instant, hint: Option<Duration>) {
        let hint = hint.filter(|hint| !hint.is_zero());
        // Requests that fail together say one thing, and lengthen the backoff once.
        if hint.is_some() || now >= self.resume {
            self.resume = self.resume.max(after(now, hint.unwrap_or(self.backoff)));
            self.backoff = (self.backoff * 2).min(LAST_BACKOFF);
        }
        self.width = 1;
    }
}
