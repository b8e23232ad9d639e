use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;
use tower_ai_core::kit::{Shared, lock};
use tower_ai_core::{Deadline, Error, Patience, SettingError};

use crate::builder::Settings;
use crate::machine::Machine;
use crate::queue::Place;
use crate::{Cost, LimiterBuilder, Limits, Permit, Quota};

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
    pub(crate) core: Shared<Core>,
}

pub(crate) struct Core {
    pub(crate) settings: Settings,
    pub(crate) machine: Mutex<Machine>,
    /// One permit, handed on in order: its holder is the head of the queue.
    pub(crate) head: Semaphore,
    /// Tells the head that room may have come early.
    pub(crate) changed: Notify,
}

/// A snapshot of a limiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Requests left in the tightest quota, configured or learned.
    pub requests_left: Option<u64>,
    /// Tokens left in the tightest quota, configured or learned.
    pub tokens_left: Option<u64>,
    /// Calls in flight, where they are capped.
    pub in_flight: Option<u64>,
    /// Callers waiting.
    pub queued: usize,
    /// How much longer a pause lasts.
    pub paused_for: Option<Duration>,
}

impl Core {
    /// Runs `change` under the lock, and has the head of the queue look again.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Machine, Instant) -> T) -> T {
        let mut machine = lock(&self.machine);
        let output = change(&mut machine, Instant::now());
        let someone_waits = machine.queued() > 0;
        drop(machine);
        if someone_waits {
            self.changed.notify_waiters();
        }
        output
    }
}

impl Limiter {
    /// A limiter with the default queue. The name appears in its rejections and log events.
    ///
    /// A limit of zero refuses every call. [`builder`](Self::builder) reports it as a mistake, so
    /// prefer that for numbers read at run time.
    pub fn new(name: impl Into<Arc<str>>, limits: impl Into<Limits>) -> Self {
        Self::builder(name, limits).build_unchecked()
    }

    /// Starts from the defaults of [`new`](Self::new).
    pub fn builder(name: impl Into<Arc<str>>, limits: impl Into<Limits>) -> LimiterBuilder {
        LimiterBuilder::new(name.into(), limits.into())
    }

    pub(crate) fn from_settings(settings: Settings, limits: Limits) -> Self {
        let mut machine = Machine::default();
        machine.set_limits(Instant::now(), limits);
        let machine = Mutex::new(machine);
        let core = Core {
            settings,
            machine,
            head: Semaphore::new(1),
            changed: Notify::new(),
        };
        Self {
            core: Shared::new(core),
        }
    }

    /// The limiter's name.
    pub fn name(&self) -> &str {
        &self.core.settings.name
    }

    /// Waits in line for one request and `cost` tokens. Dropping the future gives up the place.
    pub async fn acquire(&self, cost: impl Into<Cost>) -> Result<Permit, Error> {
        let cost = cost.into();
        match self.admit(cost) {
            Some(permit) => Ok(permit),
            None => {
                Place::take(self.core.local(), cost, Deadline::current())?
                    .wait()
                    .await
            }
        }
    }

    /// Takes one request and `cost` tokens now, or says when to come back.
    ///
    /// It cannot ask a [`store`](crate::store), so it counts this process's calls alone.
    pub fn try_acquire(&self, cost: impl Into<Cost>) -> Result<Permit, Error> {
        let cost = cost.into();
        if let Some(permit) = self.admit_locally(cost) {
            return Ok(permit);
        }
        let impatient = Deadline::after(Duration::ZERO).with_patience(Patience::None);
        Err(Place::take(self.core.local(), cost, Some(impatient))?.refusal())
    }

    /// Admits a call that need not join the line. With a store to ask, every call must.
    #[inline(always)]
    pub(crate) fn admit(&self, cost: Cost) -> Option<Permit> {
        if self.core.settings.store.is_some() {
            return None;
        }
        self.admit_locally(cost)
    }

    #[inline(always)]
    fn admit_locally(&self, cost: Cost) -> Option<Permit> {
        let core = self.core.local();
        // Read first, since it takes longer than all that is done under the lock.
        let now = Instant::now();
        let mut machine = lock(&self.core.machine);
        if !machine.is_free(now, cost) {
            return None;
        }
        let receipt = machine.admit(now, cost);
        drop(machine);
        Some(Permit::new(core, receipt))
    }

    /// Changes the limits. What was spent stays spent, and waiters keep their places.
    pub fn set_limits(&self, limits: impl Into<Limits>) -> Result<(), SettingError> {
        let limits = limits.into();
        limits.check()?;
        self.core
            .update(|machine, now| machine.set_limits(now, limits));
        Ok(())
    }

    /// Stops this process's callers for `time`, and sends no scout meanwhile.
    pub fn pause(&self, time: Duration) {
        self.core
            .update(|machine, now| machine.pause.set(now, time));
    }

    /// What is left, and who waits.
    pub fn status(&self) -> Status {
        lock(&self.core.machine).status(Instant::now())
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
