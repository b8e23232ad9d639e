//! What one tenant has used, and the limits that it is held to now.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ai_http_service::RequestOptions;
use tokio::time::Instant;
use tower_ai_budget::Budget;
use tower_ai_core::kit::lock;
use tower_ai_core::{Priority, SettingError};
use tower_ai_ratelimit::Limiter;

use super::reserve::Reserve;
use super::typical::Typical;
use crate::client::settings::tenant::Tenant;
use crate::client::sharing::Sharing;

/// A tenant's quotas are for a minute, so after this long they hold nothing.
const QUOTA_LAPSED: Duration = Duration::from_secs(120);

pub(crate) struct TenantUsage {
    name: String,
    /// Its own replies, by which its unfinished calls are estimated.
    pub(crate) typical: Typical,
    counters: Mutex<Counters>,
}

/// A limit that one reload drops and the next brings back does not come back fresh.
struct Counters {
    /// The settings that the others follow.
    settings: Option<Arc<Tenant>>,
    quota: Option<(Limiter, Reserve)>,
    budget: Option<Budget>,
    last_used: Instant,
}

/// A tenant's limits, as one request finds them.
#[derive(Clone)]
pub(crate) struct TenantLimits {
    pub(crate) usage: Arc<TenantUsage>,
    settings: Option<Arc<Tenant>>,
    pub(crate) quota: Option<(Limiter, Reserve)>,
    pub(crate) budget: Option<Budget>,
}

impl TenantUsage {
    pub(crate) fn new(name: &str) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            typical: Typical::default(),
            counters: Mutex::new(Counters {
                settings: None,
                quota: None,
                budget: None,
                last_used: Instant::now(),
            }),
        })
    }

    /// Its limits under `settings`, which hold from now on.
    pub(crate) fn limits(
        self: Arc<Self>,
        settings: Option<Arc<Tenant>>,
        sharing: &Sharing,
    ) -> Result<TenantLimits, SettingError> {
        let (mut quota, mut budget) = (None, None);
        if let Some(settings) = &settings {
            let mut counters = lock(&self.counters);
            if !(counters.settings.as_ref()).is_some_and(|it| Arc::ptr_eq(it, settings)) {
                counters.follow(&self.name, settings, sharing)?;
            }
            counters.last_used = Instant::now();
            quota = counters.quota.clone().filter(|_| settings.has_quota());
            budget = settings.budget.and(counters.budget.clone());
        }
        Ok(TenantLimits {
            usage: self,
            settings,
            quota,
            budget,
        })
    }

    pub(crate) fn budget(&self) -> Option<Budget> {
        lock(&self.counters).budget.clone()
    }

    pub(crate) fn budget_in_force(&self) -> Option<Budget> {
        let counters = lock(&self.counters);
        counters
            .settings
            .as_ref()?
            .budget
            .and(counters.budget.clone())
    }

    /// Whether dropping it would forget nothing that it has used.
    pub(crate) fn is_idle(self: &Arc<Self>) -> bool {
        let counters = lock(&self.counters);
        Arc::strong_count(self) == 1
            && (counters.quota.is_none() || counters.last_used.elapsed() >= QUOTA_LAPSED)
            && counters.budget.as_ref().is_none_or(Budget::is_idle)
    }
}

impl Counters {
    fn follow(
        &mut self,
        name: &str,
        settings: &Arc<Tenant>,
        sharing: &Sharing,
    ) -> Result<(), SettingError> {
        match (settings.limiter(), &self.quota) {
            (Some(settings), Some((limiter, _))) => settings.apply_to(limiter)?,
            (Some(settings), None) => {
                let limiter = sharing.tenant_limiter(name, settings).build()?;
                self.quota = Some((limiter.clone(), Reserve::new(limiter)));
            }
            (None, _) => {}
        }
        self.quota
            .iter()
            .for_each(|(limiter, _)| limiter.shrink_to_fit());
        match (settings.budget, &self.budget) {
            (Some((dollars, per)), Some(budget)) => budget.set_limit(dollars, per)?,
            (Some((dollars, per)), None) => {
                self.budget = Some(Budget::new(name, dollars, per)?);
            }
            (None, _) => {}
        }
        // Each time, since a file may have been opened since the last.
        self.budget.iter().for_each(|it| sharing.budget(it));
        self.settings = Some(Arc::clone(settings));
        Ok(())
    }
}

impl TenantLimits {
    pub(crate) fn priority(&self) -> Option<Priority> {
        Some(self.settings.as_ref()?.priority.unwrap_or_default())
    }

    pub(crate) fn apply(&self, options: &mut RequestOptions) {
        if options.priority != Priority::Background {
            options.priority = self.priority().unwrap_or(options.priority);
        }
    }

    /// The most output that its quota of tokens can take beside a prompt, if it has one.
    pub(crate) fn room_beside(&self, prompt: u64) -> Option<u64> {
        Some(
            self.settings
                .as_ref()?
                .tokens_per_minute?
                .saturating_sub(prompt),
        )
    }

    /// What its recent replies suggest that the next will take from that quota.
    pub(crate) fn likely_output(&self, prompt: u64) -> u64 {
        let quota = self.quota.as_ref().zip(self.room_beside(prompt));
        quota.map_or(u64::MAX, |((_, reserve), room)| reserve.likely_output(room))
    }
}
