//! An even pace under a limit that is known only from what replies say is left.
//!
//! Replies do not state the window, and some not the limit. The longest recent reset stands for the one,
//! and the most that was ever left for the other: "599 left, for 60 s" gives ten calls a second. Where
//! that is wrong it is too quick, which costs only the evenness, since the quota still holds.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::scale;

use crate::quota::window::PACE_SLACK;

/// A longer reset is forgotten after this, so that one absurd header does not slow calls for good.
const MEMORY: Duration = Duration::from_secs(60);

/// Shares are seen to come back a little late, and a pace that ignored it would run the quota dry.
const CAUTION: f64 = 1.02;

#[derive(Debug)]
pub(super) struct EvenPace {
    limit: u64,
    window: Duration,
    window_seen: Instant,
    /// When all that was sent would have been sent, at this pace.
    caught_up: Instant,
}

impl EvenPace {
    pub(super) fn new(now: Instant, limit: u64, reset: Duration, sent: u64) -> Self {
        let mut pace = Self {
            limit,
            window: reset,
            window_seen: now,
            caught_up: now,
        };
        pace.spend(now, sent);
        pace
    }

    /// Takes in a reply, whose call did not use `unused` of what it reserved.
    pub(super) fn read(&mut self, now: Instant, limit: u64, reset: Duration, unused: u64) {
        self.limit = self.limit.max(limit);
        if reset >= self.window || now - self.window_seen > MEMORY {
            (self.window, self.window_seen) = (reset, now);
        }
        let owed = (self.caught_up - now).saturating_sub(self.time_for(unused));
        self.caught_up = now + owed;
    }

    pub(super) fn spend(&mut self, now: Instant, amount: u64) {
        let owed = (self.caught_up - now).saturating_add(self.time_for(amount));
        self.caught_up = now + owed.min(self.window);
    }

    pub(super) fn wait(&self, now: Instant, longest: Duration) -> Duration {
        if self.window > longest {
            return Duration::ZERO;
        }
        // No longer than the memory, since only a reply can correct the window.
        let wait = (self.caught_up - now).saturating_sub(self.window / PACE_SLACK);
        wait.min((self.window_seen + MEMORY) - now)
    }

    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    pub(super) fn time_for(&self, amount: u64) -> Duration {
        scale(
            self.window,
            CAUTION * amount as f64 / self.limit.max(1) as f64,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const MINUTE: Duration = Duration::from_secs(60);

    fn wait(pace: &EvenPace, now: Instant) -> Duration {
        pace.wait(now, Duration::MAX)
    }

    /// Checks that the wait is what `seconds` of calls take at a slightly cautious pace.
    #[track_caller]
    fn assert_owes(pace: &EvenPace, now: Instant, seconds: u32) {
        let owed = wait(pace, now) + pace.window / PACE_SLACK;
        let share = owed.div_duration_f64(seconds * SECOND);
        assert!((1.001..1.05).contains(&share), "{owed:?}");
    }

    #[test]
    fn the_most_that_was_left_is_spread_over_the_window_and_what_was_unused_comes_back() {
        let now = Instant::now();
        let mut pace = EvenPace::new(now, 600, MINUTE, 100);
        assert_owes(&pace, now, 10);
        pace.read(now, 3, SECOND, 0);
        pace.spend(now, 200);
        assert_owes(&pace, now, 30);
        pace.read(now, 3, SECOND, 100);
        assert_owes(&pace, now, 20);
    }

    #[test]
    fn a_few_calls_may_go_at_once_and_no_more_than_a_window_is_ever_owed() {
        let now = Instant::now();
        let mut pace = EvenPace::new(now, 600, 10 * SECOND, 2);
        assert_eq!(wait(&pace, now), Duration::ZERO);
        pace.spend(now, u64::MAX);
        assert!((9 * SECOND..10 * SECOND).contains(&wait(&pace, now)));
    }

    #[test]
    fn a_window_longer_than_the_one_asked_about_is_not_paced() {
        let now = Instant::now();
        let pace = EvenPace::new(now, 600, MINUTE, 100);
        assert_eq!(pace.wait(now, MINUTE), wait(&pace, now));
        assert_eq!(pace.wait(now, MINUTE - SECOND), Duration::ZERO);
    }

    #[test]
    fn one_absurd_reset_slows_calls_for_a_minute_at_most() {
        let now = Instant::now();
        let mut pace = EvenPace::new(now, 600, SECOND, 0);
        pace.read(now, 600, 9000 * MINUTE, 0);
        pace.spend(now, 600);
        pace.read(now + MEMORY / 2, 600, SECOND, 0);
        assert_eq!(wait(&pace, now + MEMORY / 2), MEMORY / 2);

        let later = now + MEMORY + SECOND;
        pace.read(later, 600, SECOND, 0);
        assert_eq!(pace.window, SECOND);
    }
}
