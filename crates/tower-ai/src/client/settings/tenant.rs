//! The settings of one tenant.

use std::time::Duration;

use tower_ai_budget::{Budget, Period};
use tower_ai_core::{Priority, SettingError};
use tower_ai_ratelimit::{Limiter, LimiterBuilder, Limits, Quota};

/// The name under which the whole client's budget is kept.
pub(crate) const WHOLE_CLIENT: &str = "(client)";

/// The name of the copy of the default tenant that requests with no tenant of their own share.
pub(crate) const SHARED: &str = "(shared)";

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
///
/// `Tenant::default()` has no name, and is for [`default_tenant`](crate::ClientBuilder::default_tenant).
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Tenant {
    pub(crate) name: String,
    pub(crate) requests_per_minute: Option<u64>,
    pub(crate) tokens_per_minute: Option<u64>,
    pub(crate) budget: Option<(f64, Period)>,
    pub(crate) priority: Option<Priority>,
}

impl Tenant {
    /// A tenant with no limits yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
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

    /// Sets how many dollars it may spend in any stretch of time as long as `per`, or in each
    /// [`Period::Month`]. Every provider needs a price, and a budget of over an hour needs a
    /// [home](crate::ClientBuilder::spend_file). See [`Budget`].
    pub fn budget(mut self, dollars: f64, per: impl Into<Period>) -> Self {
        self.budget = Some((dollars, per.into()));
        self
    }

    /// Sets its requests' priority, which is otherwise normal. A request may ask to be in the
    /// background, but for no more.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = Some(priority);
        self
    }

    pub(crate) fn check_all(tenants: &[Self]) -> Result<(), SettingError> {
        let mut names = std::collections::HashSet::new();
        for tenant in tenants {
            SettingError::check(!tenant.name.is_empty(), "tenant.name", "must not be empty")?;
            let name = &*tenant.name;
            let problem = match name {
                _ if !names.insert(name) => Some("is given to two tenants"),
                _ if name.trim() != name => Some("must not begin or end with a space"),
                WHOLE_CLIENT | SHARED => Some("is reserved"),
                _ => None,
            };
            let checked =
                problem.map_or_else(|| tenant.check(), |it| Err(SettingError::new("name", it)));
            checked.map_err(|error| error.within(name).within("tenant"))?;
        }
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<(), SettingError> {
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

    pub(crate) fn has_long_budget(&self) -> bool {
        self.budget.is_some_and(|(_, per)| per.is_long())
    }

    pub(crate) fn has_quota(&self) -> bool {
        self.requests_per_minute
            .or(self.tokens_per_minute)
            .is_some()
    }

    pub(crate) fn limiter(&self) -> Option<LimiterBuilder> {
        if !self.has_quota() {
            return None;
        }
        let requests = self.requests_per_minute.map(Quota::per_minute);
        let limits = requests.into_iter().fold(Limits::new(), Limits::requests);
        let tokens = self.tokens_per_minute.map(Quota::per_minute);
        let limits = tokens.into_iter().fold(limits, Limits::tokens);
        // The name is a metric's label, so all copies of the default tenant have the same.
        let name = Some(&*self.name).filter(|it| !it.is_empty());
        // The deadline alone bounds a wait, and a provider's throttle is not this tenant's doing.
        Some(
            Limiter::builder(format!("tenant/{}", name.unwrap_or("(default)")), limits)
                .max_wait(Duration::MAX)
                .ignore_hints(),
        )
    }
}
