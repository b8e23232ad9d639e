use std::sync::Arc;
use std::time::Duration;

use tower_ai_core::SettingError;

use crate::trip::Rules;
use crate::{Breaker, Window};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) rules: Rules,
    pub(crate) slow_after: Option<Duration>,
    pub(crate) open_on_unusable: bool,
    pub(crate) open_for: Duration,
    pub(crate) max_open_for: Option<Duration>,
    pub(crate) probes: u32,
    pub(crate) probe_timeout: Duration,
    pub(crate) successes_to_close: u32,
    pub(crate) seed: Option<u64>,
}

/// The settings of a [`Breaker`].
///
/// The circuit opens when any rule that was set is met. With none set, it opens at 5 consecutive
/// failures.
///
/// ```
/// use std::time::Duration;
/// use tower_ai_breaker::{Breaker, Window};
///
/// let breaker = Breaker::builder("search")
///     .failure_rate(0.5)
///     .slow_call_rate(0.8, Duration::from_secs(2))
///     .window(Window::Time(Duration::from_secs(60)))
///     .open_for(Duration::from_secs(5))
///     .max_open_for(Duration::from_secs(120))
///     .build()?;
/// # Ok::<(), tower_ai_breaker::SettingError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct BreakerBuilder {
    name: Arc<str>,
    settings: Settings,
    min_calls: Option<u32>,
}

impl BreakerBuilder {
    pub(crate) fn new(name: Arc<str>) -> Self {
        let rules = Rules {
            consecutive_failures: None,
            failure_rate: None,
            slow_call_rate: None,
            window: Window::Calls(100),
            min_calls: 20,
        };
        let settings = Settings {
            rules,
            slow_after: None,
            open_on_unusable: false,
            open_for: Duration::from_secs(30),
            max_open_for: None,
            probes: 3,
            probe_timeout: Duration::from_secs(30),
            successes_to_close: 2,
            seed: None,
        };
        Self {
            name,
            settings,
            min_calls: None,
        }
    }

    /// Opens at this many failures in a row.
    pub fn consecutive_failures(mut self, failures: u32) -> Self {
        self.settings.rules.consecutive_failures = Some(failures);
        self
    }

    /// Opens when this share of the calls in the window failed: above 0, and at most 1.
    pub fn failure_rate(mut self, rate: f64) -> Self {
        self.settings.rules.failure_rate = Some(rate);
        self
    }

    /// Opens when this share of the calls in the window took `slow_after` or longer to respond.
    ///
    /// A call dropped after that long is slow too, so hangs are seen even when the timeout sits
    /// outside the breaker. The time includes any wait in layers beneath the breaker.
    pub fn slow_call_rate(mut self, rate: f64, slow_after: Duration) -> Self {
        self.settings.rules.slow_call_rate = Some(rate);
        self.settings.slow_after = Some(slow_after);
        self
    }

    /// What the rates are measured over. The default is the last 100 calls.
    pub fn window(mut self, window: Window) -> Self {
        self.settings.rules.window = window;
        self
    }

    /// How many calls the window must hold before a rate counts.
    ///
    /// The default is 20, or the whole window if that is smaller.
    pub fn min_calls(mut self, calls: u32) -> Self {
        self.min_calls = Some(calls);
        self
    }

    /// Opens at once on [`Verdict::Unusable`](crate::Verdict::Unusable), which is otherwise neutral.
    ///
    /// Use it where the breaker guards one credential. Elsewhere one tenant's bad key would lock
    /// out the rest.
    pub fn open_on_unusable(mut self) -> Self {
        self.settings.open_on_unusable = true;
        self
    }

    /// How long the circuit stays open before it lets probes through. The default is 30 s.
    pub fn open_for(mut self, time: Duration) -> Self {
        self.settings.open_for = time;
        self
    }

    /// Doubles the open time after each failed recovery, up to this cap.
    ///
    /// A grown time is shortened at random by up to 20%, so that replicas drift apart.
    pub fn max_open_for(mut self, cap: Duration) -> Self {
        self.settings.max_open_for = Some(cap);
        self
    }

    /// How many probes may be in flight at once while half-open. The default is 3.
    pub fn probes(mut self, probes: u32) -> Self {
        self.settings.probes = probes;
        self
    }

    /// How long a probe that has not answered keeps its slot. The default is 30 s.
    ///
    /// The call is not cancelled, and its result still counts if the circuit is still half-open.
    pub fn probe_timeout(mut self, timeout: Duration) -> Self {
        self.settings.probe_timeout = timeout;
        self
    }

    /// How many probes must succeed to close the circuit. The default is 2.
    pub fn successes_to_close(mut self, successes: u32) -> Self {
        self.settings.successes_to_close = successes;
        self
    }

    /// Makes the jitter repeatable.
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.seed = Some(seed);
        self
    }

    /// Builds the breaker, or names the setting that cannot work.
    pub fn build(self) -> Result<Breaker, SettingError> {
        let check = SettingError::check;
        let settings = self.settings();
        let rules = settings.rules;
        for (setting, count) in [
            (
                "consecutive_failures",
                rules.consecutive_failures.unwrap_or(1),
            ),
            ("probes", settings.probes),
            ("successes_to_close", settings.successes_to_close),
        ] {
            check(count > 0, setting, "must be at least 1")?;
        }
        for (setting, rate) in [
            ("failure_rate", rules.failure_rate),
            ("slow_call_rate", rules.slow_call_rate),
        ] {
            let valid = rate.is_none_or(|rate| rate > 0.0 && rate <= 1.0);
            check(valid, setting, "must be above 0 and at most 1")?;
        }
        for (setting, time) in [
            ("open_for", Some(settings.open_for)),
            ("probe_timeout", Some(settings.probe_timeout)),
            ("slow_after", settings.slow_after),
        ] {
            check(
                time != Some(Duration::ZERO),
                setting,
                "must be longer than zero",
            )?;
        }
        match rules.window {
            Window::Calls(calls) => {
                check(
                    (1..=1_000_000).contains(&calls),
                    "window",
                    "must hold 1 to 1,000,000 calls",
                )?;
                check(
                    rules.min_calls <= calls,
                    "min_calls",
                    "must fit in the window",
                )?;
            }
            Window::Time(time) => check(!time.is_zero(), "window", "must be longer than zero")?,
        }
        let valid = settings
            .max_open_for
            .is_none_or(|cap| cap >= settings.open_for);
        check(valid, "max_open_for", "must be at least `open_for`")?;
        Ok(self.build_unchecked())
    }

    pub(crate) fn build_unchecked(self) -> Breaker {
        Breaker::from_settings(Arc::clone(&self.name), self.settings())
    }

    fn settings(&self) -> Settings {
        let mut settings = self.settings;
        let rules = &mut settings.rules;
        if !rules.has_rate() {
            rules.consecutive_failures.get_or_insert(5);
        }
        rules.min_calls = self.min_calls.unwrap_or(match rules.window {
            Window::Calls(calls) => calls.min(rules.min_calls),
            Window::Time(_) => rules.min_calls,
        });
        settings
    }
}
