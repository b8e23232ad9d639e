use std::sync::Arc;
use std::time::Duration;

use tower_ai_core::SettingError;
use tower_ai_core::kit::lock;

use crate::rules::Rules;
use crate::store::Store;
use crate::{Limiter, Limits, Settings};

/// The settings of a [`Limiter`].
#[derive(Clone)]
#[must_use]
pub struct LimiterBuilder {
    name: Arc<str>,
    rules: Rules,
    store: Option<Arc<dyn Store>>,
}

tower_ai_core::opaque_debug!(LimiterBuilder);

impl Limiter {
    /// Starts from the defaults of [`new`](Self::new).
    pub fn builder(name: impl Into<Arc<str>>, limits: impl Into<Limits>) -> LimiterBuilder {
        LimiterBuilder {
            name: name.into(),
            rules: Rules::new(limits.into()),
            store: None,
        }
    }
}

impl LimiterBuilder {
    /// Takes each of `settings` that is set, as if its own method had been called.
    pub fn settings(mut self, settings: &Settings) -> Self {
        self.rules = self.rules.with(settings);
        self
    }

    /// How many callers may wait. The default is 10,000.
    ///
    /// In a full queue a newcomer takes the place of a waiter of a lower priority, or of one whose
    /// tenant has more waiting.
    pub fn max_queue(mut self, callers: usize) -> Self {
        self.rules.max_queue = callers;
        self
    }

    /// How long a caller may wait. The default is 120 s, and zero rejects instead of waiting.
    ///
    /// A caller who cannot be served within this time or its deadline is told at once.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.rules.max_wait = wait;
        self
    }

    /// How long a caller may wait for nothing but a place in flight. The default is `max_wait`.
    pub fn max_in_flight_wait(mut self, wait: Duration) -> Self {
        self.rules.max_in_flight_wait = wait;
        self
    }

    /// How long a caller may wait for a place in flight while none is freed.
    ///
    /// Unlike [`max_in_flight_wait`](Self::max_in_flight_wait), it lets a caller wait for as long as
    /// the line moves. The default is `max_wait`.
    pub fn max_in_flight_stall(mut self, time: Duration) -> Self {
        self.rules.max_in_flight_stall = time;
        self
    }

    /// Caps the calls in flight whenever the limits, now or [later](Limiter::set_limits), do not.
    pub fn default_in_flight(mut self, calls: u64) -> Self {
        self.rules.default_in_flight = Some(calls);
        self
    }

    /// Serves the freshest callers, and refuses the stalest early, while callers are steadily lost.
    ///
    /// First in, first out, an overloaded queue serves each caller just as it gives up. A burst or a
    /// pool of workers that fits its deadline loses nobody either way. The default is off, unless
    /// concurrency is adaptive.
    ///
    /// A caller who drops its call just after admission is lost too. So of the permits that you hold
    /// yourself, [`record`](crate::Permit::record) all or none.
    pub fn shed_overload(mut self, sheds: bool) -> Self {
        self.rules.sheds = Some(sheds);
        self
    }

    /// Finds how many calls the service can work on at once, and keeps the rest in this queue.
    ///
    /// It sets no limit until calls slow down and fewer in flight prove to be quicker. It times each
    /// call to its success, so [`record`](crate::Permit::record) a permit that you hold yourself.
    pub fn adaptive_concurrency(mut self, adapts: bool) -> Self {
        self.rules.finds_concurrency = adapts;
        self
    }

    /// Learns no pause and no quota from replies.
    ///
    /// Use it in a server, where one handler's 429 must not stop every other caller.
    pub fn ignore_hints(mut self) -> Self {
        self.rules.ignores_hints = true;
        self
    }

    /// Shares the request and token quotas, and pauses, with other processes.
    pub fn store(mut self, store: impl Store) -> Self {
        self.store = Some(Arc::new(store));
        self.rules.asks_store = true;
        self
    }

    /// Builds the limiter, or names the setting that cannot work.
    pub fn build(self) -> Result<Limiter, SettingError> {
        self.check()?;
        Ok(Limiter::from_rules(self.name, self.rules, self.store))
    }

    /// Gives a running limiter these settings, as if it had been built with them. Its name and store
    /// stay, as does what was spent or learned, and waiters keep their places.
    pub fn apply_to(mut self, limiter: &Limiter) -> Result<(), SettingError> {
        self.check()?;
        self.rules.asks_store = limiter.core.store.is_some();
        lock(&limiter.core.state).as_built = Arc::new(self.rules);
        limiter.configure(&Settings::default())
    }

    /// Says whether [`build`](Self::build) would succeed.
    pub fn check(&self) -> Result<(), SettingError> {
        self.rules.check()
    }
}
