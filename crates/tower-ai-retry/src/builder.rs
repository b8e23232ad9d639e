use std::sync::Arc;
use std::time::Duration;

use tower_ai_core::kit::lock;
use tower_ai_core::{Error, Outcome, SettingError};

use crate::rules::RetryRules;
use crate::{Backoff, Budget, Jitter, RetryPolicy, Settings};

/// The settings of a [`RetryPolicy`].
#[derive(Clone)]
#[must_use]
pub struct RetryPolicyBuilder(pub(crate) RetryRules);

tower_ai_core::opaque_debug!(RetryPolicyBuilder);

impl RetryPolicyBuilder {
    /// The name in its log events and metrics. The default is `retry`.
    pub fn name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.0.name = name.into();
        self
    }

    /// Takes each of `settings` that is set, as if its own method had been called.
    pub fn settings(mut self, settings: &Settings) -> Self {
        settings.apply(&mut self.0);
        self
    }

    /// How many attempts a request gets, the first included. The default is 3.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.0.max_attempts = Some(attempts);
        self
    }

    /// The delays between attempts. The default is 1 s, doubling to 30 s.
    ///
    /// A service's own hint replaces the backoff and ignores its cap. It is never undercut, and is
    /// lengthened at random by up to 25%.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.0.backoff = backoff;
        self
    }

    /// How delays are randomised. The default is [`Jitter::Proportional`].
    pub fn jitter(mut self, jitter: Jitter) -> Self {
        self.0.jitter = jitter;
        self
    }

    /// How long one request may sleep in all. The default is 60 s.
    ///
    /// If the next wait would pass this or the deadline, the failure is returned at once.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.0.max_wait = Some(wait);
        self
    }

    /// Allows `ratio` retries for each request, plus a `reserve`.
    ///
    /// The reserve starts full, and is also the most that healthy traffic saves up. It regains one
    /// retry for every 10 s in which none is asked for.
    ///
    /// The default is 0.1 and 10, with two differences: the retries of a request that ends well are
    /// given back with two more, and a quarter of the last minute's requests can be saved up.
    pub fn budget(mut self, ratio: f64, reserve: u32) -> Self {
        self.0.budget = Budget::Fixed { ratio, reserve };
        self
    }

    /// Lets every request use all its attempts, so an outage multiplies the traffic.
    pub fn no_budget(mut self) -> Self {
        self.0.budget = Budget::Unlimited;
        self
    }

    /// Sleeps until an open circuit admits probes, spending no attempt, instead of failing at once.
    pub fn wait_for_open_circuit(mut self) -> Self {
        self.0.wait_for_open_circuit = true;
        self
    }

    /// Retries only the failures for which `rule` holds. It gets the error, if the failure is one.
    ///
    /// To retry more than the verdicts allow, have the classifier say so with
    /// [`Outcome::with_retryable`].
    pub fn retry_if(
        mut self,
        rule: impl Fn(&Outcome, Option<&Error>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.0.retry_if = Some(Arc::new(rule));
        self
    }

    /// Makes the jitter repeatable. Each request still draws its own.
    pub fn seed(mut self, seed: u64) -> Self {
        self.0.seed = Some(seed);
        self
    }

    /// Builds the policy, or names the setting that cannot work.
    pub fn build(self) -> Result<RetryPolicy, SettingError> {
        self.0.check()?;
        Ok(RetryPolicy::from_rules(self.0))
    }

    /// Gives a running policy these settings, as if it had been built with them. Its name, counts and
    /// what was spent of its budget stay.
    pub fn apply_to(self, policy: &RetryPolicy) -> Result<(), SettingError> {
        self.0.check()?;
        *lock(&policy.0.as_built) = self.0;
        policy.configure(&Settings::default())
    }
}

impl RetryPolicy {
    /// Starts from the defaults of [`new`](Self::new).
    pub fn builder() -> RetryPolicyBuilder {
        RetryPolicyBuilder(RetryRules::default())
    }
}
