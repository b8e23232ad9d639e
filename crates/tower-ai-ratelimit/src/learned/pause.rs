//! A stop for all callers, and the gradual release that follows.

use std::time::Duration;

use tokio::time::Instant;

/// One absurd header must not stop a limiter for good.
pub(super) const MAX_PAUSE: Duration = Duration::from_secs(24 * 3600);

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
    pub(super) fn learn(&mut self, now: Instant, time: Duration) {
        let paused = self.restart(now);
        paused.learned_until = paused.learned_until.max(now + time.min(MAX_PAUSE));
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
    pub(crate) fn is_set(&self, now: Instant) -> bool {
        self.0.as_ref().is_some_and(|paused| now < paused.set_until)
    }

    /// How much longer what was learned holds, if no scout ends it.
    pub(super) fn learned_wait(&self, now: Instant) -> Duration {
        (self.0.as_ref()).map_or(Duration::ZERO, |paused| paused.learned_until - now)
    }

    /// The wait that binds a scout too.
    pub(super) fn fixed_wait(&self, now: Instant) -> Duration {
        let wait = |paused: &Paused| paused.set_until.max(paused.next_release) - now;
        self.0.as_deref().map_or(Duration::ZERO, wait)
    }

    /// Spaces the next call, and says whether this one goes during a pause.
    pub(super) fn admit(&mut self, now: Instant) -> bool {
        self.0
            .take_if(|paused| paused.gap < LAST_GAP || now - paused.until() >= RELEASE);
        if let Some(paused) = self.0.as_mut().filter(|it| now >= it.learned_until) {
            paused.next_release = now + paused.gap;
            paused.gap = paused.gap * 19 / 20;
        }
        !self.learned_wait(now).is_zero()
    }

    /// How much longer the full stop lasts, if no scout ends it.
    pub(crate) fn left(&self, now: Instant) -> Duration {
        (self.0.as_ref()).map_or(Duration::ZERO, |paused| paused.until() - now)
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
        let is_spaced = |_: &u64| {
            now += pause.fixed_wait(now).max(pause.learned_wait(now));
            assert!(!pause.admit(now));
            pause.is_active()
        };
        let calls = (0..1000).take_while(is_spaced).count();
        let release = (now - start - SECOND).as_secs_f64();
        assert!(calls < 100 && (1.9..=2.0).contains(&release), "{release}");
    }

    #[test]
    fn callers_who_come_long_after_a_pause_are_not_spaced() {
        let (mut pause, start) = learned(SECOND);
        pause.admit(start + SECOND + RELEASE);
        assert!(!pause.is_active());
    }
}
