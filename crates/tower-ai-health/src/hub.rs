//! What a [`Health`](crate::Health) and its monitors share.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tokio::time::Instant;
use tower_ai_core::kit::lock;

use crate::alert::Outbox;
use crate::builder::Settings;
use crate::ledger::Epoch;
use crate::subject::Subject;
use crate::timeline::Timeline;
use crate::{Status, Summary, meters};

const MAX_PROVIDERS: usize = 256;
const OVERFLOW_NAME: &str = "(other)";

pub(crate) struct Hub {
    settings: Settings,
    pub(crate) epoch: Epoch,
    pub(crate) outbox: Outbox,
    pub(crate) overall: Arc<Subject>,
    providers: Mutex<Vec<Arc<Subject>>>,
    /// The second from which a call should sweep.
    next_sweep: AtomicU64,
}

impl Hub {
    pub(crate) fn new(settings: Settings) -> Self {
        let epoch = Epoch::now();
        Self {
            overall: Arc::new(Subject::new(None, epoch, &settings)),
            settings,
            epoch,
            outbox: Outbox::default(),
            providers: Mutex::default(),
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

    /// Lets one call a second sweep, since a provider with an open circuit gets no calls of its own.
    pub(crate) fn sweep_if_due(&self, now: Instant) {
        let second = self.epoch.second(now);
        let is_due = second >= self.next_sweep.load(Relaxed);
        if is_due && second >= self.next_sweep.fetch_max(second + 1, Relaxed) {
            self.sweep(now);
        }
    }

    /// Brings all that changes with time alone up to date.
    pub(crate) fn sweep(&self, now: Instant) {
        meters::describe();
        let providers = lock(&self.providers).clone();
        for subject in providers {
            subject.refresh(now, &self.outbox);
        }
        self.sum_circuits(now);
        self.overall.refresh(now, &self.outbox);
    }

    /// With no layer of its own the overall subject sees no rejections, so it follows the circuits.
    pub(crate) fn sum_circuits(&self, at: Instant) {
        let providers = lock(&self.providers).clone();
        let is_sum = !self.overall.has_layer.load(Relaxed) && !providers.is_empty();
        let all_open = is_sum && providers.iter().all(|subject| subject.is_open());
        self.overall.set_all_open(at, all_open, &self.outbox);
    }

    /// The status, and what `read` takes from each timeline: the providers', then the overall one.
    pub(crate) fn snapshot<T>(&self, read: impl Fn(&Timeline) -> T) -> (Status, Vec<T>) {
        let now = Instant::now();
        self.sweep(now);
        let subjects = lock(&self.providers).clone();
        let describe = |subject: &Arc<Subject>| subject.summary(self.epoch, &read);
        let (providers, mut readings): (Vec<_>, Vec<_>) = subjects.iter().map(describe).unzip();
        let (mut overall, reading) = describe(&self.overall);
        readings.push(reading);

        // Callers do not see what failed attempts consumed, and a cached answer consumed nothing.
        let tokens = |count: fn(&Summary) -> Option<u64>| {
            let sum = providers
                .iter()
                .filter_map(count)
                .reduce(u64::saturating_add);
            sum.or(count(&overall))
        };
        (overall.input_tokens, overall.output_tokens) = (
            tokens(|summary| summary.input_tokens),
            tokens(|summary| summary.output_tokens),
        );
        let costs = providers.iter().filter_map(|summary| summary.cost);
        overall.cost = costs.reduce(|a, b| a + b).or(overall.cost);

        let status = Status {
            at: self.epoch.date(now),
            overall,
            providers,
        };
        (status, readings)
    }
}
