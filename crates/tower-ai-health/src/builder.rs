use std::time::Duration;

use tower_ai_core::SettingError;

use crate::Health;
use crate::settings::HealthSettings;

const MAX_WINDOW: usize = 10_000;

/// The settings of a [`Health`].
#[derive(Clone, Debug)]
#[must_use]
pub struct HealthBuilder(pub(crate) HealthSettings);

impl HealthBuilder {
    /// Alerts when more than this share of the recent calls failed. The default is 0.1; 1 is never.
    pub fn max_error_rate(mut self, rate: f64) -> Self {
        self.0.max_error_rate = rate;
        self
    }

    /// Alerts when the p95 wait for a reply, or a stream's first token, is longer.
    ///
    /// Unset, each provider is judged against [its own usual time](crate::AlertKind::Latency).
    pub fn max_p95(mut self, wait: Duration) -> Self {
        self.0.max_p95 = Some(wait);
        self
    }

    /// Alerts when a circuit that opened has not closed within this time. The default is 60 s.
    pub fn max_open(mut self, time: Duration) -> Self {
        self.0.max_open = time;
        self
    }

    /// How many recent calls the rates and percentiles cover, up to 10,000. The default is 100.
    pub fn window(mut self, calls: usize) -> Self {
        self.0.window = calls;
        self
    }

    /// How many calls an alert on errors or latency needs, or the whole window if that is fewer.
    /// The default is 20.
    pub fn min_calls(mut self, calls: usize) -> Self {
        self.0.min_calls = calls;
        self
    }

    /// Checks the settings and makes the [`Health`].
    pub fn build(self) -> Result<Health, SettingError> {
        let Self(mut settings) = self;
        let is_share = (0.0..=1.0).contains(&settings.max_error_rate);
        SettingError::check(is_share, "max_error_rate", "must be from 0 to 1")?;
        let is_zero = settings.max_p95 == Some(Duration::ZERO);
        SettingError::check(!is_zero, "max_p95", "must be over zero")?;
        let fits = (1..=MAX_WINDOW).contains(&settings.window);
        SettingError::check(fits, "window", "must be from 1 to 10,000")?;
        SettingError::check(settings.min_calls > 0, "min_calls", "must be at least 1")?;
        settings.min_calls = settings.min_calls.min(settings.window);
        Ok(Health::from_settings(settings))
    }
}

impl Health {
    /// Starts from the defaults of [`new`](Self::new).
    pub fn builder() -> HealthBuilder {
        HealthBuilder(HealthSettings::default())
    }
}
