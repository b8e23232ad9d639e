use std::time::Duration;

use tower_ai_core::SettingError;

use crate::Window;
use crate::window::DEFAULT_CALLS;

/// A breaker's settings as data, to read from a file with the `serde` feature or to change while running.
///
/// Each is named for its method on [`BreakerBuilder`](crate::BreakerBuilder). `None` leaves that
/// setting as it is, which for an unset rule or open time is not the same as any value. In a file a
/// duration is a string such as `"30s"`.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Deserialize),
    serde(default, deny_unknown_fields)
)]
#[non_exhaustive]
pub struct Settings {
    /// Opens at this many failures in a row. A file may also call it `failures`.
    #[cfg_attr(feature = "serde", serde(alias = "failures"))]
    pub consecutive_failures: Option<u32>,
    /// Opens when this share of the window's calls failed.
    pub failure_rate: Option<f64>,
    /// Opens when this share of the window's calls took `slow_after` or longer.
    pub slow_call_rate: Option<f64>,
    /// How long a slow call takes.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub slow_after: Option<Duration>,
    /// What the rates are measured over. In a file it is a number of calls, or a duration.
    pub window: Option<Window>,
    /// How many of the window's calls must have ended before a rate counts.
    pub min_calls: Option<u32>,
    /// Whether `Unusable` opens the circuit at once.
    pub open_on_unusable: Option<bool>,
    /// The longest gap between probes, unless the open time is fixed.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub probe_early: Option<Duration>,
    /// A fixed time for which the circuit stays open.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub open_for: Option<Duration>,
    /// The cap of an open time that doubles after each failed recovery.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub max_open_for: Option<Duration>,
    /// How many probes may be in flight at once.
    pub probes: Option<u32>,
    /// How long a probe that has not answered keeps its slot.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub probe_timeout: Option<Duration>,
    /// How many probes must succeed to close the circuit.
    pub successes_to_close: Option<u32>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) default_probes: Option<u32>,
}

impl Settings {
    /// `base`, with what is set laid over it.
    pub(crate) fn over(&self, base: &Self) -> Self {
        Self {
            consecutive_failures: self.consecutive_failures.or(base.consecutive_failures),
            failure_rate: self.failure_rate.or(base.failure_rate),
            slow_call_rate: self.slow_call_rate.or(base.slow_call_rate),
            slow_after: self.slow_after.or(base.slow_after),
            window: self.window.or(base.window),
            min_calls: self.min_calls.or(base.min_calls),
            open_on_unusable: self.open_on_unusable.or(base.open_on_unusable),
            probe_early: self.probe_early.or(base.probe_early),
            open_for: self.open_for.or(base.open_for),
            max_open_for: self.max_open_for.or(base.max_open_for),
            probes: self.probes.or(base.probes),
            probe_timeout: self.probe_timeout.or(base.probe_timeout),
            successes_to_close: self.successes_to_close.or(base.successes_to_close),
            default_probes: base.default_probes,
        }
    }

    pub(crate) fn probes_early(&self) -> bool {
        self.open_for.or(self.max_open_for).is_none()
    }

    /// Whether calls may go past the probes' slots, as they may unless a time or a cap was set.
    pub(crate) fn has_loose_probes(&self) -> bool {
        self.probes_early() && self.probes.is_none()
    }

    /// Without `probe_early`, how long failures take is learned only from calls that follow one.
    pub(crate) fn times_every_call(&self) -> bool {
        self.slow_after.or(self.probe_early).is_some()
    }

    pub(crate) fn open_for(&self) -> Duration {
        let set = self.open_for.or(self.probe_early);
        set.unwrap_or(Duration::from_secs(30))
    }

    pub(crate) fn probes(&self) -> u32 {
        self.probes.or(self.default_probes).unwrap_or(3)
    }

    pub(crate) fn probe_timeout(&self) -> Duration {
        self.probe_timeout.unwrap_or(Duration::from_secs(30))
    }

    pub(crate) fn successes_to_close(&self) -> u32 {
        self.successes_to_close.unwrap_or(2)
    }

    pub(crate) fn check(&self) -> Result<(), SettingError> {
        let check = SettingError::check;
        for (setting, count) in [
            ("consecutive_failures", self.consecutive_failures),
            ("probes", self.probes),
            ("successes_to_close", self.successes_to_close),
        ] {
            check(count != Some(0), setting, "must be at least 1")?;
        }
        for (setting, rate) in [
            ("failure_rate", self.failure_rate),
            ("slow_call_rate", self.slow_call_rate),
        ] {
            let is_valid = rate.is_none_or(|rate| rate > 0.0 && rate <= 1.0);
            check(is_valid, setting, "must be above 0 and at most 1")?;
        }
        for (setting, time) in [
            ("open_for", self.open_for),
            ("probe_early", self.probe_early),
            ("probe_timeout", self.probe_timeout),
            ("slow_after", self.slow_after),
        ] {
            let is_valid = time != Some(Duration::ZERO);
            check(is_valid, setting, "must be longer than zero")?;
        }
        match self.window.unwrap_or(Window::Calls(DEFAULT_CALLS)) {
            Window::Calls(calls) => {
                let is_valid = (1..=1_000_000).contains(&calls);
                check(is_valid, "window", "must hold 1 to 1,000,000 calls")?;
                let fits = self.min_calls <= Some(calls);
                check(fits, "min_calls", "must fit in the window")?;
            }
            Window::Time(time) => check(!time.is_zero(), "window", "must be longer than zero")?,
        }
        let is_valid = self.max_open_for.is_none_or(|cap| cap >= self.open_for());
        check(is_valid, "max_open_for", "must be at least `open_for`")?;
        let is_paired = self.slow_call_rate.is_some() == self.slow_after.is_some();
        let problem = "and `slow_after` must be set together";
        check(is_paired, "slow_call_rate", problem)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Window {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        #[serde(
            untagged,
            expecting = "must be a number of calls, or a duration such as \"60s\""
        )]
        enum WrittenWindow {
            Calls(u32),
            Time(#[serde(with = "humantime_serde")] Duration),
        }

        Ok(match WrittenWindow::deserialize(deserializer)? {
            WrittenWindow::Calls(calls) => Self::Calls(calls),
            WrittenWindow::Time(time) => Self::Time(time),
        })
    }
}
