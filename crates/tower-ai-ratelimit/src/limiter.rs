use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::{Shared, lock};
use tower_ai_core::{Context, Deadline, Error, SettingError};

use crate::admission::{AdmissionRecord, BranchId, TRUNK};
use crate::place::PlaceInLine;
use crate::rules::Rules;
use crate::state::{LimiterInner, LimiterState, update};
use crate::store::Store;
use crate::{Cost, Limits, Permit, Quota, Settings, Status};

/// One set of quotas and its queue. Clones share them, and it works with or without tower.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower_ai_ratelimit::BoxError> {
/// use tower_ai_ratelimit::{Limiter, Limits, Outcome, Quota, Usage, Verdict};
///
/// let limiter = Limiter::builder("api", Limits::new().tokens(Quota::per_minute(1_000))).build()?;
/// let permit = limiter.acquire(600).await?;
/// permit.record(Outcome::new(Verdict::Success).with_usage(Usage::new(150, 50)));
/// assert_eq!(limiter.status().tokens_left, Some(800));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Limiter {
    pub(crate) core: Shared<LimiterInner>,
    pub(crate) branch: BranchId,
    /// A branch's own store, which is let go with its last clone.
    _pauses: Option<Arc<dyn Store>>,
}

impl Limiter {
    /// A limiter with the default queue. The name appears in its rejections and log events.
    ///
    /// A limit of zero refuses every call. [`builder`](Self::builder) reports it as a mistake, so
    /// prefer that for numbers read at run time.
    pub fn new(name: impl Into<Arc<str>>, limits: impl Into<Limits>) -> Self {
        Self::from_rules(name.into(), Rules::new(limits.into()), None)
    }

    pub(crate) fn from_rules(name: Arc<str>, rules: Rules, store: Option<Arc<dyn Store>>) -> Self {
        let state = LimiterState::new(Arc::new(rules));
        Self {
            core: Shared::new(LimiterInner::new(name, store, state)),
            branch: TRUNK,
            _pauses: None,
        }
    }

    /// A limiter that shares this one's limits and queue, but learns from its own replies.
    ///
    /// Use one for each kind of call that a service limits apart, such as chat and embeddings. A
    /// throttled reply then pauses only its own kind. Branches last as long as the limiter, so make
    /// each once.
    pub fn branch(&self) -> Self {
        Self {
            core: self.core.clone(),
            branch: lock(&self.core.state).machine.add_branch(),
            _pauses: None,
        }
    }

    /// A [`branch`](Self::branch) of a limiter that has a store. It shares its pauses through `pauses`.
    pub fn branch_with(&self, pauses: impl Store) -> Self {
        let (mut branch, pauses): (_, Arc<dyn Store>) = (self.branch(), Arc::new(pauses));
        let stores = &mut lock(&self.core.state).branch_stores;
        stores.retain(|(_, store)| store.strong_count() > 0);
        stores.push((branch.branch, Arc::downgrade(&pauses)));
        branch._pauses = Some(pauses);
        branch
    }

    /// The limiter's name.
    pub fn name(&self) -> &str {
        &self.core.name
    }

    /// Waits in line for one request and `cost` tokens. Dropping the future gives up the place.
    pub fn acquire(&self, cost: impl Into<Cost>) -> impl Future<Output = Result<Permit, Error>> {
        let (cost, context) = (cost.into(), Context::current());
        async move {
            if let Some(permit) = self.admit(cost, |permit| permit) {
                return Ok(permit);
            }
            let waited = async { self.join(cost, Deadline::current(), &context)?.wait().await };
            waited.await.map_err(|error| context.stamp(error))
        }
    }

    pub(crate) fn join(
        &self,
        cost: Cost,
        deadline: Option<Deadline>,
        context: &Context,
    ) -> Result<PlaceInLine, Error> {
        let core = self.core.local();
        PlaceInLine::take(core, self.branch, cost, deadline, context.patience())
    }

    /// Takes one request and `cost` tokens now, or says when to come back.
    ///
    /// It cannot ask a [`store`](crate::store), so it counts this process's calls alone.
    pub fn try_acquire(&self, cost: impl Into<Cost>) -> Result<Permit, Error> {
        let cost = cost.into();
        let core = self.core.local();
        let admitted = update(&core, |state, now| {
            let line = state.line.as_ref();
            let is_next =
                !line.is_some_and(|line| line.has_anyone_before(self.branch, cost.priority));
            match is_next && state.machine.is_free(now, self.branch, &cost) {
                true => {
                    state.admitted += 1;
                    Ok(state.machine.admit(now, self.branch, cost, false))
                }
                false => Err(state.dispatcher(now).refuse_at_once(self.branch, cost)),
            }
        });
        match admitted {
            Ok(receipt) => Ok(Permit::new(core, receipt)),
            Err(refused) => Err(Context::current().stamp(core.refuse(refused))),
        }
    }

    /// Admits a call that need not join the line. With a store to ask, every call must.
    ///
    /// The permit goes to `then`, since returning it would copy it.
    #[inline(always)]
    pub(crate) fn admit<T>(&self, cost: Cost, then: impl FnOnce(Option<Permit>) -> T) -> T {
        if self.core.store.is_some() {
            return then(None);
        }
        let core = self.core.local();
        // Read first, since it takes longer than all that is done under the lock.
        let now = Instant::now();
        let mut state = lock(&self.core.state);
        if state.is_clear && self.branch == TRUNK && state.machine.is_plainly_free(now, &cost) {
            let receipt = state.machine.admit_plain(now, cost);
            state.admitted += 1;
            drop(state);
            return then(Some(Permit::new(core, receipt)));
        }
        let receipt = self.admit_if_free(state, now, cost);
        then(receipt.map(|receipt| Permit::new(core, receipt)))
    }

    #[inline(never)]
    fn admit_if_free(
        &self,
        mut state: MutexGuard<'_, LimiterState>,
        now: Instant,
        cost: Cost,
    ) -> Option<AdmissionRecord> {
        let is_free = state.is_clear && state.machine.is_free(now, self.branch, &cost);
        state.admitted += u64::from(is_free);
        is_free.then(|| state.machine.admit(now, self.branch, cost, false))
    }

    /// The limits that were set.
    pub fn limits(&self) -> Arc<Limits> {
        Arc::clone(&lock(&self.core.state).rules.limits)
    }

    /// Changes the limits. What was spent stays spent, and waiters keep their places.
    pub fn set_limits(&self, limits: impl Into<Limits>) -> Result<(), SettingError> {
        let limits = limits.into();
        limits.check()?;
        update(&self.core.local(), |state, now| {
            let mut rules = Rules::clone(&state.rules);
            (rules.limits, state.is_changed) = (Arc::new(limits), true);
            state.set_rules(now, rules);
        });
        Ok(())
    }

    /// Lays `settings` over those that the limiter was built with, in place of any changes before.
    ///
    /// What was spent or learned stays, and waiters keep their places. On an error nothing changes.
    pub fn configure(&self, settings: &Settings) -> Result<(), SettingError> {
        settings.check()?;
        lock(&self.core.state).is_changed = true;
        self.retune(settings, |_| true);
        Ok(())
    }

    /// Says whether [`configure`](Self::configure) would take `settings`, and changes nothing.
    pub fn check(&self, settings: &Settings) -> Result<(), SettingError> {
        settings.check()
    }

    /// Takes settings that are known to be good, if `should` says so under the lock.
    pub(crate) fn retune(&self, settings: &Settings, should: impl FnOnce(&LimiterState) -> bool) {
        update(&self.core.local(), |state, now| {
            if should(state) {
                let rules = Rules::clone(&state.as_built).with(settings);
                self.core.ignores_hints.store(rules.ignores_hints, Relaxed);
                state.set_rules(now, rules);
            }
        });
    }

    /// Gives back the few KiB that each window keeps ready so that no call allocates. Use it for one
    /// limiter among many thousands.
    pub fn shrink_to_fit(&self) {
        lock(&self.core.state).machine.shrink_to_fit();
    }

    /// Stops this process's callers for `time`, in every branch, and sends no scout meanwhile.
    pub fn pause(&self, time: Duration) {
        update(&self.core.local(), |state, now| {
            (state.machine.all_branches()).for_each(|branch| branch.pause.set(now, time));
        });
    }

    /// What is left, and who waits.
    pub fn status(&self) -> Status {
        self.core.follow_stores();
        let mut state = lock(&self.core.state);
        let queued = state.queued();
        let oldest = state.line.as_ref().and_then(|line| line.oldest());
        Status {
            longest_wait: oldest.map(|joined| joined.elapsed()),
            admitted: state.admitted,
            rejected: self.core.rejections(),
            ..state.machine.status(Instant::now(), self.branch, queued)
        }
    }
}

/// A limiter called `rate limit` for one quota of requests.
impl From<Quota> for Limiter {
    fn from(quota: Quota) -> Self {
        Self::from(Limits::from(quota))
    }
}

/// A limiter called `rate limit`.
impl From<Limits> for Limiter {
    fn from(limits: Limits) -> Self {
        Self::new("rate limit", limits)
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter")
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}
