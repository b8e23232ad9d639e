use std::time::Duration;

use tower_ai_core::SettingError;

use crate::Window;
use crate::rules::TripRules;
use crate::window::DEFAULT_CALLS;

/// What was set. `None` is kept apart from any value, since an unset one may be wiser.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BreakerTuning {
    pub(crate) rules: TripRules,
    pub(crate) open_on_unusable: bool,
    pub(crate) open_for: Option<Duration>,
    pub(crate) max_open_for: Option<Duration>,
    pub(crate) longest_gap: Option<Duration>,
    pub(crate) probes: Option<u32>,
    pub(crate) probe_timeout: Duration,
    pub(crate) successes_to_close: Option<u32>,
    pub(crate) default_probes: u32,
    pub(crate) default_successes_to_close: u32,
    pub(crate) seed: Option<u64>,
}

impl BreakerTuning {
    pub(crate) fn probes_early(&self) -> bool {
        self.open_for.or(self.max_open_for).is_none()
    }

    /// Whether calls may go past the probes' slots, as they may unless a time or a cap was set.
    pub(crate) fn has_loose_probes(&self) -> bool {
        self.probes_early() && self.probes.is_none()
    }

    /// Without `probe_early`, how long failures take is learned only from calls that follow one.
    pub(crate) fn times_every_call(&self) -> bool {
        self.rules.slow_after.is_some() || self.longest_gap.is_some()
    }

    pub(crate) fn open_for(&self) -> Duration {
        let set = self.open_for.or(self.longest_gap);
        set.unwrap_or(Duration::from_secs(30))
    }

    pub(crate) fn probes(&self) -> u32 {
        self.probes.unwrap_or(self.default_probes)
    }

    pub(crate) fn successes_to_close(&self) -> u32 {
        self.successes_to_close
            .unwrap_or(self.default_successes_to_close)
    }

    pub(crate) fn check(&self) -> Result<(), SettingError> {
        let check = SettingError::check;
        let rules = self.rules;
        for (setting, count) in [
            (
                "consecutive_failures",
                rules.consecutive_failures.unwrap_or(1),
            ),
            ("probes", self.probes()),
            ("successes_to_close", self.successes_to_close()),
        ] {
            check(count > 0, setting, "must be at least 1")?;
        }
        for (setting, rate) in [
            ("failure_rate", rules.failure_rate),
            ("slow_call_rate", rules.slow_call_rate),
        ] {
            let valid = rate.is_none_or(|rate| rate > 0.0 && rate <= 1.0);
            check(valid, setting, "must be above 0 and at most 1")?;
        }
        for (setting, time) in [
            ("open_for", self.open_for),
            ("probe_early", self.longest_gap),
            ("probe_timeout", Some(self.probe_timeout)),
            ("slow_after", rules.slow_after),
        ] {
            check(
                time != Some(Duration::ZERO),
                setting,
                "must be longer than zero",
            )?;
        }
        match rules.window.unwrap_or(Window::Calls(DEFAULT_CALLS)) {
            Window::Calls(calls) => {
                check(
                    (1..=1_000_000).contains(&calls),
                    "window",
                    "must hold 1 to 1,000,000 calls",
                )?;
                check(
                    rules.min_calls <= Some(calls),
                    "min_calls",
                    "must fit in the window",
                )?;
            }
            Window::Time(time) => check(!time.is_zero(), "window", "must be longer than zero")?,
        }
        let valid = self.max_open_for.is_none_or(|cap| cap >= self.open_for());
        check(valid, "max_open_for", "must be at least `open_for`")?;
        let is_paired = rules.slow_call_rate.is_some() == rules.slow_after.is_some();
        check(
            is_paired,
            "slow_call_rate",
            "and `slow_after` must be set together",
        )
    }
}
