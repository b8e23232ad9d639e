use std::time::Duration;

use crate::Window;
use crate::rules::TripRules;
use crate::tuning::BreakerTuning;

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
}

impl Settings {
    /// `base`, with what is set laid over it.
    pub(crate) fn over(&self, base: BreakerTuning) -> BreakerTuning {
        let rules = base.rules;
        BreakerTuning {
            rules: TripRules {
                consecutive_failures: self.consecutive_failures.or(rules.consecutive_failures),
                failure_rate: self.failure_rate.or(rules.failure_rate),
                slow_call_rate: self.slow_call_rate.or(rules.slow_call_rate),
                slow_after: self.slow_after.or(rules.slow_after),
                window: self.window.or(rules.window),
                min_calls: self.min_calls.or(rules.min_calls),
            },
            open_on_unusable: self.open_on_unusable.unwrap_or(base.open_on_unusable),
            longest_gap: self.probe_early.or(base.longest_gap),
            open_for: self.open_for.or(base.open_for),
            max_open_for: self.max_open_for.or(base.max_open_for),
            probes: self.probes.or(base.probes),
            probe_timeout: self.probe_timeout.unwrap_or(base.probe_timeout),
            successes_to_close: self.successes_to_close.or(base.successes_to_close),
            ..base
        }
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
