use std::sync::Arc;
use std::time::Duration;

use tower_ai_core::SettingError;
use tower_ai_core::latency::Latency;

use crate::circuit::Circuit;
use crate::{Breaker, Settings, Window};

/// The settings of a [`Breaker`].
///
/// The circuit opens when any rule that was set is met. With none set, it opens on a run of failures
/// that is too long for chance: 5 for a service that seldom fails, and up to 28 for one that often
/// does. A request's own retries then count once. It also opens when 90 of 100 calls have failed.
///
/// Runs and rates read calls in the order that they began, and take one that is still running as not
/// failed.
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
    seed: Option<u64>,
    latencies: Vec<Latency>,
}

impl Breaker {
    /// Starts from the defaults of [`new`](Self::new).
    pub fn builder(name: impl Into<Arc<str>>) -> BreakerBuilder {
        BreakerBuilder {
            name: name.into(),
            settings: Settings::default(),
            seed: None,
            latencies: Vec::new(),
        }
    }
}

impl BreakerBuilder {
    /// Takes each of `settings` that is set, as if its own method had been called.
    pub fn settings(mut self, settings: &Settings) -> Self {
        self.settings = settings.over(&self.settings);
        self
    }

    /// Opens at this many failures in a row, however often the service fails. Each retry counts.
    pub fn consecutive_failures(mut self, failures: u32) -> Self {
        self.settings.consecutive_failures = Some(failures);
        self
    }

    /// Opens when this share of the calls in the window failed: above 0, and at most 1.
    pub fn failure_rate(mut self, rate: f64) -> Self {
        self.settings.failure_rate = Some(rate);
        self
    }

    /// Opens when this share of the calls in the window took `slow_after` or longer to respond.
    ///
    /// A call dropped after that long is slow too, so hangs are seen even when the timeout sits
    /// outside the breaker. The time includes any wait in layers beneath the breaker.
    pub fn slow_call_rate(mut self, rate: f64, slow_after: Duration) -> Self {
        self.settings.slow_call_rate = Some(rate);
        self.settings.slow_after = Some(slow_after);
        self
    }

    /// What the rates are measured over. The default is the last 100 calls, or as many as are in
    /// flight if that is more, up to 1,000.
    pub fn window(mut self, window: Window) -> Self {
        self.settings.window = Some(window);
        self
    }

    /// How many calls in the window must have ended before a rate counts.
    ///
    /// The default is 20, or the whole window if that is smaller.
    pub fn min_calls(mut self, calls: u32) -> Self {
        self.settings.min_calls = Some(calls);
        self
    }

    /// Opens at once on [`Verdict::Unusable`](crate::Verdict::Unusable), which is otherwise neutral.
    ///
    /// Use it where the breaker guards one credential. Elsewhere one tenant's bad key would lock
    /// out the rest. A [tentative](crate::Outcome::tentative) one, such as a bare 404, counts as an
    /// ordinary failure.
    pub fn open_on_unusable(mut self) -> Self {
        self.settings.open_on_unusable = Some(true);
        self
    }

    /// Opens when `latency` finds the service [silent](Latency::silence), whatever the other rules.
    ///
    /// A [`LatencyLayer`](crate::latency::LatencyLayer) beneath the breaker must feed it. Give one for each
    /// kind of work that the circuit guards.
    pub fn open_on_silence(mut self, latency: Latency) -> Self {
        self.latencies.push(latency);
        self
    }

    /// Sets the longest gap between probes. The default is 30 s.
    ///
    /// Probing early makes a wrong opening cheap. The first probe goes after half a second, and later
    /// ones after a tenth of the outage's age, up to `longest_gap`. For the first ten seconds a retry layer above waits for the circuit.
    /// Unless `probes` is set, a caller with nobody else to ask is let through while a probe has
    /// outlasted the failures, or while the only evidence is silence.
    ///
    /// Setting `open_for` or `max_open_for` turns all this off.
    pub fn probe_early(mut self, longest_gap: Duration) -> Self {
        self.settings.probe_early = Some(longest_gap);
        self
    }

    /// Changes the default of `probes`, for a preset. Unlike setting it, that still lets last resorts through.
    #[doc(hidden)]
    pub fn default_probes(mut self, probes: u32) -> Self {
        self.settings.default_probes = Some(probes);
        self
    }

    /// A fixed time for which the circuit stays open, in place of [probing early](Self::probe_early).
    pub fn open_for(mut self, time: Duration) -> Self {
        self.settings.open_for = Some(time);
        self
    }

    /// Doubles the open time after each failed recovery, up to this cap. It starts at `open_for`, or 30 s.
    ///
    /// A grown time is shortened at random by up to 20%, so that replicas drift apart.
    pub fn max_open_for(mut self, cap: Duration) -> Self {
        self.settings.max_open_for = Some(cap);
        self
    }

    /// How many probes may be in flight at once while half-open. The default is 3.
    pub fn probes(mut self, probes: u32) -> Self {
        self.settings.probes = Some(probes);
        self
    }

    /// How long a probe that has not answered keeps its slot. The default is 30 s.
    ///
    /// The call is not cancelled, and its result still counts if the circuit is still half-open.
    pub fn probe_timeout(mut self, timeout: Duration) -> Self {
        self.settings.probe_timeout = Some(timeout);
        self
    }

    /// How many probes must succeed to close the circuit. The default is 2.
    pub fn successes_to_close(mut self, successes: u32) -> Self {
        self.settings.successes_to_close = Some(successes);
        self
    }

    /// Makes the jitter repeatable.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Builds the breaker, or names the setting that cannot work.
    pub fn build(self) -> Result<Breaker, SettingError> {
        self.check()?;
        let circuit = Circuit::new(self.name, self.settings, self.seed, self.latencies);
        Ok(Breaker { circuit })
    }

    /// Says whether [`build`](Self::build) would succeed.
    pub fn check(&self) -> Result<(), SettingError> {
        self.settings.check()
    }

    /// Gives a running breaker these settings, as if it had been built with them. Its state stays.
    pub fn apply_to(self, breaker: &Breaker) -> Result<(), SettingError> {
        self.check()?;
        breaker.circuit.update(|state, now| {
            state.as_built = self.settings.clone();
            state.machine.retune(now, self.settings);
        });
        Ok(())
    }
}
