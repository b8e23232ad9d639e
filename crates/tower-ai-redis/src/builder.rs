use std::time::Duration;

use tower_ai_core::SettingError;

use crate::settings::{FleetSettings, WhenDown};
use crate::{Fleet, connection};

const MAX_TIMEOUT: Duration = Duration::from_secs(10);

/// The settings of a [`Fleet`].
#[derive(Clone)]
#[must_use]
pub struct FleetBuilder {
    url: String,
    settings: FleetSettings,
}

tower_ai_core::opaque_debug!(FleetBuilder);

impl FleetBuilder {
    pub(crate) fn new(url: String) -> Self {
        let settings = FleetSettings::default();
        Self { url, settings }
    }

    /// What every key starts with. Replicas with the same prefix are one fleet. The default is
    /// `tower-ai`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = prefix.into();
        self
    }

    /// Puts the SHA-256 of each name in its key, for names that are secret, such as callers' API keys.
    ///
    /// Every replica must do the same, or they will not share.
    pub fn hash_names(mut self) -> Self {
        self.settings.hashes_names = true;
        self
    }

    /// How many ways [`WhenDown::LocalShare`] splits a quota.
    ///
    /// The default is the number of live replicas last seen in Redis, or 4 if it has never answered.
    pub fn replicas(mut self, replicas: u32) -> Self {
        self.settings.replicas = Some(replicas);
        self
    }

    /// What happens to calls while Redis is slow or down. The default is [`WhenDown::LocalShare`].
    pub fn when_down(mut self, policy: WhenDown) -> Self {
        self.settings.when_down = policy;
        self
    }

    /// How long Redis may take to answer before it counts as down. The default is 500 ms, and the
    /// most is 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// Builds the fleet, or names the setting that cannot work. It needs no runtime, and does not
    /// wait for Redis.
    pub fn build(self) -> Result<Fleet, SettingError> {
        let Self { url, settings } = self;
        SettingError::check(!settings.prefix.is_empty(), "prefix", "must not be empty")?;
        SettingError::check(
            settings.replicas != Some(0),
            "replicas",
            "must be at least 1",
        )?;
        SettingError::check(
            !settings.timeout.is_zero() && settings.timeout <= MAX_TIMEOUT,
            "timeout",
            "must be above zero and at most 10 s",
        )?;
        Fleet::start(connection::client(&url)?, settings)
    }
}

impl Fleet {
    /// Starts from the defaults of [`new`](Self::new).
    pub fn builder(url: impl Into<String>) -> FleetBuilder {
        FleetBuilder::new(url.into())
    }
}
