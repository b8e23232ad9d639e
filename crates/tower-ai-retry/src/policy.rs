use std::num::NonZeroU32;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tokio::time::Instant;
use tower_ai_core::kit::lock;
use tower_ai_core::{Context, Error, SettingError};

use crate::budget::BudgetBalance;
use crate::rules::RetryRules;
use crate::status::RetryJournal;
use crate::{Event, Settings, Status};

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
///
/// It waits for a spent quota without spending an attempt, never waits for a full queue, and waits
/// out an open circuit only with `wait_for_open_circuit`, or as far as the request would. While a
/// chain has another member to ask, a retry inside one member waits for no rejection, and for no hint
/// over 5 s. A hint is never undercut, and is lengthened by up to 25% so that waiters do not return
/// together. One past the deadline or `max_wait` is returned at once.
#[derive(Clone)]
pub struct RetryPolicy(pub(crate) Arc<PolicyInner>);

tower_ai_core::opaque_debug!(RetryPolicy);

pub(crate) struct PolicyInner {
    /// Tells its budget from the others that a request meets.
    number: NonZeroU32,
    name: Arc<str>,
    pub(crate) as_built: Mutex<RetryRules>,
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
            name: Arc::clone(&rules.name),
            as_built: Mutex::new(rules),
        }))
    }

    /// The policy's name.
    pub fn name(&self) -> &str {
        &self.0.name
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
        let new = Arc::new(self.rules_with(settings)?);
        let mut rules = lock(&self.0.rules);
        self.0.max_attempts.store(new.max_attempts(), Relaxed);
        if new.budget != rules.budget {
            self.0.budget.set_terms(new.budget);
        }
        *rules = new;
        Ok(())
    }

    /// Says whether [`configure`](Self::configure) would take `settings`, and changes nothing.
    pub fn check(&self, settings: &Settings) -> Result<(), SettingError> {
        self.rules_with(settings).map(drop)
    }

    fn rules_with(&self, settings: &Settings) -> Result<RetryRules, SettingError> {
        let mut rules = lock(&self.0.as_built).clone();
        settings.apply(&mut rules);
        rules.check().map(|()| rules)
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
