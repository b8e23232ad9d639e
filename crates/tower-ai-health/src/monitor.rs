use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;
use tower_ai_breaker::Breaker;
use tower_ai_core::{Completion, Usage};
use tower_ai_ratelimit::Limiter;

use crate::call::{EndedCall, with_real_cost};
use crate::hub::Hub;
use crate::subject::Subject;

/// Where one provider's calls, or the overall ones, are counted. Clones share their figures.
///
/// Get one from [`Health`](crate::Health), and feed it with a [`HealthLayer`](crate::HealthLayer).
#[derive(Clone)]
pub struct Monitor(Arc<MonitorInner>);

/// Each call clones its monitor, and one `Arc` around both costs it one atomic add. The subject
/// cannot hold the hub itself, since the hub holds the subject and neither would be freed.
struct MonitorInner {
    hub: Arc<Hub>,
    subject: Arc<Subject>,
}

impl Monitor {
    pub(crate) fn new(hub: &Arc<Hub>, subject: Arc<Subject>) -> Self {
        let hub = Arc::clone(hub);
        Self(Arc::new(MonitorInner { hub, subject }))
    }

    /// The provider's name, or `overall`.
    pub fn name(&self) -> &str {
        self.0.subject.name()
    }

    /// Shows this circuit, alerts when it stays open, and counts its open time as down.
    ///
    /// A monitor watches up to 16. A new one replaces one of the same name, or else the oldest.
    pub fn watch_breaker(&self, breaker: &Breaker) {
        self.0.subject.watch_breaker(breaker);
    }

    /// Shows what this limiter has left, in place of any watched before.
    pub fn watch_limiter(&self, limiter: &Limiter) {
        self.0.subject.watch_limiter(limiter);
    }

    /// Counts a request that this provider refused as invalid, and that another then answered.
    pub fn count_overruled(&self) {
        self.0.subject.count_overruled();
    }

    /// Adds tokens and a cost that its layer did not see, such as an estimate for a call that was dropped.
    pub fn add_usage(&self, usage: Usage) {
        self.0.subject.add_usage(with_real_cost(usage));
    }

    /// Says that the provider is out of service on purpose, or is back. It stops no call.
    ///
    /// Meanwhile it has no alerts or incidents, is left out of the headline, and does not count as down.
    pub fn set_maintenance(&self, in_maintenance: bool) {
        let MonitorInner { hub, subject } = &*self.0;
        let now = Instant::now();
        hub.sweep_if_due(now, hub.epoch.second(now));
        subject.set_maintenance(now, in_maintenance, &hub.outbox);
    }

    pub(crate) fn is_overall(&self) -> bool {
        Arc::ptr_eq(&self.0.subject, &self.0.hub.overall)
    }

    pub(crate) fn mark_has_layer(&self) {
        self.0.subject.has_layer.store(true, Relaxed);
    }

    /// Counts a call as waiting, and gives its number.
    pub(crate) fn begin(&self, now: Instant) -> u64 {
        let MonitorInner { hub, subject } = &*self.0;
        let second = hub.epoch.second(now);
        // Sweep when calls begin as well as when they end, since none ends while a service hangs.
        hub.sweep_if_due(now, second);
        subject.waiting.join(second)
    }

    pub(crate) fn begin_stream(&self, number: u64, now: Instant, stream: &Completion) {
        let MonitorInner { hub, subject } = &*self.0;
        subject
            .waiting
            .begin_stream(number, hub.epoch.second(now), stream);
    }

    pub(crate) fn record(&self, number: u64, now: Instant, call: &EndedCall) {
        let MonitorInner { hub, subject } = &*self.0;
        let second = hub.epoch.second(now);
        // First, because a breaker tells of the end of its open time only when asked.
        hub.sweep_if_due(now, second);
        subject.waiting.leave(number);
        subject.record(now, second, call, &hub.outbox);
        if !hub.overall.has_layer.load(Relaxed) {
            hub.overall.record_quietly(now, second, call);
        }
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.name()).finish()
    }
}
