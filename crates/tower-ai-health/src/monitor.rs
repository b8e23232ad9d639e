use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;
use tower_ai_breaker::Breaker;
use tower_ai_ratelimit::Limiter;

use crate::call::Call;
use crate::hub::Hub;
use crate::subject::Subject;

/// Where one provider's calls, or the overall ones, are counted. Clones share their figures.
///
/// Get one from [`Health`](crate::Health), and feed it with a [`HealthLayer`](crate::HealthLayer).
#[derive(Clone)]
pub struct Monitor(Arc<Link>);

/// One count for a call to bump, and no cycle: the hub holds subjects, which do not hold the hub.
struct Link {
    hub: Arc<Hub>,
    subject: Arc<Subject>,
}

impl Monitor {
    pub(crate) fn new(hub: &Arc<Hub>, subject: Arc<Subject>) -> Self {
        let hub = Arc::clone(hub);
        Self(Arc::new(Link { hub, subject }))
    }

    /// The provider's name, or `overall`.
    pub fn name(&self) -> &str {
        self.0.subject.name()
    }

    /// Shows this circuit, alerts when it stays open, and counts its open time as down.
    ///
    /// A monitor watches up to 16. A new one replaces one of the same name, or else the oldest.
    pub fn watch_breaker(&self, breaker: &Breaker) {
        let Link { hub, subject } = &*self.0;
        let id = subject.watch_breaker(breaker, &hub.outbox);
        // Weak, since the subject holds the breaker.
        let weak = (Arc::downgrade(hub), Arc::downgrade(subject));
        let name = breaker.name().to_owned();
        breaker.on_transition(move |change| {
            if let (Some(hub), Some(subject)) = (weak.0.upgrade(), weak.1.upgrade()) {
                subject.set_circuit(change.at, (id, &name), change.to, &hub.outbox);
                hub.sum_circuits(change.at);
            }
        });
        let now = Instant::now();
        subject.refresh(now, &hub.outbox);
        hub.sum_circuits(now);
    }

    /// Shows what this limiter has left, in place of any watched before.
    pub fn watch_limiter(&self, limiter: &Limiter) {
        self.0.subject.watch_limiter(limiter);
    }

    /// Counts a request that this provider refused as invalid, and that another then answered.
    pub fn count_overruled(&self) {
        self.0.subject.count_overruled();
    }

    pub(crate) fn is_overall(&self) -> bool {
        Arc::ptr_eq(&self.0.subject, &self.0.hub.overall)
    }

    pub(crate) fn mark_fed(&self) {
        self.0.subject.has_layer.store(true, Relaxed);
    }

    pub(crate) fn record(&self, now: Instant, call: &Call) {
        let Link { hub, subject } = &*self.0;
        // First, because a breaker tells of the end of its open time only when asked.
        hub.sweep_if_due(now);
        subject.record(now, call, &hub.outbox);
        if !hub.overall.has_layer.load(Relaxed) {
            hub.overall.record_quietly(now, call);
        }
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.name()).finish()
    }
}
