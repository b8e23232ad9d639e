//! What outlives a reload: circuits, spent quota, budgets and health, each by its name.
//!
//! Nothing is ever taken out. A provider that one reload drops and the next brings back must not
//! come back with a fresh quota, and [`Client`](super::Client) lends out references to these.

use std::sync::Arc;

use tower_ai_breaker::{Breaker, BreakerBuilder};
use tower_ai_core::SettingError;
use tower_ai_core::latency::Latency;
use tower_ai_fallback::Rivals;
use tower_ai_health::Health;
use tower_ai_ratelimit::{Limiter, LimiterBuilder};
use tower_ai_retry::RetryPolicy;

use super::maintenance::Maintenance;
use super::reserve::Reserve;
use super::sharing::Sharing;
use super::tenants::{MAX_UNLISTED, Tenants};
use super::typical::Typical;
use super::witnesses::Witnesses;

pub(super) struct Lasting {
    pub(super) health: Health,
    pub(super) sharing: Sharing,
    /// It holds the retry budget, if one is set.
    pub(super) retry: RetryPolicy,
    pub(super) tenants: Arc<Tenants>,
    circuits: boxcar::Vec<DeploymentCircuit>,
    shares: boxcar::Vec<AccountShare>,
}

/// A deployment's breaker, with the latencies from which it learns of silence.
#[derive(Clone)]
pub(super) struct DeploymentCircuit {
    pub(super) name: String,
    pub(super) breaker: Breaker,
    pub(super) to_reply: Latency,
    pub(super) to_first_content: Latency,
    /// It holds what rivals have shown, for all of the provider's work.
    pub(super) rivals: Rivals,
    pub(super) witnesses: Arc<Witnesses>,
    pub(super) maintenance: Arc<Maintenance>,
}

/// A deployment's use of its account's quota.
#[derive(Clone)]
pub(super) struct AccountShare {
    deployment: String,
    pub(super) limiter: Limiter,
    pub(super) reserve: Reserve,
    /// It gives the rate of a provider that has no price and states its costs.
    pub(super) typical: Typical,
}

impl Lasting {
    pub(super) fn new(health: Health, sharing: Sharing, retry: RetryPolicy) -> Self {
        Self {
            health,
            tenants: Arc::new(Tenants::new(sharing.clone(), MAX_UNLISTED)),
            sharing,
            retry,
            circuits: boxcar::Vec::new(),
            shares: boxcar::Vec::new(),
        }
    }

    pub(super) fn circuit(&self, name: &str) -> Option<&DeploymentCircuit> {
        let mut circuits = self.circuits.iter().map(|(_, circuit)| circuit);
        circuits.find(|circuit| circuit.name == name)
    }

    pub(super) fn share(&self, account: &str, deployment: &str) -> Option<&AccountShare> {
        let mut shares = self.shares.iter().map(|(_, share)| share);
        shares.find(|share| share.limiter.name() == account && share.deployment == deployment)
    }

    /// The circuit called `name`, with these settings from now on.
    pub(super) fn keep_circuit(
        &self,
        name: &str,
        settings: BreakerBuilder,
    ) -> Result<&DeploymentCircuit, SettingError> {
        if let Some(kept) = self.circuit(name) {
            // The reload may have brought another key or model.
            kept.breaker.reset_if_unusable();
            return settings.apply_to(&kept.breaker).map(|()| kept);
        }
        let (to_reply, to_first_content) = (Latency::new(), Latency::new());
        let breaker = settings
            .open_on_silence(to_reply.clone())
            .open_on_silence(to_first_content.clone())
            .build()?;
        self.sharing.breaker(&breaker);
        Ok(&self.circuits[self.circuits.push(DeploymentCircuit {
            name: name.to_owned(),
            breaker,
            rivals: Rivals::new(to_reply.clone()),
            to_reply,
            to_first_content,
            witnesses: Arc::default(),
            maintenance: Arc::default(),
        })])
    }

    /// The limiter of the account called `name`, with these settings from now on.
    pub(super) fn keep_account(
        &self,
        name: &str,
        settings: LimiterBuilder,
    ) -> Result<&Limiter, SettingError> {
        if let Some(AccountShare { limiter, .. }) = self.share(name, name) {
            return settings.apply_to(limiter).map(|()| limiter);
        }
        let limiter = self.sharing.limiter(name, settings).build()?;
        Ok(&self.add_share(name, limiter).limiter)
    }

    /// Providers limit each model apart, so each deployment learns in a branch of its own. One that
    /// has its account's name uses the account's limiter itself.
    pub(super) fn keep_share(&self, account: &Limiter, deployment: &str) -> &AccountShare {
        let add = || self.add_share(deployment, self.sharing.branch(deployment, account));
        self.share(account.name(), deployment).unwrap_or_else(add)
    }

    fn add_share(&self, deployment: &str, limiter: Limiter) -> &AccountShare {
        &self.shares[self.shares.push(AccountShare {
            deployment: deployment.to_owned(),
            typical: Typical::default(),
            reserve: Reserve::new(limiter.clone()),
            limiter,
        })]
    }
}
