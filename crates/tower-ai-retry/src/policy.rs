use std::future::poll_fn;
use std::num::NonZeroU32;
use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tokio::time::{Instant, sleep};
use tower_ai_core::kit::lock;
use tower_ai_core::{BoxError, Classify, Context, Error, Plain, SettingError};

use crate::budget::BudgetBalance;
use crate::builder::RetryRules;
use crate::progress::{Next, Progress};
use crate::status::RetryJournal;
use crate::{Event, RetryPolicyBuilder, Settings, Status};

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
pub struct RetryPolicy(Arc<PolicyInner>);

tower_ai_core::opaque_debug!(RetryPolicy);

struct PolicyInner {
    /// Tells its budget from the others that a request meets.
    number: NonZeroU32,
    as_built: RetryRules,
    rules: Mutex<Arc<RetryRules>>,
    /// A copy of the one rule that healthy calls read.
    max_attempts: AtomicU32,
    budget: BudgetBalance,
    journal: RetryJournal,
    jitter: Mutex<fastrand::Rng>,
}

impl RetryPolicy {
    /// 3 attempts, 1 s doubling to 30 s with jitter, and a budget of 10% of requests plus 10.
    pub fn new() -> Self {
        Self::from_rules(RetryRules::default())
    }

    /// Starts from the defaults of [`new`](Self::new).
    pub fn builder() -> RetryPolicyBuilder {
        RetryPolicyBuilder(RetryRules::default())
    }

    pub(crate) fn from_rules(rules: RetryRules) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);

        let jitter = rules
            .seed
            .map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        let budget = BudgetBalance::default();
        budget.set_terms(rules.budget);
        Self(Arc::new(PolicyInner {
            number: NonZeroU32::MIN.saturating_add(MADE.fetch_add(1, Relaxed)),
            max_attempts: rules.max_attempts().into(),
            budget,
            journal: RetryJournal::new(&rules.name),
            jitter: Mutex::new(jitter),
            rules: Mutex::new(Arc::new(rules.clone())),
            as_built: rules,
        }))
    }

    /// The policy's name.
    pub fn name(&self) -> &str {
        &self.0.as_built.name
    }

    /// How many attempts a request has.
    pub fn max_attempts(&self) -> u32 {
        self.0.max_attempts.load(Relaxed)
    }

    /// The counts, and what is left of the budget.
    pub fn status(&self) -> Status {
        let budget = &self.0.budget;
        self.0.journal.status(budget.requests(), budget.left())
    }

    /// Calls `listener` for each retry and hedge, and for how they end.
    ///
    /// It runs on the request's own task, outside any lock, and may use the policy.
    pub fn on_event(&self, listener: impl Fn(&Event) + Send + Sync + 'static) {
        self.0.journal.listeners.add(listener);
    }

    /// Lays `settings` over those that the policy was built with, in place of any given here before.
    ///
    /// The counts stay, and so does what was spent of the budget. A request under way follows the new
    /// settings from its next failure. On an error nothing changes.
    pub fn configure(&self, settings: &Settings) -> Result<(), SettingError> {
        self.rules_with(settings)
            .map(|rules| self.set_rules(Arc::new(rules)))
    }

    /// Takes all of `other`'s settings, and keeps its own budget, counts and listeners.
    #[doc(hidden)]
    pub fn adopt(&self, other: &Self) {
        let rules = Arc::clone(&lock(&other.0.rules));
        self.set_rules(rules);
    }

    fn set_rules(&self, new: Arc<RetryRules>) {
        let mut rules = lock(&self.0.rules);
        self.0.max_attempts.store(new.max_attempts(), Relaxed);
        if new.budget != rules.budget {
            self.0.budget.set_terms(new.budget);
        }
        *rules = new;
    }

    /// Says whether [`configure`](Self::configure) would take `settings`, and changes nothing.
    pub fn check(&self, settings: &Settings) -> Result<(), SettingError> {
        self.rules_with(settings).map(drop)
    }

    fn rules_with(&self, settings: &Settings) -> Result<RetryRules, SettingError> {
        let mut rules = self.0.as_built.clone();
        settings.apply(&mut rules);
        rules.check().map(|()| rules)
    }

    /// Calls `attempt` until it succeeds or the policy gives up. Any `Err` is retried.
    ///
    /// `attempt` is a [boundary](Context): a rejection by a guard inside it is final.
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
        self.run_in(Context::new(), classifier, |_| attempt()).await
    }

    /// As [`run_with`](Self::run_with), for a guard whose attempts belong to this stack.
    #[doc(hidden)]
    pub async fn run_in<T, E, F>(
        &self,
        mut context: Context,
        classifier: impl Classify<(), T>,
        mut attempt: impl FnMut(Context) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, E>>,
        E: Into<BoxError>,
    {
        let is_new = self.start_request(&mut context);
        let mut judged = {
            let mut first = pin!(attempt(context));
            let result = poll_fn(|cx| context.watch(|| first.as_mut().poll(cx))).await;
            context.judge(&classifier, result)
        };
        self.first_attempt_ended(is_new);
        if judged.outcome.is_success() {
            return judged.result;
        }
        let mut progress = Progress::new(context, &classifier, &());
        loop {
            match progress.advance(self, &classifier, &(), judged) {
                Next::Return(result) => return result,
                Next::Sleep(wait) => sleep(wait).await,
            }
            if let Some(result) = progress.stop_if_spent(&classifier, &()) {
                return result;
            }
            let call = attempt(progress.start_attempt(self));
            let mut call = pin!(progress.bound(call));
            judged = poll_fn(|cx| progress.poll_attempt(&classifier, call.as_mut(), cx)).await;
        }
    }

    /// As [`run_with`](Self::run_with), for an async closure that borrows mutably.
    ///
    /// rustc cannot yet prove such a call `Send`. In a spawned task, lend the value to `run_with`
    /// through a `tokio::sync::Mutex`.
    ///
    /// ```
    /// # struct Connection;
    /// # impl Connection { async fn query(&mut self) -> std::io::Result<u32> { Ok(7) } }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower_ai_retry::Error> {
    /// use tower_ai_retry::{Plain, RetryPolicy};
    ///
    /// let (policy, mut connection) = (RetryPolicy::new(), Connection);
    /// let rows = policy.run_mut(Plain, async || connection.query().await).await?;
    /// # Ok(()) }
    /// ```
    pub async fn run_mut<T, E: Into<BoxError>>(
        &self,
        classifier: impl Classify<(), T>,
        attempt: impl AsyncFnMut() -> Result<T, E>,
    ) -> Result<T, Error> {
        let attempt = tokio::sync::Mutex::new(attempt);
        let in_turn = || async { (attempt.lock().await)().await };
        self.run_with(classifier, in_turn).await
    }

    pub(crate) fn rules(&self) -> Arc<RetryRules> {
        Arc::clone(&lock(&self.0.rules))
    }

    pub(crate) fn record(&self, event: Event) {
        self.0.journal.record(event);
    }

    /// Counts a request, unless a layer further out has done so in this same budget, and says
    /// whether it did.
    #[inline]
    pub(crate) fn count_request(&self, context: &mut Context) -> bool {
        let is_new = context.credit(self.0.number);
        if is_new {
            self.0.budget.request_started();
            self.0.journal.requests.increment();
        }
        is_new
    }

    /// As [`count_request`](Self::count_request), and makes `context` that of a first attempt.
    #[inline]
    pub(crate) fn start_request(&self, context: &mut Context) -> bool {
        *context = context.with_retries_left(self.retries_after(1));
        self.count_request(context)
    }

    /// How many attempts may follow the one with this number. None may while the budget is spent.
    #[inline]
    pub(crate) fn retries_after(&self, attempt: u32) -> u32 {
        match self.0.budget.has_a_retry() {
            true => self.0.max_attempts.load(Relaxed).saturating_sub(attempt),
            false => 0,
        }
    }

    #[inline]
    pub(crate) fn first_attempt_ended(&self, was_counted_here: bool) {
        if was_counted_here {
            self.0.budget.first_attempt_ended();
        }
    }

    /// Pays for an attempt that a chain makes itself, after `failure` or beside a slow call, if the
    /// rules and the budget allow it.
    #[doc(hidden)]
    pub fn pay_for_repeat(&self, failure: Option<&Error>) -> bool {
        let rules = self.rules();
        let rule = rules.retry_if.as_ref().zip(failure);
        rule.is_none_or(|(rule, error)| rule(&error.outcome(), Some(error))) && self.pay()
    }

    /// Pays for one extra attempt, if the budget can.
    pub(crate) fn pay(&self) -> bool {
        self.0.budget.withdraw(Instant::now())
    }

    pub(crate) fn refund(&self, retries: u32) {
        self.0.budget.refund(retries);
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
