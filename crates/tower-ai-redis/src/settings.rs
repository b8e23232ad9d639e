//! A fleet's settings, and the names of its keys.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

/// Raise it with any change to what the scripts store that a running replica would misread.
const FORMAT: &str = "v1";

/// Keeps a name from posing as a separator, a cluster's hash tag or a pattern.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'/');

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
pub(crate) struct FleetSettings {
    pub(crate) prefix: String,
    pub(crate) hashes_names: bool,
    pub(crate) replicas: Option<u32>,
    pub(crate) when_down: WhenDown,
    pub(crate) timeout: Duration,
}

impl Default for FleetSettings {
    fn default() -> Self {
        Self {
            prefix: "tower-ai".into(),
            hashes_names: false,
            replicas: None,
            when_down: WhenDown::default(),
            timeout: Duration::from_millis(500),
        }
    }
}

impl FleetSettings {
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
