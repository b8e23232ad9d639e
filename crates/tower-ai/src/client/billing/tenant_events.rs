//! Whose word it takes to blame a provider.
//!
//! One request's trouble may be its own: a prompt that the credit cannot cover, a job that takes long.
//! While a provider is answering, it is blamed only when an independent request agrees, and where
//! there are tenants that must be another tenant's. If no other has been answered lately, there is
//! nobody to harm and nobody to ask, so any other request will do.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::lock;

/// Also how long a lone busy tenant's outage can go unnoticed, after another tenant's last answer.
const LATELY: Duration = Duration::from_secs(60);

/// A hash of a tenant's name.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct TenantId(u64);

impl TenantId {
    pub(crate) fn of(name: Option<&str>) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(name))
    }
}

/// What one deployment has done for whom.
#[derive(Default)]
pub(crate) struct TenantEvents(Mutex<Events>);

#[derive(Default)]
struct Events {
    answered: LastTwo,
    throttled: LastTwo,
    calls: u64,
}

/// The two tenants to whom something last happened, the latest first.
#[derive(Default)]
struct LastTwo([Option<(TenantId, Instant)>; 2]);

impl LastTwo {
    fn note(&mut self, tenant: TenantId) {
        let latest = self.0[0].replace((tenant, Instant::now()));
        self.0[1] = latest.filter(|it| it.0 != tenant).or(self.0[1]);
    }

    fn lately(&self, is_wanted: impl Fn(TenantId) -> bool) -> bool {
        (self.0.iter().flatten()).any(|&(tenant, at)| is_wanted(tenant) && at.elapsed() < LATELY)
    }
}

impl TenantEvents {
    /// The [caller](tower_ai_core::Context::with_caller) of a call for `tenant`.
    pub(crate) fn caller(&self, tenant: TenantId) -> Option<u64> {
        let mut events = lock(&self.0);
        events.calls += 1;
        match events.answered.lately(|it| it != tenant) {
            true => Some(tenant.0),
            false => events.answered.lately(|_| true).then_some(events.calls),
        }
    }

    pub(crate) fn note_answer(&self, tenant: TenantId) {
        lock(&self.0).answered.note(tenant);
    }

    pub(crate) fn has_answered_since(&self, time: Instant) -> bool {
        lock(&self.0).answered.0[0].is_some_and(|(_, at)| at > time)
    }

    /// Notes a throttle, and says whether it is this tenant's alone while others are answered.
    pub(crate) fn note_throttle(&self, tenant: TenantId) -> bool {
        let mut events = lock(&self.0);
        events.throttled.note(tenant);
        events.answered.lately(|it| it != tenant) && !events.throttled.lately(|it| it != tenant)
    }
}
