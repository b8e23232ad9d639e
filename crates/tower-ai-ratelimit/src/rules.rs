//! A limiter's settings with their defaults filled in.

use std::sync::Arc;
use std::time::Duration;

use tower_ai_core::SettingError;

use crate::{Limits, Settings};

#[derive(Clone)]
pub(crate) struct Rules {
    pub(crate) limits: Arc<Limits>,
    pub(crate) default_in_flight: Option<u64>,
    pub(crate) max_queue: usize,
    pub(crate) max_wait: Duration,
    pub(crate) max_in_flight_wait: Duration,
    pub(crate) max_in_flight_stall: Duration,
    pub(crate) sheds: Option<bool>,
    pub(crate) finds_concurrency: bool,
    pub(crate) ignores_hints: bool,
    pub(crate) asks_store: bool,
}

impl Rules {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits: Arc::new(limits),
            default_in_flight: None,
            max_queue: 10_000,
            max_wait: Duration::from_secs(120),
            max_in_flight_wait: Duration::MAX,
            max_in_flight_stall: Duration::MAX,
            sheds: None,
            finds_concurrency: false,
            ignores_hints: false,
            asks_store: false,
        }
    }

    /// These, with what is set in `settings` laid over them.
    pub(crate) fn with(mut self, settings: &Settings) -> Self {
        fn set<T: Clone>(target: &mut T, value: &Option<T>) {
            value.iter().for_each(|value| target.clone_from(value));
        }

        let limits = Arc::make_mut(&mut self.limits);
        set(&mut limits.requests, &settings.requests);
        set(&mut limits.tokens, &settings.tokens);
        set(&mut limits.input_tokens, &settings.input_tokens);
        set(&mut limits.output_tokens, &settings.output_tokens);
        limits.in_flight = settings.in_flight.or(limits.in_flight);
        set(&mut self.max_queue, &settings.max_queue);
        set(&mut self.max_wait, &settings.max_wait);
        set(&mut self.max_in_flight_wait, &settings.max_in_flight_wait);
        set(&mut self.max_in_flight_stall, &settings.max_in_flight_stall);
        set(&mut self.finds_concurrency, &settings.adaptive_concurrency);
        set(&mut self.ignores_hints, &settings.ignore_hints);
        self.sheds = settings.shed_overload.or(self.sheds);
        self
    }

    pub(crate) fn sheds(&self) -> bool {
        self.sheds.unwrap_or(self.finds_concurrency)
    }

    pub(crate) fn check(&self) -> Result<(), SettingError> {
        self.limits.check()?;
        let has_places = self.default_in_flight != Some(0);
        SettingError::check(has_places, "default_in_flight", "must be at least 1")?;
        SettingError::check(self.max_queue > 0, "max_queue", "must be at least 1")
    }
}

impl Settings {
    /// No setting depends on another, so these can be checked without a limiter.
    pub(crate) fn check(&self) -> Result<(), SettingError> {
        Rules::new(Limits::new()).with(self).check()
    }
}
