//! Whom requests are for, and what each may use.
//!
//! A tenant's limits are checked above the whole stack. One tenant that has run out is then no
//! outage: it gets no degraded answer, and health does not hear of it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use ai_http_service::{Endpoint, RequestOptions};
use tower_ai_budget::Budget;
use tower_ai_core::kit::lock;
use tower_ai_core::{Context, Error, Outcome, Priority, SettingError, Verdict};
use tower_ai_ratelimit::{Limiter, LimiterBuilder, Limits, Permit, Quota};

use super::call::RequestState;
use super::operation::Operation;
use super::record::Record;
use super::reserve::Reserve;
use super::sharing::Sharing;

/// The limits on requests that name this [tenant](crate::ChatRequest::tenant), over all providers.
///
/// ```
/// use std::time::Duration;
/// use tower_ai::{Priority, Tenant};
///
/// let search = Tenant::new("search")
///     .requests_per_minute(100)
///     .budget(200.0, Duration::from_secs(30 * 24 * 3600))
///     .priority(Priority::Background);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Tenant {
    name: String,
    requests_per_minute: Option<u64>,
    tokens_per_minute: Option<u64>,
    pub(super) budget: Option<(f64, Duration)>,
    priority: Option<Priority>,
}

impl Tenant {
    /// A tenant with no limits yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            requests_per_minute: None,
            tokens_per_minute: None,
            budget: None,
            priority: None,
        }
    }

    /// Sets how many requests it may make in any minute. The rest wait, up to their deadline.
    pub fn requests_per_minute(mut self, requests: u64) -> Self {
        self.requests_per_minute = Some(requests);
        self
    }

    /// Sets how many tokens it may use in any minute, input and output together.
    pub fn tokens_per_minute(mut self, tokens: u64) -> Self {
        self.tokens_per_minute = Some(tokens);
        self
    }

    /// Sets how many dollars it may spend in any stretch of time as long as `per`.
    ///
    /// Every provider needs a price. A request with no output cap is given the provider's
    /// `max_output_tokens`, so that it has a worst case. See [`Budget`].
    pub fn budget(mut self, dollars: f64, per: Duration) -> Self {
        self.budget = Some((dollars, per));
        self
    }

    /// Sets its requests' priority. A request may ask to be in the background, but for no more.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = Some(priority);
        self
    }

    pub(super) fn check_all(tenants: &[Self]) -> Result<(), SettingError> {
        let mut names = std::collections::HashSet::new();
        for tenant in tenants {
            SettingError::check(!tenant.name.is_empty(), "tenant.name", "must not be empty")?;
            let is_new = names.insert(&tenant.name);
            let checked = SettingError::check(is_new, "name", "is given to two tenants");
            (checked.and_then(|()| tenant.check()))
                .map_err(|error| error.within(&tenant.name).within("tenant"))?;
        }
        Ok(())
    }

    fn check(&self) -> Result<(), SettingError> {
        for (setting, limit) in [
            ("requests_per_minute", self.requests_per_minute),
            ("tokens_per_minute", self.tokens_per_minute),
        ] {
            SettingError::check(limit != Some(0), setting, "must be at least 1")?;
        }
        self.limiter().map(LimiterBuilder::build).transpose()?;
        let budget = self
            .budget
            .map(|(dollars, per)| Budget::new("", dollars, per));
        budget
            .transpose()
            .map(drop)
            .map_err(|error| error.within("budget"))
    }

    fn limiter_name(&self) -> String {
        format!("tenant/{}", self.name)
    }

    fn limiter(&self) -> Option<LimiterBuilder> {
        self.requests_per_minute.or(self.tokens_per_minute)?;
        let requests = self.requests_per_minute.map(Quota::per_minute);
        let limits = requests.into_iter().fold(Limits::new(), Limits::requests);
        let tokens = self.tokens_per_minute.map(Quota::per_minute);
        let limits = tokens.into_iter().fold(limits, Limits::tokens);
        // The deadline alone bounds a wait, and a provider's throttle is not this tenant's doing.
        Some(
            Limiter::builder(self.limiter_name(), limits)
                .max_wait(Duration::MAX)
                .ignore_hints(),
        )
    }
}

/// A tenant's limits, at work.
#[derive(Clone, Default)]
pub(super) struct TenantLimits {
    quota: Option<(Limiter, Reserve)>,
    pub(super) budget: Option<Budget>,
    priority: Option<Priority>,
}

/// All that any tenant has used, by name. A limit that one reload drops and the next brings back
/// does not come back fresh.
#[derive(Default)]
pub(super) struct Usages(Mutex<HashMap<String, TenantLimits>>);

impl Usages {
    pub(super) fn budgets(&self) -> Vec<Budget> {
        let all = lock(&self.0);
        all.values().filter_map(|it| it.budget.clone()).collect()
    }

    /// The terms for `tenant`, with its settings from now on.
    pub(super) fn keep(
        &self,
        tenant: &Tenant,
        sharing: &Sharing,
    ) -> Result<(String, TenantLimits), SettingError> {
        let mut all = lock(&self.0);
        let kept = all.entry(tenant.name.clone()).or_default();
        match (tenant.limiter(), &kept.quota) {
            (Some(settings), Some((limiter, _))) => settings.apply_to(limiter)?,
            (Some(settings), None) => {
                let limiter = sharing.limiter(&tenant.limiter_name(), settings).build()?;
                kept.quota = Some((limiter.clone(), Reserve::new(limiter)));
            }
            (None, _) => {}
        }
        match (tenant.budget, &kept.budget) {
            (Some((dollars, per)), Some(budget)) => budget.set_limit(dollars, per)?,
            (Some((dollars, per)), None) => {
                sharing.budget(
                    kept.budget
                        .insert(Budget::new(&*tenant.name, dollars, per)?),
                );
            }
            (None, _) => {}
        }
        let terms = TenantLimits {
            quota: tenant.limiter().and(kept.quota.clone()),
            budget: tenant.budget.and(kept.budget.clone()),
            priority: tenant.priority,
        };
        Ok((tenant.name.clone(), terms))
    }
}

impl TenantLimits {
    pub(super) fn apply(&self, options: &mut RequestOptions) {
        options.needs_output_cap |= self.budget.is_some();
        if options.priority != Priority::Background {
            options.priority = self.priority.unwrap_or(options.priority);
        }
    }

    /// Waits for the tenant's quota, and then for its budget to cover a call to any of `endpoints`.
    pub(super) fn admit<R: Operation>(
        &self,
        context: Context,
        state: &RequestState<R>,
        endpoints: &[&Endpoint],
    ) -> impl Future<Output = Result<Option<TenantPermit>, Error>> + use<R> {
        let (request, purse) = (&state.request, state.purse.clone());
        let quota = self.quota.clone().map(|(limiter, reserve)| {
            let most_output = endpoints.iter().map(|it| request.most_output(it)).max();
            let cost = reserve.tokens(state.prompt_tokens, most_output.unwrap_or(0));
            // Background calls are paced to leave room for others, and such a tenant has no others.
            let cost = match self.priority {
                Some(Priority::Background) => cost,
                _ => cost.priority(request.standing().0),
            };
            (limiter, reserve, cost)
        });
        let prepayment = self.budget.as_ref().zip(purse).map(|(budget, purse)| {
            let worst = endpoints
                .iter()
                .filter_map(|it| request.worst_case(it).cost);
            let status = budget.status();
            (
                purse,
                worst.fold(0.0, f64::max),
                status.spent >= status.limit,
            )
        });
        async move {
            if let Some((purse, _, true)) = &prepayment {
                // It seems spent, and that refusal is not worth waiting in line for.
                context.enter(|| purse.prepay(0.0)).await?;
            }
            let mut admission = None;
            if let Some((limiter, reserve, cost)) = quota {
                let permit = Some(context.enter(|| limiter.acquire(cost)).await?);
                admission = Some(TenantPermit { permit, reserve });
            }
            if let Some((purse, worst, _)) = prepayment {
                context.enter(|| purse.prepay(worst)).await?;
            }
            Ok(admission)
        }
    }
}

/// A request's share of its tenant's quota. It comes back whole if no provider was called.
pub(super) struct TenantPermit {
    permit: Option<Permit>,
    reserve: Reserve,
}

impl TenantPermit {
    pub(super) fn settle(mut self, record: &Record) {
        if let Some(permit) = self.permit.take_if(|_| !record.attempts.is_empty()) {
            let used = Outcome::new(Verdict::Success).with_usage(record.usage);
            if record.usage.output_tokens > 0 {
                self.reserve.learn(&used);
            }
            permit.record(used);
        }
    }
}

impl Drop for TenantPermit {
    fn drop(&mut self) {
        if let Some(permit) = self.permit.take() {
            permit.record(Outcome::new(Verdict::Rejected));
        }
    }
}
