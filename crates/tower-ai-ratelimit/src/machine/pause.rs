//! A stop for all callers, the scouts that check it, and the gradual release that follows.
//!
//! A service's hint can be wrong: an epoch time in `Retry-After` reads as 57 years. So a pause that
//! was learned lets one call, the scout, through each minute, and ends when a scout succeeds. After
//! a hint of an hour at 12:00, scouts go at 12:01, 12:02 and so on. If the hint was right, that
//! costs 59 refused calls. If it was wrong, it costs a minute. A pause set by hand is never scouted.

use std::time::Duration;

use tokio::time::Instant;

/// One absurd header must not stop a limiter for good.
pub(super) const MAX_PAUSE: Duration = Duration::from_secs(24 * 3600);

/// Most quotas are by the minute, so a hint up to this long is likely true and is simply obeyed.
pub(crate) const SCOUT_EVERY: Duration = Duration::from_secs(60);

/// The gaps between the first calls after a pause shrink from this by 5% each: 2 s in all.
const FIRST_GAP: Duration = Duration::from_millis(100);
const LAST_GAP: Duration = Duration::from_millis(1);

/// Callers who come this long after a pause were not held by it, and need no spacing.
const RELEASE: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(crate) struct Pause(Option<Box<Paused>>);

#[derive(Debug)]
struct Paused {
    set_until: Instant,
    learned_until: Instant,
    next_scout: Instant,
    /// The number of the scout that is yet to be answered.
    scout: Option<u64>,
    next_release: Instant,
    gap: Duration,
}

impl Paused {
    fn until(&self) -> Instant {
        self.set_until.max(self.learned_until)
    }
}

impl Pause {
    fn restart(&mut self, now: Instant) -> &mut Paused {
        let paused = self.0.get_or_insert_with(|| {
            Box::new(Paused {
                set_until: now,
                learned_until: now,
                next_scout: now,
                scout: None,
                next_release: now,
                gap: FIRST_GAP,
            })
        });
        (paused.next_release, paused.gap) = (now, FIRST_GAP);
        paused
    }

    /// Stops callers on the user's word.
    pub(crate) fn set(&mut self, now: Instant, time: Duration) {
        let paused = self.restart(now);
        paused.set_until = paused.set_until.max(now + time.min(MAX_PAUSE));
    }

    /// Stops callers on the service's word.
    pub(crate) fn learn(&mut self, now: Instant, time: Duration) {
        let paused = self.restart(now);
        paused.learned_until = paused.learned_until.max(now + time.min(MAX_PAUSE));
        paused.next_scout = now + SCOUT_EVERY;
    }

    /// Moves the next scout, to follow the turns that a store gives out.
    pub(crate) fn scout_in(&mut self, now: Instant, time: Duration) {
        if let Some(paused) = &mut self.0 {
            paused.next_scout = now + time.min(SCOUT_EVERY);
        }
    }

    /// Ends what was learned.
    pub(crate) fn resume(&mut self, now: Instant) {
        if let Some(paused) = &mut self.0 {
            paused.learned_until = paused.learned_until.min(now);
        }
    }

    /// Whether callers are stopped, or may still be spaced.
    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.0.is_some()
    }

    /// Whether a pause that was set by hand still holds.
    pub(super) fn is_set(&self, now: Instant) -> bool {
        self.0.as_ref().is_some_and(|paused| now < paused.set_until)
    }

    /// How much longer the full stop lasts, if no scout ends it.
    pub(crate) fn left(&self, now: Instant) -> Duration {
        (self.0.as_ref()).map_or(Duration::ZERO, |paused| paused.until() - now)
    }

    pub(super) fn wait(&self, now: Instant) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |paused| {
            let learned = paused.learned_until.min(paused.next_scout);
            learned.max(paused.set_until).max(paused.next_release) - now
        })
    }

    /// The wait to state and to plan for. Most hints are true, so nobody should count on a scout.
    pub(super) fn stated_wait(&self, now: Instant) -> Duration {
        match self.wait(now) {
            Duration::ZERO => Duration::ZERO,
            wait => wait.max(self.left(now)),
        }
    }

    /// Says whether the call is a scout.
    pub(super) fn admit(&mut self, now: Instant, call: u64) -> bool {
        self.0
            .take_if(|paused| paused.gap < LAST_GAP || now - paused.until() >= RELEASE);
        let Some(paused) = &mut self.0 else {
            return false;
        };
        let is_scout = now < paused.learned_until;
        if is_scout {
            (paused.scout, paused.next_scout) = (Some(call), now + SCOUT_EVERY);
        } else {
            paused.next_release = now + paused.gap;
            paused.gap = paused.gap * 19 / 20;
        }
        is_scout
    }

    /// A scout has ended. One that was never sent gives its turn to the next caller.
    pub(super) fn end_scout(&mut self, now: Instant, call: u64, was_sent: bool) {
        if let Some(paused) = &mut self.0
            && paused.scout.take_if(|scout| *scout == call).is_some()
            && !was_sent
        {
            paused.next_scout = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const HOUR: Duration = Duration::from_secs(3600);

    fn learned(time: Duration) -> (Pause, Instant) {
        let (mut pause, now) = (Pause::default(), Instant::now());
        pause.learn(now, time);
        (pause, now)
    }

    #[test]
    fn a_pause_lasts_a_day_at_most() {
        for start in [Pause::learn, Pause::set] {
            let (mut pause, now) = (Pause::default(), Instant::now());
            start(&mut pause, now, Duration::MAX);
            assert_eq!(pause.left(now), 24 * HOUR);
        }
    }

    #[test]
    fn the_first_calls_after_a_pause_are_spaced_over_two_seconds() {
        let (mut pause, start) = learned(SECOND);
        let mut now = start;
        let is_spaced = |&call: &u64| {
            now += pause.wait(now);
            assert!(!pause.admit(now, call));
            pause.is_active()
        };
        let calls = (0..1000).take_while(is_spaced).count();
        let release = (now - start - SECOND).as_secs_f64();
        assert!(calls < 100 && (1.9..=2.0).contains(&release), "{release}");
    }

    #[test]
    fn callers_who_come_long_after_a_pause_are_not_spaced() {
        let (mut pause, start) = learned(SECOND);
        pause.admit(start + SECOND + RELEASE, 1);
        assert!(!pause.is_active());
    }

    #[test]
    fn a_store_can_bring_the_next_scout_forward_but_not_put_it_off_past_a_minute() {
        let (mut pause, now) = learned(HOUR);
        for (turn, wait) in [(SECOND, SECOND), (HOUR, SCOUT_EVERY)] {
            pause.scout_in(now, turn);
            assert_eq!((pause.wait(now), pause.stated_wait(now)), (wait, HOUR));
        }
    }

    #[test]
    fn only_the_scout_itself_can_give_its_turn_to_the_next_caller() {
        let (mut pause, start) = learned(HOUR);
        let now = start + SCOUT_EVERY;
        assert!(pause.admit(now, 7));
        pause.end_scout(now, 6, false);
        assert_eq!(pause.wait(now), SCOUT_EVERY);
        pause.end_scout(now, 7, false);
        assert_eq!(pause.wait(now), Duration::ZERO);
    }
}
