//! A fleet's settings, and the names of its keys.
//!
//! The format's version is `v1`. A change that a running replica would misread gets a new version,
//! and replicas on different versions do not share. Every key expires. Each script touches one key,
//! so they are safe in a cluster.
//!
//! | Key | Type | Expires |
//! |---|---|---|
//! | `PREFIX:v1:quota:NAME` | hash | 1 s after its last charge or pause stops counting |
//! | `PREFIX:v1:circuit:NAME` | hash | 10 minutes after its open time or its last change, whichever is later |
//! | `PREFIX:v1:budget:NAME` | hash | its period, a 200th of that and 10 minutes after a replica was last heard |
//! | `PREFIX:v1:replicas` | sorted set of replica ids, scored by the millisecond each was last heard | 10 s after the last is heard |
//!
//! `NAME` is the store's or the breaker's name, percent-encoded but for ASCII letters, digits and
//! `-_./`. It must hold no secret, unless you set `hash_names`. `Client` keeps quotas under the
//! account's name, which is the provider's if it has none, and pauses and circuits under the
//! provider's, with `NAME/embeddings` for its embeddings.
//!
//! A tenant's quota is `tenant/NAME`, and its budget has its own name. The client's budget is
//! `(client)`, and the shared copy of the default tenant is `(shared)`. A calendar month is stored as
//! a period of 800 hours, whose slots count from the month's start.
//!
//! Each script's opening lists its fields. In a quota's, `UNIT` is `requests`, `tokens`, `input` or
//! `output`, and `LENGTH` is the window. A further quota of the same unit, shape and length adds a
//! `+`. The limit is in no field's name, so changing one keeps what is spent.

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
