use std::sync::Arc;
use std::time::Duration;

use tower_ai_core::SettingError;
use tower_ai_core::kit::scale;

/// The first and the longest delay, unless they are set.
pub(crate) const DEFAULT_DELAYS: (Duration, Duration) =
    (Duration::from_secs(1), Duration::from_secs(30));

/// How long to wait before each retry, when the service gave no hint.
#[derive(Clone)]
pub struct Backoff(BackoffCurve);

tower_ai_core::opaque_debug!(Backoff);

#[derive(Clone)]
enum BackoffCurve {
    Exponential { base: Duration, cap: Duration },
    Constant(Duration),
    Custom(Arc<dyn Fn(u32) -> Duration + Send + Sync>),
}

/// How a backoff is randomised, so that callers who failed together do not return together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Jitter {
    /// From half the delay to one and a half times it, and never past the cap.
    #[default]
    Proportional,
    /// From just above zero to the whole delay.
    Full,
    /// Exact delays, and hints are not spread either.
    None,
}

impl Backoff {
    /// `base_delay` before the first retry, doubling each time up to `max_delay`.
    pub const fn exponential(base_delay: Duration, max_delay: Duration) -> Self {
        Self(BackoffCurve::Exponential {
            base: base_delay,
            cap: max_delay,
        })
    }

    /// The same delay before every retry.
    pub const fn constant(delay: Duration) -> Self {
        Self(BackoffCurve::Constant(delay))
    }

    /// Your own delays, from the number of attempts made so far: 1 before the first retry.
    pub fn custom(delay: impl Fn(u32) -> Duration + Send + Sync + 'static) -> Self {
        Self(BackoffCurve::Custom(Arc::new(delay)))
    }

    /// Makes it exponential if either delay is given. The other is kept, or gives way.
    pub(crate) fn set_delays(&mut self, base: Option<Duration>, cap: Option<Duration>) {
        let (old_base, old_cap) = match self.0 {
            _ if base.or(cap).is_none() => return,
            BackoffCurve::Exponential { base, cap } => (base, cap),
            _ => DEFAULT_DELAYS,
        };
        let base = base.unwrap_or(cap.map_or(old_base, |cap| old_base.min(cap)));
        *self = Self::exponential(base, cap.unwrap_or(old_cap.max(base)));
    }

    pub(crate) fn check(&self) -> Result<(), SettingError> {
        let BackoffCurve::Exponential { base, cap } = self.0 else {
            return Ok(());
        };
        SettingError::check(!base.is_zero(), "base_delay", "must be longer than zero")?;
        SettingError::check(cap >= base, "max_delay", "must be at least `base_delay`")
    }

    /// The delay after `attempts` attempts. `random` is at least 0 and below 1.
    pub(crate) fn delay(&self, attempts: u32, jitter: Jitter, random: f64) -> Duration {
        let (delay, cap) = match &self.0 {
            &BackoffCurve::Exponential { base, cap } => (
                scale(base, f64::from(attempts.saturating_sub(1)).exp2()).min(cap),
                cap,
            ),
            &BackoffCurve::Constant(delay) => (delay, Duration::MAX),
            BackoffCurve::Custom(delay) => (delay(attempts), Duration::MAX),
        };
        let (least, most) = match jitter {
            Jitter::None => return delay,
            // The range is cut, not the result, or half of all callers would return at the cap.
            Jitter::Proportional => (delay / 2, scale(delay, 1.5).min(cap)),
            Jitter::Full => (Duration::ZERO, delay),
        };
        most.saturating_sub(scale(most - least, random))
            .max(delay.min(Duration::from_nanos(1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_attempt_gets_a_delay_within_the_cap_and_above_zero() {
        for cap in [Duration::from_secs(30), Duration::MAX] {
            let backoff = Backoff::exponential(Duration::from_secs(1), cap);
            for attempts in [1, 32, 64, 1025, u32::MAX] {
                for jitter in [Jitter::Proportional, Jitter::Full, Jitter::None] {
                    for random in [0.0, 0.5, 1.0 - f64::EPSILON] {
                        let delay = backoff.delay(attempts, jitter, random);
                        assert!(!delay.is_zero() && delay <= cap, "{attempts}: {delay:?}");
                    }
                }
            }
        }
    }
}
