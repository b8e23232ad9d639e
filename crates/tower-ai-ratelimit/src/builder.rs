use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::SettingError;

use crate::line::Rules;
use crate::machine::Machine;
use crate::state::{Core, State};
use crate::store::Store;
use crate::{Limiter, Limits};

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) name: Arc<str>,
    pub(crate) learns: bool,
    pub(crate) store: Option<Arc<dyn Store>>,
}

/// The settings of a [`Limiter`].
#[derive(Clone)]
#[must_use]
pub struct LimiterBuilder {
    settings: Settings,
    rules: Rules,
    limits: Limits,
    default_in_flight: Option<u64>,
    sheds: Option<bool>,
    finds_concurrency: bool,
}

tower_ai_core::opaque_debug!(LimiterBuilder);

impl LimiterBuilder {
    pub(crate) fn new(name: Arc<str>, limits: Limits) -> Self {
        let settings = Settings {
            name,
            learns: true,
            store: None,
        };
        let rules = Rules {
            max_queue: 10_000,
            max_wait: Duration::from_secs(120),
            max_in_flight_wait: Duration::MAX,
            max_in_flight_stall: Duration::MAX,
            sheds: false,
            asks_store: false,
        };
        Self {
            settings,
            rules,
            limits,
            default_in_flight: None,
            sheds: None,
            finds_concurrency: false,
        }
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
        self.default_in_flight = Some(calls);
        self
    }

    /// Serves the freshest callers, and refuses the stalest early, while callers are steadily lost.
    ///
    /// First in, first out, an overloaded queue serves each caller just as it gives up. A burst or a
    /// pool of workers that fits its deadline loses nobody either way. The default is off, unless
    /// concurrency is adaptive.
    pub fn shed_overload(mut self, sheds: bool) -> Self {
        self.sheds = Some(sheds);
        self
    }

    /// Finds how many calls the service can work on at once, and keeps the rest in this queue.
    ///
    /// It sets no limit until calls slow down and fewer in flight prove to be quicker. It times each
    /// call to its success, so [`record`](crate::Permit::record) a permit that you hold yourself.
    pub fn adaptive_concurrency(mut self, adapts: bool) -> Self {
        self.finds_concurrency = adapts;
        self
    }

    /// Takes no pause and no gate from replies.
    ///
    /// Use it in a server, where one handler's 429 must not stop every other caller.
    pub fn ignore_hints(mut self) -> Self {
        self.settings.learns = false;
        self
    }

    /// Shares the request and token quotas, and pauses, with other processes.
    pub fn store(mut self, store: impl Store) -> Self {
        self.settings.store = Some(Arc::new(store));
        self
    }

    /// Builds the limiter, or names the setting that cannot work.
    pub fn build(self) -> Result<Limiter, SettingError> {
        self.limits.check()?;
        SettingError::check(self.rules.max_queue > 0, "max_queue", "must be at least 1")?;
        SettingError::check(
            self.default_in_flight != Some(0),
            "default_in_flight",
            "must be at least 1",
        )?;
        Ok(self.build_unchecked())
    }

    pub(crate) fn build_unchecked(self) -> Limiter {
        let rules = Rules {
            sheds: self.sheds.unwrap_or(self.finds_concurrency),
            asks_store: self.settings.store.is_some(),
            ..self.rules
        };
        let machine = Machine::new(
            self.limits,
            self.default_in_flight,
            self.finds_concurrency,
            Instant::now(),
        );
        Limiter::from_core(Core {
            settings: self.settings,
            state: Mutex::new(State::new(machine, rules)),
        })
    }
}
