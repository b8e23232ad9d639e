use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tokio::time::{Instant, sleep};
use tower_ai_core::kit::{Judged, Situation, lock};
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
            budget: Budget::new(settings.budget),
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
        let first = {
            let (situation, mut first) = (self.start_request(), pin!(attempt()));
            poll_fn(|cx| situation.enter(|| first.as_mut().poll(cx))).await
        };
        let mut judged = Judged::new(&classifier, first);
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
            judged =
                poll_fn(|cx| progress.poll_attempt(self, &classifier, call.as_mut(), cx)).await;
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Counts a new request, unless a retry further out has done so in this same budget, and gives
    /// the situation of its first attempt.
    #[inline]
    pub(crate) fn start_request(&self) -> Situation {
        if !self.0.credited_by_retry.load(Relaxed) {
            self.0.credited_by_retry.store(true, Relaxed);
        }
        if Situation::current().credited != self.address() {
            self.0.budget.iter().for_each(Budget::request_started);
        }
        self.situation(1)
    }

    /// What the layers beneath should know of the attempt with this number.
    #[inline]
    pub(crate) fn situation(&self, attempt: u32) -> Situation {
        Situation {
            retry_follows: attempt < self.0.settings.max_attempts
                && self.0.budget.as_ref().is_none_or(Budget::has_a_retry),
            credited: self.address(),
            ..Situation::current()
        }
    }

    #[inline]
    fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    #[inline]
    pub(crate) fn credit_for_retry(&self) {
        self.0.budget.iter().for_each(Budget::first_attempt_ended);
    }

    /// Counts a new request that may be hedged, unless a retry layer counts them all.
    pub(crate) fn credit_for_hedge(&self) {
        if let Some(budget) = &self.0.budget
            && !self.0.credited_by_retry.load(Relaxed)
        {
            budget.request_started();
            budget.first_attempt_ended();
        }
    }

    /// Pays for one extra attempt, if the budget can.
    #[doc(hidden)]
    pub fn pay(&self) -> bool {
        self.0
            .budget
            .as_ref()
            .is_none_or(|budget| budget.withdraw(Instant::now()))
    }

    pub(crate) fn refund(&self, retries: u32) {
        self.0.budget.iter().for_each(|it| it.refund(retries));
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
