//! What a client keeps outside its process: in a fleet's Redis, or else its budgets in a file.

use std::sync::{Arc, OnceLock};

use tower_ai_breaker::Breaker;
use tower_ai_budget::{Budget, SpendFile};
use tower_ai_core::SettingError;
use tower_ai_ratelimit::{Limiter, LimiterBuilder};
#[cfg(feature = "redis")]
use tower_ai_redis::Fleet;

use super::settings::fleet::FleetChoice;
use super::settings::spend_home::SpendHome;

#[derive(Clone)]
pub(crate) struct Sharing {
    #[cfg(feature = "redis")]
    pub(crate) fleet: Option<Fleet>,
    keys: Vec<Option<String>>,
    file: Arc<OnceLock<SpendFile>>,
}

#[cfg_attr(not(feature = "redis"), allow(unused_variables))]
impl Sharing {
    pub(crate) fn join(choice: &FleetChoice) -> Result<Self, SettingError> {
        Ok(Self {
            #[cfg(feature = "redis")]
            fleet: choice.join.as_ref().map(|join| join()).transpose()?,
            keys: choice.keys.clone(),
            file: Arc::default(),
        })
    }

    /// What was spent is in the old Redis, so moving to another would forget it.
    pub(crate) fn check_unchanged(&self, choice: &FleetChoice) -> Result<(), SettingError> {
        let is_same = self.keys == choice.keys;
        #[cfg(feature = "redis")]
        let is_same = is_same && self.fleet.is_some() == choice.join.is_some();
        SettingError::check(is_same, "redis", "cannot change without a restart")
    }

    pub(crate) fn has_fleet(&self) -> bool {
        #[cfg(feature = "redis")]
        if self.fleet.is_some() {
            return true;
        }
        false
    }

    /// Makes sure that a budget of over an hour, if there is one, will outlive the process.
    pub(crate) fn prepare(
        &self,
        home: &SpendHome,
        has_long_budget: bool,
    ) -> Result<(), SettingError> {
        home.prepare(&self.file, has_long_budget && !self.has_fleet())
    }

    pub(crate) fn breaker(&self, breaker: &Breaker) {
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            fleet.share_breaker(breaker);
        }
    }

    pub(crate) fn budget(&self, budget: &Budget) {
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            fleet.share_budget(budget);
        }
        if let Some(file) = self.file.get() {
            file.keep(budget);
        }
    }

    pub(crate) fn limiter(&self, name: &str, limiter: LimiterBuilder) -> LimiterBuilder {
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            return limiter.store(fleet.store(name));
        }
        limiter
    }

    pub(crate) fn tenant_limiter(&self, tenant: &str, limiter: LimiterBuilder) -> LimiterBuilder {
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            return limiter.store(fleet.store_on_demand(&format!("tenant/{tenant}")));
        }
        limiter
    }

    pub(crate) fn branch(&self, name: &str, limiter: &Limiter) -> Limiter {
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            return limiter.branch_with(fleet.store(name));
        }
        limiter.branch()
    }
}
