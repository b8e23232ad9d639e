use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_ai_core::kit::lock;
use tower_ai_core::{Usage, Verdict, opaque_debug};

use crate::hub::Hub;
use crate::settings::HealthSettings;
use crate::{Alert, BudgetLeft, Monitor, Request, Status, WaitingRequest, page};

/// The health of some providers, and of the whole. Clones share their figures.
#[derive(Clone)]
pub struct Health {
    hub: Arc<Hub>,
    search: Option<Arc<str>>,
}

opaque_debug!(Health);

impl Health {
    /// Alerts on errors over 10% or unusual waits in the last 100 calls, and a circuit open over 60 s.
    pub fn new() -> Self {
        Self::from_settings(HealthSettings::default())
    }

    pub(crate) fn from_settings(settings: HealthSettings) -> Self {
        let hub = Arc::new(Hub::new(settings));
        Self { hub, search: None }
    }

    /// The monitor for the provider called `name`, made on first use.
    ///
    /// After 256 names, further ones share a monitor called `(other)`, and a warning is logged.
    pub fn provider(&self, name: impl AsRef<str>) -> Monitor {
        Monitor::new(&self.hub, self.hub.provider(name.as_ref()))
    }

    /// Forgets a provider that is gone, with its incidents, and resolves its alerts.
    ///
    /// What it has consumed so far stays in the overall tokens and cost. Its old monitor may still be
    /// fed, and is no longer shown. [`provider`](Self::provider) starts the name afresh.
    ///
    /// A removed provider's `condition` stays at `maintenance`, and its availability, circuit and limiter
    /// gauges become NaN.
    pub fn remove(&self, provider: &str) {
        self.hub.remove(provider);
    }

    /// Counts a request as waiting. While its model's providers are all down, its tenant is then seen to be held up.
    pub fn begin_request(&self, model: Option<&str>, tenant: Option<&str>) -> WaitingRequest {
        (self.hub.unanswered).join((model.map(Into::into), tenant.map(Into::into)))
    }

    /// Adds a request to its model's and its tenant's figures, and keeps it to be listed or found.
    ///
    /// The first 100 models and 100 tenants have a row and a metric label each. Later ones share one. A request
    /// that the budget of all refused counts as a caller refused, since it reaches no layer.
    pub fn record_request(&self, request: Request) {
        self.hub.record_request(request);
    }

    /// Adds only to those figures, for a request that was answered and consumed this in all.
    pub fn record_spend(&self, model: &str, tenant: Option<&str>, usage: Usage) {
        let mut request = Request::new("");
        (request.model, request.tenant) = (Some(model.into()), tenant.map(Into::into));
        (request.verdict, request.usage) = (Some(Verdict::Success), usage);
        self.hub.add_to_rows(&request);
    }

    /// Says which providers serve each model, in place of what was said before.
    ///
    /// If one of several is down, the headline names it, and callers have an incident.
    pub fn watch_models(&self, models: Vec<(String, Vec<String>)>) {
        *lock(&self.hub.chains) = models;
    }

    /// Shows the budgets that `read` gives, in place of any watched before.
    ///
    /// It is called for each status, with the tenants that the status names, some of them twice.
    pub fn watch_budgets(&self, read: impl Fn(&[&str]) -> Vec<BudgetLeft> + Send + Sync + 'static) {
        *lock(&self.hub.budgets) = Some(Arc::new(read));
    }

    /// Changes [`max_p95`](crate::HealthBuilder::max_p95) for the calls that end from now on, or unsets it.
    pub fn set_max_p95(&self, wait: Option<Duration>) {
        self.hub.set_max_p95(wait);
    }

    /// The monitor for what callers see, whose layer goes around retries and fail-over.
    ///
    /// Until a layer is made with it, it counts all the providers' calls, is down while each has an
    /// open circuit, and has no incidents, alerts or call metrics. Its tokens and cost are the providers' sum
    /// whenever they have any, so cached answers are free.
    pub fn overall(&self) -> Monitor {
        Monitor::new(&self.hub, Arc::clone(&self.hub.overall))
    }

    /// Calls `listener` when an alert fires and when it is resolved, in order and outside any lock.
    ///
    /// It runs within whichever call noticed, so it should hand slow work to a task.
    pub fn on_alert(&self, listener: impl Fn(&Alert) + Send + Sync + 'static) {
        self.hub.outbox.subscribe(Arc::new(listener));
    }

    /// The figures as they stand.
    pub fn status(&self) -> Status {
        self.hub.snapshot(None, self.wanted_id(), |_| ()).0
    }

    /// The figures that one tenant may see: no error's text, and no requests, tokens or money but its own.
    pub fn status_for(&self, tenant: &str) -> Status {
        self.hub.snapshot(Some(tenant), self.wanted_id(), |_| ()).0
    }

    /// A whole HTML document, which loads nothing else and refreshes itself from its own address.
    ///
    /// It shows providers' errors, so serve it to operators only.
    pub fn page(&self) -> String {
        self.render(None)
    }

    /// The same of [`status_for`](Self::status_for).
    pub fn page_for(&self, tenant: &str) -> String {
        self.render(Some(tenant))
    }

    /// A clone whose status and page list the requests that have this id, ours or a provider's.
    ///
    /// Its page has a search box, which asks its own address for `?request=ID`. So give it that parameter,
    /// or `""` if there is none, which lists the usual ones. The last 500 requests that had a
    /// [concern](crate::Concern) can be found, and the last 500 others.
    #[must_use]
    pub fn finding(&self, id: &str) -> Self {
        let (hub, search) = (Arc::clone(&self.hub), Some(id.trim().into()));
        Self { hub, search }
    }

    fn wanted_id(&self) -> Option<&str> {
        self.search.as_deref().filter(|id| !id.is_empty())
    }

    fn render(&self, tenant: Option<&str>) -> String {
        let age = self.hub.epoch.second(Instant::now());
        let plot = |timeline: &_| page::plots(timeline, age);
        let (status, plots) = self.hub.snapshot(tenant, self.wanted_id(), plot);
        page::render(&status, &plots, age, self.search.as_deref())
    }

    /// A future to spawn, which keeps alerts and gauges on time while no calls are made.
    ///
    /// Without it, an incident or a circuit that stays open is noticed at the next call to any
    /// provider, or read of the status. It ends once the `Health` and its layers are gone.
    pub fn keep_watch(&self) -> impl Future<Output = ()> + Send + use<> {
        let hub = Arc::downgrade(&self.hub);
        async move {
            while hub.upgrade().map(|hub| hub.sweep(Instant::now())).is_some() {
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

impl Default for Health {
    fn default() -> Self {
        Self::new()
    }
}
