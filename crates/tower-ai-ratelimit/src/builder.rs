use std::sync::Arc;
use std::time::Duration;

use tower_ai_core::SettingError;

use crate::store::Store;
use crate::{Limiter, Limits};

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) name: Arc<str>,
    pub(crate) max_queue: usize,
    pub(crate) max_wait: Duration,
    pub(crate) max_in_flight_wait: Duration,
    pub(crate) max_in_flight_stall: Duration,
    pub(crate) learns: bool,
    pub(crate) store: Option<Arc<dyn Store>>,
}

/// The settings of a [`Limiter`].
#[derive(Clone)]
#[must_use]
pub struct LimiterBuilder {
    settings: Settings,
    limits: Limits,
}

tower_ai_core::opaque_debug!(LimiterBuilder);

impl LimiterBuilder {
    pub(crate) fn new(name: Arc<str>, limits: Limits) -> Self {
        let settings = Settings {
            name,
            max_queue: 10_000,
            max_wait: Duration::from_secs(120),
            max_in_flight_wait: Duration::MAX,
            max_in_flight_stall: Duration::MAX,
            learns: true,
            store: None,
        };
        Self { settings, limits }
    }

    /// How many callers may wait. The default is 10,000.
    pub fn max_queue(mut self, callers: usize) -> Self {
        self.settings.max_queue = callers;
        self
    }

    /// How long a caller may wait. The default is 120 s, and zero rejects instead of waiting.
    ///
    /// A caller who cannot be served within this time or its deadline is told at once.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.settings.max_wait = wait;
        self
    }

    /// How long a caller may wait for nothing but a place in flight. The default is `max_wait`.
    pub fn max_in_flight_wait(mut self, wait: Duration) -> Self {
        self.settings.max_in_flight_wait = wait;
        self
    }

    /// How long a caller may wait for a place in flight while none is freed.
    ///
    /// Unlike [`max_in_flight_wait`](Self::max_in_flight_wait), it lets a caller wait for as long as
    /// the line moves. The default is `max_wait`.
    pub fn max_in_flight_stall(mut self, time: Duration) -> Self {
        self.settings.max_in_flight_stall = time;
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
        SettingError::check(
            self.settings.max_queue > 0,
            "max_queue",
            "must be at least 1",
        )?;
        Ok(self.build_unchecked())
    }

    pub(crate) fn build_unchecked(self) -> Limiter {
        Limiter::from_settings(self.settings, self.limits)
    }
}
