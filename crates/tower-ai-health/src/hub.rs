//! What a [`Health`](crate::Health) and its monitors share.

use std::cmp::Reverse;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tokio::time::Instant;
use tower_ai_core::Usage;
use tower_ai_core::kit::lock;

use crate::alert::AlertOutbox;
use crate::epoch::Epoch;
use crate::settings::HealthSettings;
use crate::spend::{Consumed, OVERFLOW_NAME, SpendBook};
use crate::subject::Subject;
use crate::timeline::Timeline;
use crate::waiting::Census;
use crate::{Condition, Headline, Incident, Status, meters};

const MAX_PROVIDERS: usize = 256;
const MAX_CLOSED_INCIDENTS: usize = 50;

pub(crate) struct Hub {
    settings: HealthSettings,
    pub(crate) epoch: Epoch,
    pub(crate) outbox: AlertOutbox,
    pub(crate) overall: Arc<Subject>,
    providers: Mutex<Vec<Arc<Subject>>>,
    /// What removed providers had consumed, so that the overall totals never go down.
    removed: Mutex<Consumed>,
    models: Mutex<SpendBook>,
    tenants: Mutex<SpendBook>,
    /// The second from which a call should sweep.
    next_sweep: AtomicU64,
}

impl Hub {
    pub(crate) fn new(settings: HealthSettings) -> Self {
        let epoch = Epoch::now();
        Self {
            overall: Arc::new(Subject::new(None, epoch, &settings)),
            settings,
            epoch,
            outbox: AlertOutbox::default(),
            providers: Mutex::default(),
            removed: Mutex::default(),
            models: Mutex::new(SpendBook::new("model")),
            tenants: Mutex::new(SpendBook::new("tenant")),
            next_sweep: AtomicU64::new(0),
        }
    }

    pub(crate) fn provider(&self, name: &str) -> Arc<Subject> {
        let mut providers = lock(&self.providers);
        let find = |name| providers.iter().find(|subject| subject.name() == name);
        let full = providers.len() >= MAX_PROVIDERS;
        if let Some(known) = find(name).or_else(|| find(OVERFLOW_NAME).filter(|_| full)) {
            return Arc::clone(known);
        }
        let kept_name = if full { OVERFLOW_NAME } else { name };
        let subject = Arc::new(Subject::new(Some(kept_name), self.epoch, &self.settings));
        providers.push(Arc::clone(&subject));
        drop(providers);
        if full {
            tracing::warn!(
                provider = name,
                "over {MAX_PROVIDERS} providers; this and later ones are counted as {OVERFLOW_NAME}"
            );
        }
        subject
    }

    pub(crate) fn remove(&self, name: &str) {
        let mut providers = lock(&self.providers);
        let Some(at) = providers.iter().position(|it| it.name() == name) else {
            return;
        };
        let subject = providers.remove(at);
        // Under the list's lock, so that a snapshot finds the provider in just one of the two places.
        *lock(&self.removed) += subject.consumed();
        drop(providers);
        // A recorder keeps a gauge for good, so these are left saying that it is out of service.
        let now = Instant::now();
        subject.set_maintenance(now, true, &self.outbox);
        let around = subject.look_around(
            now,
            Census::default(),
            self.overall.overall_view(now),
            &self.outbox,
        );
        subject.review(now, &around, &self.outbox);
        subject.stop_watching(now, &self.outbox);
    }

    pub(crate) fn record_spend(&self, model: &str, tenant: Option<&str>, usage: Usage) {
        for (book, name) in [(&self.models, Some(model)), (&self.tenants, tenant)] {
            if let Some(name) = name {
                let export = lock(book).add(name, usage);
                export();
            }
        }
    }

    /// Lets one call a second sweep, since a provider with an open circuit gets no calls of its own.
    pub(crate) fn sweep_if_due(&self, now: Instant, second: u64) {
        let is_due = second >= self.next_sweep.load(Relaxed);
        if is_due && second >= self.next_sweep.fetch_max(second + 1, Relaxed) {
            self.sweep(now);
        }
    }

    /// Brings all that changes with time alone up to date.
    pub(crate) fn sweep(&self, now: Instant) {
        meters::describe();
        let providers = lock(&self.providers).clone();
        let (second, callers) = (self.epoch.second(now), self.overall.overall_view(now));
        let (mut censuses, mut in_service) = (Vec::new(), Vec::new());
        for subject in providers {
            let around =
                subject.look_around(now, subject.waiting.census(second), callers, &self.outbox);
            let findings = subject.review(now, &around, &self.outbox);
            in_service.extend((findings.condition != Condition::Maintenance).then_some(findings));
            censuses.push(around.census);
        }
        self.sum_circuits(now);

        let has_layer = self.overall.has_layer.load(Relaxed);
        let census = match has_layer {
            true => self.overall.waiting.census(second),
            false => censuses.into_iter().collect(),
        };
        let mut around = self.overall.look_around(now, census, callers, &self.outbox);
        around.has_incidents = has_layer;
        if has_layer {
            // The overall layer has already counted the calls that a circuit inside it turned away.
            around.rejected = 0;
        }
        around.has_nobody_to_ask =
            !in_service.is_empty() && in_service.iter().all(|it| it.condition == Condition::Down);
        // Providers may share a limiter, so the longest queue stands for all.
        let queues = in_service.iter().map(|it| it.queued);
        around.queued = queues.fold(around.queued, Ord::max);
        self.overall.review(now, &around, &self.outbox);
    }

    /// With no layer of its own the overall subject sees no rejections, so it follows the circuits.
    pub(crate) fn sum_circuits(&self, at: Instant) {
        let providers = lock(&self.providers).clone();
        let mut in_service = providers.iter().filter_map(|it| it.is_open()).peekable();
        let is_sum = !self.overall.has_layer.load(Relaxed) && in_service.peek().is_some();
        let all_open = is_sum && in_service.all(|is_open| is_open);
        self.overall.set_all_open(at, all_open, &self.outbox);
    }

    /// The status, and what `read` takes from each timeline: the providers', then the overall one.
    pub(crate) fn snapshot<T>(&self, read: impl Fn(&Timeline) -> T) -> (Status, Vec<T>) {
        let now = Instant::now();
        self.sweep(now);
        let (subjects, mut consumed) = {
            let providers = lock(&self.providers);
            (providers.clone(), *lock(&self.removed))
        };
        let mut incidents = Vec::new();
        let mut describe = |it: &Arc<Subject>| it.summary(self.epoch, &mut incidents, &read);
        let (providers, mut readings): (Vec<_>, Vec<_>) =
            subjects.iter().map(&mut describe).unzip();
        let (mut overall, reading) = describe(&self.overall);
        readings.push(reading);

        // Callers do not see what failed attempts consumed, and a cached answer consumed nothing.
        for provider in &providers {
            consumed += Consumed::of(provider);
        }
        if let Some(usage) = consumed.usage {
            overall.input_tokens = Some(usage.input_tokens);
            overall.output_tokens = Some(usage.output_tokens);
            overall.cost = usage.cost.or(overall.cost);
            overall.calls.unpriced = consumed.unpriced;
        }
        (overall.calls.lost, overall.lost_cost) = (consumed.lost, consumed.lost_cost);

        let at = self.epoch.date(now);
        let status = Status {
            at,
            since: self.epoch.date(self.epoch.start_of(0)),
            headline: Headline::new(&overall, &providers, at),
            incidents: gravest_first(incidents),
            models: lock(&self.models).rows(),
            tenants: lock(&self.tenants).rows(),
            overall,
            providers,
        };
        (status, readings)
    }
}

/// Open ones first: ongoing before ended, callers' before providers', and down before degraded.
fn gravest_first(mut incidents: Vec<Incident>) -> Vec<Incident> {
    incidents.sort_by_key(|it| {
        let is_ongoing = it.ended.is_none();
        let gravity = (it.provider.is_none(), it.condition == Condition::Down);
        Reverse((it.open, is_ongoing.then_some(gravity), it.ended))
    });
    let open = incidents.iter().filter(|it| it.open).count();
    incidents.truncate(open + MAX_CLOSED_INCIDENTS);
    incidents
}
