//! What a [`Health`](crate::Health) and its monitors share.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::lock;

use crate::alert::AlertOutbox;
use crate::budgets::ReadBudgets;
use crate::call::{CountedAs, EndedCall, Got, excerpt};
use crate::epoch::Epoch;
use crate::ledger::Surroundings;
use crate::requests::log::RequestLog;
use crate::requests::unanswered::Unanswered;
use crate::settings::HealthSettings;
use crate::spend::{Consumed, OVERFLOW_NAME, RowEnding, SpendBook};
use crate::subject::Subject;
use crate::waiting::Census;
use crate::{Condition, Reason, Request, Trouble, meters};

const MAX_PROVIDERS: usize = 256;

pub(crate) struct Hub {
    settings: Mutex<HealthSettings>,
    pub(crate) epoch: Epoch,
    pub(crate) outbox: AlertOutbox,
    pub(crate) overall: Arc<Subject>,
    pub(crate) providers: Mutex<Vec<Arc<Subject>>>,
    /// What removed providers had consumed, so that the overall totals never go down.
    pub(crate) removed: Mutex<Consumed>,
    pub(crate) models: Mutex<SpendBook>,
    pub(crate) tenants: Mutex<SpendBook>,
    /// Each watched model, with its providers.
    pub(crate) chains: Mutex<Vec<(String, Vec<String>)>>,
    pub(crate) budgets: Mutex<Option<ReadBudgets>>,
    pub(crate) unanswered: Arc<Unanswered>,
    /// Those with a concern. The others are kept apart, only to be found, so that they push none out.
    pub(crate) troubled_requests: Mutex<RequestLog>,
    pub(crate) other_requests: Mutex<RequestLog>,
    /// The second from which a call should sweep.
    next_sweep: AtomicU64,
}

impl Hub {
    pub(crate) fn new(settings: HealthSettings) -> Self {
        let epoch = Epoch::now();
        Self {
            overall: Arc::new(Subject::new(None, epoch, &settings)),
            settings: Mutex::new(settings),
            epoch,
            outbox: AlertOutbox::default(),
            providers: Mutex::default(),
            removed: Mutex::default(),
            models: Mutex::new(SpendBook::new("model", epoch)),
            tenants: Mutex::new(SpendBook::new("tenant", epoch)),
            chains: Mutex::default(),
            budgets: Mutex::default(),
            unanswered: Arc::default(),
            troubled_requests: Mutex::default(),
            other_requests: Mutex::default(),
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
        let subject = Arc::new(Subject::new(
            Some(kept_name),
            self.epoch,
            &lock(&self.settings),
        ));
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
        subject.review(now, &Surroundings::default(), &self.outbox);
        subject.stop_watching();
    }

    pub(crate) fn set_max_p95(&self, wait: Option<Duration>) {
        let providers = lock(&self.providers);
        lock(&self.settings).max_p95 = wait;
        (providers.iter().chain([&self.overall])).for_each(|it| it.set_max_p95(wait));
    }

    pub(crate) fn add_to_rows(&self, request: &Request) {
        let (model, tenant) = (request.model.as_deref(), request.tenant.as_deref());
        let got = request.got();
        let is_at_own_limit = !request.steps.is_empty() && request.first_choice().is_none();
        let is_models_doing = got != Got::Invalid && !is_at_own_limit;
        for (book, name, counterpart, is_evidence) in [
            (&self.models, model, tenant, is_models_doing),
            (&self.tenants, tenant, model, true),
        ] {
            if let Some(name) = name {
                let ending = RowEnding {
                    got,
                    is_evidence,
                    counterpart,
                };
                let export = lock(book).add(name, request.usage, ending);
                export();
            }
        }
    }

    pub(crate) fn record_request(&self, mut request: Request) {
        let now = Instant::now();
        request.at = self.epoch.date(now);
        self.add_to_rows(&request);
        // No layer saw it. One tenant at its own limit is no trouble for callers at large.
        if request.refused_for().is_some_and(|it| {
            it == Reason::Budget || request.tenant.is_none() && it != Reason::CostCap
        }) {
            let mut call = EndedCall::new(now);
            (call.counted_as, call.verdict) = (CountedAs::Failed, request.verdict);
            call.message = request.message.clone().map(excerpt);
            self.sweep_if_due(now, self.epoch.second(now));
            (self.overall).record(now, self.epoch.second(now), &call, &self.outbox);
        }
        let is_source = |it: &&Arc<Subject>| Some(it.name()) == request.source.as_deref();
        let source = lock(&self.providers).iter().find(is_source).cloned();
        request.concern = request.judge(source.and_then(|it| it.slow_after()));
        match request.concern {
            Some(_) => lock(&self.troubled_requests).add(request),
            None => lock(&self.other_requests).add(request),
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
        let count = |census, subject: &Arc<Subject>| subject.waiting.count(second, census);
        let mut in_service = Vec::new();
        for subject in &providers {
            let around = subject.look_around(count(Census::default(), subject), callers);
            let condition = subject.review(now, &around, &self.outbox).condition;
            in_service.extend((condition != Condition::Maintenance).then_some((
                subject.name(),
                condition,
                around,
            )));
        }
        let are_down = |is_wanted: &dyn Fn(&str) -> bool| {
            let mut wanted = in_service.iter().filter(|it| is_wanted(it.0)).peekable();
            wanted.peek().is_some() && wanted.all(|it| it.1 == Condition::Down)
        };

        let has_layer = self.overall.has_layer.load(Relaxed);
        let census = match has_layer {
            true => count(Census::default(), &self.overall),
            false => providers.iter().fold(Census::default(), count),
        };
        let mut around = self.overall.look_around(census, callers);
        around.has_nobody_to_ask = are_down(&|_| true);
        around.down_model = self.review_rows(now, are_down);
        // Providers may share a limiter, so the longest queue stands for all.
        let queues = in_service.iter().map(|it| it.2.queued);
        around.queued = queues.fold(around.queued, Ord::max);
        match has_layer {
            // The overall layer has already counted the calls that a circuit inside it turned away.
            true => around.rejected = 0,
            false => around.summed = Some(in_service.into_iter().map(|it| it.2.circuits).collect()),
        }
        self.overall.review(now, &around, &self.outbox);
    }

    /// Judges the models and tenants, and gives the trouble of the down model that has touched most requests.
    fn review_rows(
        &self,
        now: Instant,
        are_down: impl Fn(&dyn Fn(&str) -> bool) -> bool,
    ) -> Option<(Trouble, u64)> {
        let max_error_rate = lock(&self.settings).max_error_rate;
        let chains = lock(&self.chains);
        let (mut models, mut tenants) = (lock(&self.models), lock(&self.tenants));
        models.review(now, max_error_rate);
        tenants.review(now, max_error_rate);
        let unnamed = are_down(&|_| true).then_some(None);
        let down = chains
            .iter()
            .filter(|(_, own)| are_down(&|name| own.iter().any(|it| it == name)));
        let mut held = HashMap::new();
        for model in down.map(|(model, _)| Some(&**model)).chain(unnamed) {
            let waiting = self.unanswered.tenants_of(model);
            held.insert(model, waiting.len() as u64);
            model.inspect(|model| models.hold_up(now, model, None, true));
            for tenant in waiting.iter().flatten() {
                tenants.hold_up(now, tenant, model, false);
                model.inspect(|model| models.hold_up(now, model, Some(tenant), true));
            }
        }
        // A lone model's trouble is the whole's.
        let several = chains.iter().filter(|_| chains.len() > 1);
        let troubles = several.filter_map(|(model, _)| {
            let (trouble, missed) = models.name_if_down(model)?;
            Some((trouble, missed + held.get(&Some(&**model)).unwrap_or(&0)))
        });
        troubles.filter(|it| it.1 > 0).max_by_key(|it| it.1)
    }
}
