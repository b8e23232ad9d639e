//! A client's part in a fleet of replicas. Without the `redis` feature it has none.

use tower_ai_breaker::Breaker;
use tower_ai_budget::Budget;
use tower_ai_core::SettingError;
use tower_ai_ratelimit::{Limiter, LimiterBuilder};
#[cfg(feature = "redis")]
use tower_ai_redis::Fleet;

/// The fleet that a builder was given.
#[derive(Clone, Default)]
pub(crate) struct FleetChoice {
    /// Joining waits for the build, or each reload of a config would count as one more replica.
    #[cfg(feature = "redis")]
    pub(crate) join: Option<std::sync::Arc<JoinFleet>>,
    /// What a config said of it, to tell whether a later one says the same.
    pub(crate) keys: Vec<Option<String>>,
}

#[cfg(feature = "redis")]
type JoinFleet = dyn Fn() -> Result<Fleet, SettingError> + Send + Sync;

#[derive(Clone)]
pub(super) struct Sharing {
    #[cfg(feature = "redis")]
    pub(super) fleet: Option<Fleet>,
    keys: Vec<Option<String>>,
}

#[cfg_attr(not(feature = "redis"), allow(unused_variables))]
impl Sharing {
    pub(super) fn join(choice: &FleetChoice) -> Result<Self, SettingError> {
        Ok(Self {
            #[cfg(feature = "redis")]
            fleet: choice.join.as_ref().map(|join| join()).transpose()?,
            keys: choice.keys.clone(),
        })
    }

    /// What was spent is in the old Redis, so moving to another would forget it.
    pub(super) fn check_unchanged(&self, choice: &FleetChoice) -> Result<(), SettingError> {
        let is_same = self.keys == choice.keys;
        #[cfg(feature = "redis")]
        let is_same = is_same && self.fleet.is_some() == choice.join.is_some();
        SettingError::check(is_same, "redis", "cannot change without a restart")
    }

    pub(super) fn breaker(&self, breaker: &Breaker) {
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            fleet.share_breaker(breaker);
        }
    }

    pub(super) fn budget(&self, budget: &Budget) {
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            fleet.share_budget(budget);
        }
    }

    pub(super) fn limiter(&self, name: &str, limiter: LimiterBuilder) -> LimiterBuilder {
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            return limiter.store(fleet.store(name));
        }
        limiter
    }

    pub(super) fn tenant_limiter(&self, tenant: &str, limiter: LimiterBuilder) -> LimiterBuilder {
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            return limiter.store(fleet.store_on_demand(&format!("tenant/{tenant}")));
        }
        limiter
    }

    pub(super) fn branch(&self, name: &str, limiter: &Limiter) -> Limiter {
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            return limiter.branch_with(fleet.store(name));
        }
        limiter.branch()
    }
}
