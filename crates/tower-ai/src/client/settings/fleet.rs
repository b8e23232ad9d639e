//! Which Redis a client is to join.

#[cfg(feature = "redis")]
use {std::sync::Arc, tower_ai_core::SettingError, tower_ai_redis::Fleet};

/// The fleet that a builder was given.
#[derive(Clone, Default)]
pub(crate) struct FleetChoice {
    /// Joining waits for the build, or each reload of a config would count as one more replica.
    #[cfg(feature = "redis")]
    pub(crate) join: Option<Arc<JoinFleet>>,
    /// What a config said of it, to tell whether a later one says the same.
    pub(crate) keys: Vec<Option<String>>,
}

#[cfg(feature = "redis")]
type JoinFleet = dyn Fn() -> Result<Fleet, SettingError> + Send + Sync;
