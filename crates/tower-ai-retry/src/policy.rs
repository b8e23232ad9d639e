use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tokio::time::{Instant, sleep};
use tower_ai_core::kit::{Judged, lock};
use tower_ai_core::{BoxError, Classify, Error, Plain};

use crate::RetryPolicyBuilder;
use crate::budget::Budget;
use crate::builder::Settings;
use crate::progress::{Next, Progress};

/// Retry's settings and budget. Clones share the budget, and it works with or without tower.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower_ai_retry::BoxError> {
/// use std::time::Duration;
/// use tower_ai_retry::{Backoff, RetryPolicy};
///
/// let policy = RetryPolicy::builder()
///     .max_attempts(5)
///     .backoff(Backoff::constant(Duration::from_millis(50)))
///     .build()?;
///
/// let mut results = [Err("busy"), Err("busy"), Ok(42)].into_iter();
/// let answer = policy.run(|| std::future::ready(results.next().unwrap())).await?;
/// assert_eq!(answer, 42);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RetryPolicy(Arc<Inner>);

tower_ai_core::opaque_debug!(RetryPolicy);

struct Inner {
    settings: Settings,
    budget: Option<Budget>,
    /// Set once retry credits the budget, so that a hedge in the same stack does not do so too.
    credited_by_retry: AtomicBool,
    jitter: Mutex<fastrand::Rng>,
}

impl RetryPolicy {
    /// 3 attempts, 1 s doubling to 30 s with jitter, and a budget of 10% of requests plus 10.
    pub fn new() -> Self {
        Self::from_settings(Settings::default())
    }

    /// Starts from the defaults of [`new`](Self::new).
    pub fn builder() -> RetryPolicyBuilder {
        RetryPolicyBuilder(Settings::default())
    }

    pub(crate) fn from_settings(settings: Settings) -> Self {
        let jitter = settings
            .seed
            .map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        Self(Arc::new(Inner {
            budget: settings
                .budget
                .map(|(ratio, reserve)| Budget::new(ratio, reserve)),
            credited_by_retry: AtomicBool::new(false),
            jitter: Mutex::new(jitter),
            settings,
        }))
    }

    /// Calls `attempt` until it succeeds or the policy gives up. Any `Err` is retried.
    pub async fn run<T, E, F>(&self, attempt: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, E>>,
        E: Into<BoxError>,
    {
        self.run_with(Plain, attempt).await
    }

    /// Calls `attempt` until it succeeds or the policy gives up, as `classifier` judges it.
    pub async fn run_with<T, E, F>(
        &self,
        classifier: impl Classify<(), T>,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, E>>,
        E: Into<BoxError>,
    {
        let mut judged = Judged::new(&classifier, attempt().await);
        if judged.outcome.is_success() {
            self.credit_for_retry();
            return judged.result;
        }
        let mut progress = Progress::new(self, &classifier, &(), &mut judged);
        loop {
            match progress.advance(self, &classifier, &(), judged) {
                Next::Return(result) => return result,
                Next::Sleep(wait) => sleep(wait).await,
            }
            if let Some(result) = progress.stop_if_spent(&classifier, &()) {
                return result;
            }
            let mut call = pin!(progress.bound(attempt()));
            judged = poll_fn(|cx| progress.poll_attempt(&classifier, call.as_mut(), cx)).await;
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    #[inline]
    pub(crate) fn credit_for_retry(&self) {
        if !self.0.credited_by_retry.load(Relaxed) {
            self.0.credited_by_retry.store(true, Relaxed);
        }
        self.0.budget.iter().for_each(Budget::deposit);
    }

    pub(crate) fn credit_for_hedge(&self) {
        if !self.0.credited_by_retry.load(Relaxed) {
            self.0.budget.iter().for_each(Budget::deposit);
        }
    }

    /// Pays for one extra attempt, if the budget can.
    pub(crate) fn pay(&self) -> bool {
        self.0
            .budget
            .as_ref()
            .is_none_or(|budget| budget.withdraw(Instant::now()))
    }

    pub(crate) fn random(&self) -> f64 {
        lock(&self.0.jitter).f64()
    }
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self::new()
    }
}
