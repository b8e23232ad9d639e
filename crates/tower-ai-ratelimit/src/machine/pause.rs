//! A stop for all callers after throttling, and the gradual release that follows.

use std::time::Duration;

use tokio::time::Instant;

/// One absurd header must not stop a limiter for good.
pub(crate) const MAX_PAUSE: Duration = Duration::from_secs(24 * 3600);

/// The gaps between the first calls after a pause shrink from this by 5% each: 2 s in all.
const FIRST_GAP: Duration = Duration::from_millis(100);
const LAST_GAP: Duration = Duration::from_millis(1);

/// Callers who come this long after a pause were not held by it, and need no spacing.
const RELEASE: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Pause(Option<Paused>);

#[derive(Debug)]
struct Paused {
    until: Instant,
    next_call: Instant,
    gap: Duration,
}

impl Pause {
    pub(super) fn start(&mut self, now: Instant, time: Duration) {
        let until = now + time.min(MAX_PAUSE).max(self.left(now));
        self.0 = Some(Paused {
            until,
            next_call: until,
            gap: FIRST_GAP,
        });
    }

    /// Whether callers are stopped, or may still be spaced.
    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.0.is_some()
    }

    /// How much longer the full stop lasts.
    pub(super) fn left(&self, now: Instant) -> Duration {
        self.0
            .as_ref()
            .map_or(Duration::ZERO, |paused| paused.until - now)
    }

    pub(super) fn wait(&self, now: Instant) -> Duration {
        self.0
            .as_ref()
            .map_or(Duration::ZERO, |paused| paused.next_call - now)
    }

    pub(super) fn admit(&mut self, now: Instant) {
        self.0
            .take_if(|paused| paused.gap < LAST_GAP || now - paused.until >= RELEASE);
        if let Some(paused) = &mut self.0 {
            paused.next_call = now + paused.gap;
            paused.gap = paused.gap * 19 / 20;
        }
    }
}
