use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_ai_core::{Usage, opaque_debug};

use crate::hub::Hub;
use crate::settings::HealthSettings;
use crate::{Alert, Monitor, Status, page};

/// The health of some providers, and of the whole. Clones share their figures.
#[derive(Clone)]
pub struct Health(Arc<Hub>);

opaque_debug!(Health);

impl Health {
    /// Alerts on errors over 10% or a p95 over 5 s in the last 100 calls, and a circuit open over 60 s.
    pub fn new() -> Self {
        Self::from_settings(HealthSettings::default())
    }

    pub(crate) fn from_settings(settings: HealthSettings) -> Self {
        Self(Arc::new(Hub::new(settings)))
    }

    /// The monitor for the provider called `name`, made on first use.
    ///
    /// After 256 names, further ones share a monitor called `(other)`, and a warning is logged.
    pub fn provider(&self, name: impl AsRef<str>) -> Monitor {
        Monitor::new(&self.0, self.0.provider(name.as_ref()))
    }

    /// Forgets a provider that is gone, with its incidents, and resolves its alerts.
    ///
    /// What it has consumed so far stays in the overall tokens and cost. Its old monitor may still be
    /// fed, and is no longer shown. [`provider`](Self::provider) starts the name afresh.
    ///
    /// A removed provider's `condition` stays at `maintenance`, and its availability, circuit and limiter
    /// gauges become NaN.
    pub fn remove(&self, provider: &str) {
        self.0.remove(provider);
    }

    /// Adds one request, with all that its attempts consumed, to its model's and its tenant's spend.
    ///
    /// The first 100 models and 100 tenants have a row and a metric label each. Later ones share one.
    pub fn record_spend(&self, model: &str, tenant: Option<&str>, usage: Usage) {
        self.0.record_spend(model, tenant, usage);
    }

    /// The monitor for what callers see, whose layer goes around retries and fail-over.
    ///
    /// Until a layer is made with it, it counts all the providers' calls, is down while each has an
    /// open circuit, and raises no alerts. Its tokens and cost are the providers' sum, if any.
    ///
    /// Without such a layer, "overall" is the sum of the providers: it is down while each has an open circuit, and
    /// has no incidents, alerts or call metrics of its own. Overall tokens and cost are the providers'
    /// sum whenever they have any, so cached answers are free. The sum keeps what a provider had consumed
    /// when `health.remove` took it off the page.
    pub fn overall(&self) -> Monitor {
        Monitor::new(&self.0, Arc::clone(&self.0.overall))
    }

    /// Calls `listener` when an alert fires and when it is resolved, in order and outside any lock.
    ///
    /// It runs within whichever call noticed, so it should hand slow work to a task.
    pub fn on_alert(&self, listener: impl Fn(&Alert) + Send + Sync + 'static) {
        self.0.outbox.subscribe(Arc::new(listener));
    }

    /// The figures as they stand.
    pub fn status(&self) -> Status {
        self.0.snapshot(|_| ()).0
    }

    /// The figures that one tenant may see: no error's text, and no tokens or costs but its own.
    pub fn status_for(&self, tenant: &str) -> Status {
        self.status().restricted_to(tenant)
    }

    /// A whole HTML document, which loads nothing else and refreshes itself from its own address.
    ///
    /// It shows each provider's last error, so serve it to operators only.
    pub fn page(&self) -> String {
        self.render(|status| status)
    }

    /// The same of [`status_for`](Self::status_for).
    pub fn page_for(&self, tenant: &str) -> String {
        self.render(|status| status.restricted_to(tenant))
    }

    fn render(&self, restrict: impl FnOnce(Status) -> Status) -> String {
        let age = self.0.epoch.second(Instant::now());
        let (status, plots) = self.0.snapshot(|timeline| page::plots(timeline, age));
        page::render(&restrict(status), &plots, age)
    }

    /// A future to spawn, which keeps alerts and gauges on time while no calls are made.
    ///
    /// Without it, an incident or a circuit that stays open is noticed at the next call to any
    /// provider, or read of the status. It ends once the `Health` and its layers are gone.
    pub fn keep_watch(&self) -> impl Future<Output = ()> + Send + use<> {
        let hub = Arc::downgrade(&self.0);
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
