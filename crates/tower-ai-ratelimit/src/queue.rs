//! The wait in line of a call that cannot go at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::coop::unconstrained;
use tokio::time::Instant;
use tower_ai_core::kit::{Local, Within, after, lock};
use tower_ai_core::{Deadline, Error, Outcome, Patience, Rejection, Verdict};

use crate::limiter::Core;
use crate::machine::{Machine, SCOUT_EVERY};
use crate::store::{Refusal, Store};
use crate::{Cost, Permit};

/// How long a caller waits when another service could answer instead.
const BRIEF: Duration = Duration::from_secs(1);

/// The time allowed for the callers ahead to ask a store, however impatient this one is.
const STORE_GRACE: Duration = Duration::from_secs(1);

/// tokio's timers are this coarse, so a wait that ends later is as good as the deadline itself.
const TICK: Duration = Duration::from_millis(1);

/// A place in the queue's accounts, given up on drop. The line itself is joined at the first poll.
pub(crate) struct Place {
    core: Local<Core>,
    cost: Cost,
    joined: Instant,
    give_up: Instant,
}

enum Turn<T> {
    Go(T),
    WaitUntil(Instant),
}

impl Place {
    pub(crate) fn take(
        core: Local<Core>,
        cost: Cost,
        deadline: Option<Deadline>,
    ) -> Result<Self, Error> {
        follow_store(&core);
        let mut machine = lock(&core.machine);
        let now = Instant::now();
        check_fit(&core, &machine, cost)?;
        let patience = match deadline.map(|deadline| deadline.patience()) {
            None | Some(Patience::Full) => Duration::MAX,
            Some(Patience::Brief) if !machine.is_paused(now) => BRIEF,
            Some(_) => Duration::ZERO,
        };
        let left = deadline.map_or(Duration::MAX, |d| (d.instant() - now).saturating_sub(TICK));
        let left = left - machine.margin().min(left / 2);
        let allowed = core.settings.max_wait.min(patience).min(left);
        let soonest = machine.soonest_from_back(now, cost);
        if soonest > allowed {
            return Err(reject(&core, Rejection::QuotaSpent, soonest));
        }
        if machine.queued() >= core.settings.max_queue {
            return Err(reject(&core, Rejection::QueueFull, soonest));
        }
        machine.join_queue(cost);
        drop(machine);
        Ok(Self {
            core,
            cost,
            joined: now,
            give_up: after(now, allowed),
        })
    }

    pub(crate) async fn wait(self) -> Result<Permit, Error> {
        let store = self.core.settings.store.as_deref();
        let grace = if store.is_some() {
            STORE_GRACE
        } else {
            Duration::ZERO
        };
        // Unconstrained, since a task that tokio makes yield here would lose its place in line.
        let line = unconstrained(self.core.head.acquire());
        let Some(_head) = Within::new(Some(self.give_up.max(self.joined + grace)), line).await
        else {
            return Err(self.refusal());
        };
        loop {
            let changed = self.core.changed.notified();
            let turn = match store {
                Some(store) => self.turn_at(store).await?,
                None => self.turn(|machine, now| self.admit(machine, now))?,
            };
            match turn {
                Turn::Go(permit) => return Ok(permit),
                Turn::WaitUntil(until) => Within::new(Some(until), changed).await,
            };
        }
    }

    fn admit(&self, machine: &mut Machine, now: Instant) -> Permit {
        Permit::new(self.core.clone(), machine.admit(now, self.cost))
    }

    /// Asks the store once this process's own quotas allow the call.
    async fn turn_at(&self, store: &dyn Store) -> Result<Turn<Permit>, Error> {
        follow_store(&self.core);
        let ask = |machine: &mut Machine, now| {
            (Arc::clone(machine.limits()), machine.pause.is_learned(now))
        };
        let (limits, is_scout) = match self.turn(ask)? {
            Turn::Go(ask) => ask,
            Turn::WaitUntil(until) => {
                return Ok(Turn::WaitUntil(until.min(Instant::now() + BRIEF)));
            }
        };
        let answer = match is_scout {
            true => store.scout(&limits, self.cost.tokens),
            false => store.reserve(&limits, self.cost.tokens),
        };
        match answer.await {
            Ok(reservation) => match self.turn(|machine, now| self.admit(machine, now)) {
                Ok(Turn::Go(permit)) => Ok(Turn::Go(permit.sharing(reservation))),
                // A pause or a header came in meanwhile.
                other => {
                    reservation.cancel();
                    other
                }
            },
            Err(Refusal::Spent(wait)) => self.wait_for_store(wait).map(Turn::WaitUntil),
            Err(Refusal::Paused(time)) => {
                let mut machine = lock(&self.core.machine);
                let now = Instant::now();
                if is_scout {
                    machine.pause.scout_in(now, time.max(TICK));
                } else {
                    machine.pause.learn(now, time.max(TICK));
                    if time > SCOUT_EVERY {
                        // Only the store knows how old the pause is, so ask it for a turn at once.
                        machine.pause.scout_in(now, Duration::ZERO);
                    }
                }
                Ok(Turn::WaitUntil(now))
            }
            Err(Refusal::Unavailable) => Err(self.no_store()),
        }
    }

    /// What the head of the queue does next. If it may go, `go` runs under the same lock.
    fn turn<T>(&self, go: impl FnOnce(&mut Machine, Instant) -> T) -> Result<Turn<T>, Error> {
        let mut machine = lock(&self.core.machine);
        let now = Instant::now();
        check_fit(&self.core, &machine, self.cost)?;
        let wait = machine.wait(now, self.cost);
        if !wait.is_zero() {
            let soonest = machine.soonest_from_head(now, self.cost);
            if now >= self.give_up || after(now, soonest) > self.give_up {
                return Err(reject(&self.core, Rejection::QuotaSpent, wait));
            }
            let until = after(now, wait).min(self.give_up);
            machine.rate_freed = Some(until);
            return Ok(Turn::WaitUntil(until));
        }
        machine.rate_freed = machine.rate_freed.map(|freed| freed.min(now));
        if machine.has_place() {
            return Ok(Turn::Go(go(&mut machine, now)));
        }
        let since = machine
            .rate_freed
            .map_or(self.joined, |freed| freed.max(self.joined));
        let moved = machine.place_freed.map_or(since, |freed| freed.max(since));
        let give_up = after(since, self.core.settings.max_in_flight_wait)
            .min(after(moved, self.core.settings.max_in_flight_stall))
            .min(self.give_up);
        if now < give_up {
            Ok(Turn::WaitUntil(give_up))
        } else {
            Err(self.no_place(now))
        }
    }

    fn wait_for_store(&self, wait: Duration) -> Result<Instant, Error> {
        let now = Instant::now();
        let until = after(now, wait.max(TICK));
        if until > self.give_up {
            return Err(reject(&self.core, Rejection::QuotaSpent, wait));
        }
        lock(&self.core.machine).rate_freed = Some(until);
        // Other processes' refunds are not announced, so look again now and then.
        Ok(until.min(now + BRIEF))
    }

    /// The error for a caller who gives up before reaching the head.
    pub(crate) fn refusal(&self) -> Error {
        let mut machine = lock(&self.core.machine);
        let now = Instant::now();
        machine.leave_queue(self.cost);
        let wait = machine
            .soonest_from_back(now, self.cost)
            .max(machine.wait(now, self.cost));
        machine.join_queue(self.cost);
        if wait.is_zero() && !machine.has_place() {
            return self.no_place(now);
        }
        let head_waits = machine
            .rate_freed
            .map_or(Duration::ZERO, |freed| freed - now);
        reject(&self.core, Rejection::QuotaSpent, wait.max(head_waits))
    }

    fn no_store(&self) -> Error {
        let name = &self.core.settings.name;
        let message = format!("`{name}` cannot reach the store that holds its quota");
        let outcome = Outcome::rejected(Rejection::QueueFull).with_retry_after(Some(BRIEF));
        Error::new(outcome, message)
    }

    fn no_place(&self, now: Instant) -> Error {
        let (name, waited) = (&self.core.settings.name, now - self.joined);
        let message = format!("`{name}` is at its limit of calls in flight; waited {waited:.1?}");
        Error::new(Outcome::rejected(Rejection::QueueFull), message)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        lock(&self.core.machine).leave_queue(self.cost);
    }
}

/// Ends a long pause that another process's scout has disproved.
fn follow_store(core: &Core) {
    if let Some(store) = &core.settings.store
        && lock(&core.machine).pause.left(Instant::now()) > SCOUT_EVERY
        && store.has_resumed()
    {
        core.update(|machine, now| machine.pause.resume(now));
    }
}

fn reject(core: &Core, rejection: Rejection, wait: Duration) -> Error {
    let wait = Some(wait).filter(|wait| !wait.is_zero());
    Error::rejected(Arc::clone(&core.settings.name), rejection, wait)
}

fn check_fit(core: &Core, machine: &Machine, cost: Cost) -> Result<(), Error> {
    let (name, tokens) = (&core.settings.name, cost.tokens);
    let message = match machine.capacity() {
        Some(capacity) if tokens <= capacity => return Ok(()),
        Some(capacity) => {
            format!("a call of {tokens} tokens can never fit the `{name}` quota of {capacity}")
        }
        None => format!("`{name}` has a limit of zero, so no call can ever fit"),
    };
    Err(Error::new(Outcome::new(Verdict::Unfit).unsent(), message))
}
