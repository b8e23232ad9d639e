use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ai_http_service::ChatRequest;
use tower_ai_budget::Period;
use tower_ai_core::Error;
use tower_ai_health::Health;
use tower_ai_retry::{HedgeDelay, RetryPolicyBuilder};

use super::fleet::FleetChoice;
use super::preset::Tune;
use super::spend_home::SpendHome;
use crate::client::record::Hook;
use crate::client::{Account, Preset, Provider, Record, Tenant};

/// The providers and settings of a [`Client`](crate::Client).
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    pub(crate) accounts: Vec<Account>,
    pub(crate) providers: Vec<Provider>,
    /// The name given to a `change_` method that found nothing.
    pub(crate) changed_but_missing: Option<String>,
    pub(crate) models: Vec<(String, Vec<String>)>,
    pub(crate) tenants: Vec<Tenant>,
    pub(crate) default_tenant: Option<Tenant>,
    pub(crate) budget: Option<(f64, Period)>,
    pub(crate) spend_home: SpendHome,
    pub(crate) on_record: Option<Hook>,
    pub(crate) preset: Preset,
    pub(crate) deadline: Option<Duration>,
    pub(crate) has_rivals: bool,
    pub(crate) seeks_second_opinion: bool,
    pub(crate) retry: Vec<Tune<RetryPolicyBuilder>>,
    pub(crate) hedge: Option<HedgeDelay>,
    pub(crate) serve_stale_for: Option<Duration>,
    pub(crate) cache_bytes: u64,
    pub(crate) static_answer: Option<String>,
    pub(crate) static_answer_if: Option<Covers>,
    pub(crate) max_cost: Option<f64>,
    pub(crate) health: Option<Health>,
    /// From a config. Code sets it on its own `Health`.
    pub(crate) max_p95: Option<Duration>,
    pub(crate) fleet: FleetChoice,
}

tower_ai_core::opaque_debug!(ClientBuilder);

impl ClientBuilder {
    pub(crate) fn new() -> Self {
        Self {
            accounts: Vec::new(),
            providers: Vec::new(),
            changed_but_missing: None,
            models: Vec::new(),
            tenants: Vec::new(),
            default_tenant: None,
            budget: None,
            spend_home: SpendHome::Unset,
            on_record: None,
            preset: Preset::Default,
            deadline: None,
            has_rivals: true,
            seeks_second_opinion: true,
            retry: Vec::new(),
            hedge: None,
            serve_stale_for: None,
            cache_bytes: 64 << 20,
            static_answer: None,
            static_answer_if: None,
            max_cost: None,
            health: None,
            max_p95: None,
            fleet: FleetChoice::default(),
        }
    }

    /// Adds a provider, to be tried after those before it.
    pub fn provider(mut self, provider: Provider) -> Self {
        self.providers.push(provider);
        self
    }

    /// Adds an account, for providers made with [`Provider::on_account`].
    pub fn account(mut self, account: Account) -> Self {
        self.accounts.push(account);
        self
    }

    /// Changes a provider that was added, as by a [`Config`](crate::Config). An unknown name fails the build.
    pub fn change_provider(
        mut self,
        name: &str,
        change: impl FnOnce(Provider) -> Provider,
    ) -> Self {
        match self.providers.iter_mut().find(|it| it.name == name) {
            Some(provider) => *provider = change(provider.clone()),
            None => self.changed_but_missing = Some(name.to_owned()),
        }
        self
    }

    /// The same for an account, which has the key and the transport of the providers on it.
    pub fn change_account(mut self, name: &str, change: impl FnOnce(Account) -> Account) -> Self {
        match self.accounts.iter_mut().find(|it| it.name == name) {
            Some(account) => *account = change(account.clone()),
            None => self.changed_but_missing = Some(name.to_owned()),
        }
        self
    }

    /// Adds a name that requests can [ask for](ChatRequest::model), and the providers to try for it.
    ///
    /// The first model is the default. With none, every provider is tried in order.
    pub fn model(
        mut self,
        name: impl Into<String>,
        providers: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let chain = providers.into_iter().map(Into::into).collect();
        self.models.push((name.into(), chain));
        self
    }

    /// Adds a tenant's limits. One that was not added has the [default](Self::default_tenant)'s, or none.
    pub fn tenant(mut self, tenant: Tenant) -> Self {
        self.tenants.push(tenant);
        self
    }

    /// Gives each tenant that was not added its own copy of these limits, whose name is ignored.
    ///
    /// Requests with no tenant share one copy. So do those of further tenants, while 250,000 have
    /// used something that must be remembered.
    pub fn default_tenant(mut self, limits: Tenant) -> Self {
        self.default_tenant = Some(limits);
        self
    }

    /// Sets how many dollars all requests together may spend, as [`Tenant::budget`] does for one's.
    pub fn budget(mut self, dollars: f64, per: impl Into<Period>) -> Self {
        self.budget = Some((dollars, per.into()));
        self
    }

    /// Keeps budgets in this [file](crate::budget::SpendFile) through restarts, unless there is Redis.
    ///
    /// A budget of over an hour needs one of the two. The file is opened only if there is such a budget.
    pub fn spend_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.spend_home = SpendHome::File(path.into());
        self
    }

    /// Keeps budgets in memory unless there is Redis, so that a restart forgets what was spent.
    pub fn spend_in_memory(mut self) -> Self {
        self.spend_home = SpendHome::Memory;
        self
    }

    pub(crate) fn has_long_budget(&self) -> bool {
        let mut tenants = self.tenants.iter().chain(&self.default_tenant);
        self.budget.is_some_and(|(_, per)| per.is_long()) || tenants.any(Tenant::has_long_budget)
    }

    /// Gives `hook` one [`Record`] for each request, when it has ended or been dropped.
    ///
    /// It runs on the task that ends the request, so send slow work to a channel. A reload keeps the
    /// hook unless its settings have another.
    pub fn on_record(mut self, hook: impl Fn(&Record) + Send + Sync + 'static) -> Self {
        self.on_record = Some(Arc::new(hook));
        self
    }

    /// Chooses the defaults.
    pub fn preset(mut self, preset: Preset) -> Self {
        self.preset = preset;
        self
    }

    /// How long a request has, to its reply or its stream's first content.
    ///
    /// Unset, it has 600 s, but only 120 s to wait for a quota, or if a cached or static answer is at hand.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// Whether an overdue call is raced against the next provider, as by default, or cut.
    ///
    /// A rival may be billed beside the call that it races. Without rivals a call is cut after 60 s,
    /// a stream with no content after 30 s, and either at half the time left if there is a backup.
    pub fn rivals(mut self, are_sent: bool) -> Self {
        self.has_rivals = are_sent;
        self
    }

    /// Whether the next provider is asked after an unexplained 400 or 422, or an empty reply, as by
    /// default. It may then bill for an answer.
    pub fn second_opinion(mut self, is_sought: bool) -> Self {
        self.seeks_second_opinion = is_sought;
        self
    }

    /// Changes how the whole chain is retried when nobody answers, starting from the preset.
    pub fn retry(
        mut self,
        tune: impl Fn(RetryPolicyBuilder) -> RetryPolicyBuilder + Send + Sync + 'static,
    ) -> Self {
        self.retry.push(Arc::new(tune));
        self
    }

    /// Asks the next provider as well when one has not answered after a `Duration` or a [`HedgeDelay`].
    pub fn hedge_after(mut self, delay: impl Into<HedgeDelay>) -> Self {
        self.hedge = Some(delay.into());
        self
    }

    /// Keeps chat answers this long, to serve when the same request later finds no provider.
    pub fn serve_stale_for(mut self, age: Duration) -> Self {
        self.serve_stale_for = Some(age);
        self
    }

    /// How much memory those answers may take. The default is 64 MiB.
    pub fn cache_bytes(mut self, bytes: u64) -> Self {
        self.cache_bytes = bytes;
        self
    }

    /// The chat answer of last resort. It is never given for the caller's own mistake, nor by default
    /// for a prompt that is too long or was filtered.
    pub fn static_answer(mut self, text: impl Into<String>) -> Self {
        self.static_answer = Some(text.into());
        self
    }

    /// Gives the static answer only where `covers` says so. Elsewhere the caller gets the error.
    ///
    /// Each request is first put to it with an open circuit's error, since a request that has no
    /// answer at hand does better to wait out a short outage.
    pub fn static_answer_if(
        mut self,
        covers: impl Fn(&ChatRequest, &Error) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.static_answer_if = Some(Arc::new(covers));
        self
    }

    /// Removes the static answer, such as one from a shared [`Config`](crate::Config).
    pub fn no_static_answer(mut self) -> Self {
        self.static_answer = None;
        self
    }

    /// The most that one request may cost in dollars, across all its attempts and hedges.
    ///
    /// A provider whose worst case does not fit is skipped, with an
    /// [`OverCap`](crate::budget::OverCap). Every provider needs a price.
    pub fn max_cost(mut self, dollars: f64) -> Self {
        self.max_cost = Some(dollars);
        self
    }

    /// Reports to your own [`Health`], such as one with other alert thresholds.
    pub fn health(mut self, health: Health) -> Self {
        self.health = Some(health);
        self
    }

    /// Shares quotas, pauses and circuits with other replicas, by their accounts' and providers' names.
    #[cfg(feature = "redis")]
    pub fn fleet(mut self, fleet: tower_ai_redis::Fleet) -> Self {
        self.fleet = FleetChoice {
            join: Some(Arc::new(move || Ok(fleet.clone()))),
            keys: Vec::new(),
        };
        self
    }
}

/// Whether the static answer is to be given for a request that has failed.
pub(crate) type Covers = Arc<dyn Fn(&ChatRequest, &Error) -> bool + Send + Sync>;
