use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};
use tower_ai_core::SettingError;

use crate::{Fleet, connection};

/// Raise it with any change to what the scripts store that a running replica would misread.
const FORMAT: &str = "v1";

/// Keeps a name from posing as a separator, a cluster's hash tag or a pattern.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'/');

const MAX_TIMEOUT: Duration = Duration::from_secs(10);

/// What a limiter does with calls while Redis is slow or down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenDown {
    /// Each replica keeps to an equal share of what the fleet had left, so that together they stay
    /// within the quota. A call that is larger than a whole share is rejected.
    #[default]
    LocalShare,
    /// Each replica may spend the whole quota.
    Allow,
    /// Every call is rejected at once.
    Reject,
}

#[derive(Clone)]
pub(crate) struct Settings {
    prefix: String,
    hashes_names: bool,
    pub(crate) replicas: Option<u32>,
    pub(crate) when_down: WhenDown,
    pub(crate) timeout: Duration,
}

impl Settings {
    pub(crate) fn roll_key(&self) -> String {
        format!("{}:{FORMAT}:replicas", self.prefix)
    }

    pub(crate) fn key(&self, kind: &str, name: &str) -> String {
        let name = match self.hashes_names {
            true => Sha256::digest(name)
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect(),
            false => utf8_percent_encode(name, ESCAPED).to_string(),
        };
        format!("{}:{FORMAT}:{kind}:{name}", self.prefix)
    }
}

/// The settings of a [`Fleet`].
#[derive(Clone)]
#[must_use]
pub struct FleetBuilder {
    url: String,
    settings: Settings,
}

tower_ai_core::opaque_debug!(FleetBuilder);

impl FleetBuilder {
    pub(crate) fn new(url: String) -> Self {
        let settings = Settings {
            prefix: "tower-ai".into(),
            hashes_names: false,
            replicas: None,
            when_down: WhenDown::default(),
            timeout: Duration::from_millis(500),
        };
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
