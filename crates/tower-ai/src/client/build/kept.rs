//! What outlives a reload: circuits, spent quota, budgets and health, each by its name.
//!
//! A provider that one reload drops and the next brings back must not come back with a fresh quota. So
//! a dropped name is kept until its quotas have lapsed, unless Redis remembers it instead.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_breaker::BreakerBuilder;
use tower_ai_core::SettingError;
use tower_ai_core::kit::lock;
use tower_ai_core::latency::Latency;
use tower_ai_fallback::Rivals;
use tower_ai_health::Health;
use tower_ai_ratelimit::{Limiter, LimiterBuilder, Quota};
use tower_ai_retry::RetryPolicy;

use crate::client::billing::reserve::Reserve;
use crate::client::billing::tenants::{MAX_UNLISTED, Tenants};
use crate::client::billing::typical::Typical;
use crate::client::call::deployment::{AccountShare, DeploymentCircuit};
use crate::client::sharing::Sharing;

/// The least that a dropped name is kept, for its circuit and its pauses.
const KEPT_AT_LEAST: Duration = Duration::from_secs(3600);

pub(crate) struct KeptState {
    pub(crate) health: Health,
    pub(crate) sharing: Sharing,
    /// It holds the retry budget, if one is set.
    pub(crate) retry: RetryPolicy,
    pub(crate) tenants: Arc<Tenants>,
    circuits: Named<DeploymentCircuit>,
    shares: Named<AccountShare>,
}

/// Each thing, with the time since which no settings have asked for it.
struct Named<T>(Mutex<Vec<(T, Option<Instant>)>>);

impl<T: Clone> Named<T> {
    fn keep(&self, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
        let mut all = lock(&self.0);
        let (kept, dropped) = all.iter_mut().find(|(it, _)| is_wanted(it))?;
        *dropped = None;
        Some(kept.clone())
    }

    fn add(&self, new: T) -> T {
        lock(&self.0).push((new.clone(), None));
        new
    }

    fn mark_all_dropped(&self) {
        for (_, dropped) in lock(&self.0).iter_mut() {
            dropped.get_or_insert_with(Instant::now);
        }
    }

    fn forget_dropped(&self, kept_for: impl Fn(&T) -> Duration) {
        lock(&self.0).retain(|(it, dropped)| dropped.is_none_or(|at| at.elapsed() < kept_for(it)));
    }
}

impl KeptState {
    pub(crate) fn new(health: Health, sharing: Sharing, retry: RetryPolicy) -> Self {
        Self {
            health,
            tenants: Arc::new(Tenants::new(sharing.clone(), MAX_UNLISTED)),
            sharing,
            retry,
            circuits: Named(Mutex::default()),
            shares: Named(Mutex::default()),
        }
    }

    /// Runs `assemble`, and counts each name that it does not keep as dropped.
    pub(crate) fn reload<T, E>(&self, assemble: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        self.circuits.mark_all_dropped();
        self.shares.mark_all_dropped();
        let assembled = assemble()?;
        let kept_for = |time: Duration| match self.sharing.has_fleet() {
            true => Duration::ZERO,
            false => time.max(KEPT_AT_LEAST),
        };
        self.circuits.forget_dropped(|_| kept_for(Duration::ZERO));
        (self.shares).forget_dropped(|share| kept_for(longest_window(&share.limiter)));
        Ok(assembled)
    }

    /// The circuit called `name`, with these settings from now on.
    pub(crate) fn keep_circuit(
        &self,
        name: &str,
        settings: BreakerBuilder,
    ) -> Result<DeploymentCircuit, SettingError> {
        if let Some(kept) = self.circuits.keep(|it| it.name == name) {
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
        Ok(self.circuits.add(DeploymentCircuit {
            name: name.to_owned(),
            breaker,
            rivals: Rivals::new(to_reply.clone()),
            to_reply,
            to_first_content,
            tenant_events: Arc::default(),
            maintenance: Arc::default(),
        }))
    }

    /// The limiter of the account called `name`, with these settings from now on.
    pub(crate) fn keep_account(
        &self,
        name: &str,
        settings: LimiterBuilder,
    ) -> Result<Limiter, SettingError> {
        if let Some(AccountShare { limiter, .. }) = self.share(name, name) {
            return settings.apply_to(&limiter).map(|()| limiter);
        }
        let limiter = self.sharing.limiter(name, settings).build()?;
        Ok(self.add_share(name, limiter).limiter)
    }

    /// Providers limit each model apart, so each deployment learns in a branch of its own. One that
    /// has its account's name uses the account's limiter itself.
    pub(crate) fn keep_share(&self, account: &Limiter, deployment: &str) -> AccountShare {
        let add = || self.add_share(deployment, self.sharing.branch(deployment, account));
        self.share(account.name(), deployment).unwrap_or_else(add)
    }

    fn share(&self, account: &str, deployment: &str) -> Option<AccountShare> {
        (self.shares).keep(|it| it.limiter.name() == account && it.deployment == deployment)
    }

    fn add_share(&self, deployment: &str, limiter: Limiter) -> AccountShare {
        self.shares.add(AccountShare {
            deployment: deployment.to_owned(),
            typical: Typical::default(),
            reserve: Reserve::new(limiter.clone()),
            limiter,
        })
    }
}

fn longest_window(limiter: &Limiter) -> Duration {
    let limits = limiter.limits();
    let quotas = [
        limits.request_quotas(),
        limits.token_quotas(),
        limits.input_token_quotas(),
        limits.output_token_quotas(),
    ];
    let windows = quotas.into_iter().flatten().map(Quota::window);
    windows.max().unwrap_or_default()
}
