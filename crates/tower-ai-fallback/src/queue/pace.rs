//! When the next deferred request may start, and how many may run. It is handed `now`.
//!
//! A backlog builds up while a service is down. Sent all at once, it would knock the service over
//! again just as it recovers. So one request goes first, and each that gets through lets one more run
//! at a time, which doubles the number with each round of answers. A failure goes back to one, after
//! the service's hint or else a backoff.
//!
//! The backoff doubles from 1 s, so that a blip costs little, to 30 s, so that a long outage gets two
//! calls a minute and its end is noticed within half a minute.
//!
//! Say 100 requests wait and the service is down for 10 s. One is tried at 1, 3, 7 and 15 s. That
//! last is answered, so two run, then four, and so on up to the queue's `concurrency`.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::after;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LAST_BACKOFF: Duration = Duration::from_secs(30);

pub(super) struct DrainPace {
    resume: Instant,
    backoff: Duration,
    width: usize,
}

impl DrainPace {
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
        // Requests that were running together fail for one reason, so only the first lengthens the backoff.
        if hint.is_some() || now >= self.resume {
            self.resume = self.resume.max(after(now, hint.unwrap_or(self.backoff)));
            self.backoff = (self.backoff * 2).min(LAST_BACKOFF);
        }
        self.width = 1;
    }
}
