//! A policy's settings with their defaults filled in.

use std::sync::Arc;
use std::time::Duration;

use tower_ai_core::{Error, OutageWait, Outcome, SettingError};

use crate::backoff::DEFAULT_DELAYS;
use crate::settings::Settings;
use crate::{Backoff, Budget, Jitter};

type RetryIf = Arc<dyn Fn(&Outcome, Option<&Error>) -> bool + Send + Sync>;

#[derive(Clone)]
pub(crate) struct RetryRules {
    pub(crate) name: Arc<str>,
    /// `None` is kept apart from the default, which gives way to an outage that is worth waiting out.
    pub(crate) max_attempts: Option<u32>,
    pub(crate) backoff: Backoff,
    pub(crate) jitter: Jitter,
    pub(crate) max_wait: Option<Duration>,
    pub(crate) budget: Budget,
    pub(crate) wait_for_open_circuit: bool,
    pub(crate) retry_if: Option<RetryIf>,
    pub(crate) seed: Option<u64>,
}

impl Default for RetryRules {
    fn default() -> Self {
        Self {
            name: "retry".into(),
            max_attempts: None,
            backoff: Backoff::exponential(DEFAULT_DELAYS.0, DEFAULT_DELAYS.1),
            jitter: Jitter::Proportional,
            max_wait: None,
            budget: Budget::Default,
            wait_for_open_circuit: false,
            retry_if: None,
            seed: None,
        }
    }
}

impl RetryRules {
    pub(crate) fn max_attempts(&self) -> u32 {
        self.max_attempts.unwrap_or(3)
    }

    pub(crate) fn max_wait(&self, outage_wait: OutageWait) -> Duration {
        self.max_wait.unwrap_or(match outage_wait {
            OutageWait::Whole => Duration::MAX,
            _ => Duration::from_secs(60),
        })
    }

    pub(crate) fn check(&self) -> Result<(), SettingError> {
        SettingError::check(
            self.max_attempts() > 0,
            "max_attempts",
            "must be at least 1",
        )?;
        self.backoff.check()?;
        if let Budget::Fixed { ratio, .. } = self.budget {
            let valid = (0.0..=1000.0).contains(&ratio);
            SettingError::check(valid, "budget", "must have a ratio from 0 to 1000")?;
        }
        Ok(())
    }
}

impl Settings {
    /// Lays what is set over `rules`.
    pub(crate) fn apply(&self, rules: &mut RetryRules) {
        rules.max_attempts = self.max_attempts.or(rules.max_attempts);
        rules.backoff.set_delays(self.base_delay, self.max_delay);
        rules.jitter = self.jitter.unwrap_or(rules.jitter);
        rules.max_wait = self.max_wait.or(rules.max_wait);
        let waits = self.wait_for_open_circuit;
        rules.wait_for_open_circuit = waits.unwrap_or(rules.wait_for_open_circuit);
        rules.budget = self.budget.unwrap_or(rules.budget);
    }
}
