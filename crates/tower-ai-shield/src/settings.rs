use std::time::Duration;

use tower_ai_core::SettingError;

use crate::Shield;

/// A shield's settings as data, to read from a file with the `serde` feature or to change while running.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Deserialize),
    serde(default, deny_unknown_fields)
)]
#[non_exhaustive]
pub struct Settings {
    /// The time for all attempts and waits together.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub deadline: Option<Duration>,
    /// The time for one attempt.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub timeout: Option<Duration>,
    /// The attempts, backoff and budget.
    pub retry: tower_ai_retry::Settings,
    /// When the circuit opens, and how it closes.
    pub breaker: tower_ai_breaker::Settings,
    /// The quotas and their queue.
    pub limiter: tower_ai_ratelimit::Settings,
}

impl<C> Shield<C> {
    /// Lays `settings` over those made in code, in place of any given here before.
    ///
    /// Call it at the start and whenever your file changes. The circuit, the counts and what was spent
    /// stay. A request under way keeps its deadline, and an attempt its timeout. On an error nothing
    /// changes.
    pub fn configure(&self, settings: &Settings) -> Result<(), SettingError> {
        for (setting, length) in [
            ("deadline", settings.deadline),
            ("timeout", settings.timeout),
        ] {
            let is_valid = length != Some(Duration::ZERO);
            SettingError::check(is_valid, setting, "must be longer than zero")?;
        }
        let within = |part| move |error: SettingError| error.within(part);
        self.retry.check(&settings.retry).map_err(within("retry"))?;
        self.breaker
            .check(&settings.breaker)
            .map_err(within("breaker"))?;
        // The limiter checks as it changes, so it goes after the other checks and before their changes.
        self.limiter
            .configure(&settings.limiter)
            .map_err(within("limiter"))?;
        self.retry.configure(&settings.retry)?;
        self.breaker.configure(&settings.breaker)?;
        self.deadline.set(settings.deadline);
        self.timeout.set(settings.timeout);
        Ok(())
    }
}
