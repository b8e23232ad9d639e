//! Who joins the line, who leaves it, and who is served next.

use std::cmp::Reverse;
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::Instant;
use tower_ai_core::kit::after;
use tower_ai_core::{Deadline, Patience, Priority};

use super::Line;
use super::pending::ASK_AGAIN;
use super::waiter::{LevelKey, Waiter, WaiterId};
use crate::Cost;
use crate::admission::{AdmissionRecord, Ahead, BranchId, Ending, Settlement};
use crate::learned::stated::SCOUT_EVERY;
use crate::machine::QuotaMachine;
use crate::refusal::TurnedAway;
use crate::rules::Rules;
use crate::store::Refusal;

/// How long a caller waits when another service could answer instead.
const BRIEF: Duration = Duration::from_secs(1);

/// The time allowed for the callers ahead to ask a store, however impatient this one is.
const STORE_GRACE: Duration = Duration::from_secs(1);

/// tokio's timers are this coarse, so a wait that ends later is as good as the deadline itself.
const TICK: Duration = Duration::from_millis(1);

/// A task may take this long to run once woken. After that its charge is moved to when it does.
const LATE: Duration = Duration::from_millis(5);

/// A flood is spread over windows up to this long. A day's quota is not what makes a queue.
const FLOOD_WINDOW: Duration = Duration::from_secs(65);

/// A line and the accounts that it waits on, for the length of one lock.
pub(crate) struct Dispatcher<'a> {
    pub(crate) line: &'a mut Line,
    pub(crate) machine: &'a mut QuotaMachine,
    pub(crate) rules: &'a Rules,
    pub(crate) now: Instant,
}

/// When the line should be served again if nothing else happens, and on whose timers.
pub(crate) struct NextLook {
    pub(crate) at: Instant,
    pub(crate) ticket: WaiterId,
    pub(crate) runtime: Option<Handle>,
}

enum Decision {
    Go,
    Refuse(TurnedAway),
    /// Only the waiter's own branch is held up, so others may pass it.
    BranchWaits(Instant),
    AllWait(Instant),
}

impl Dispatcher<'_> {
    /// Takes a place in line, or says why there is none.
    pub(crate) fn join(
        &mut self,
        branch: BranchId,
        cost: Cost,
        deadline: Option<Deadline>,
        patience: Patience,
    ) -> Result<(WaiterId, Waiter), TurnedAway> {
        let (now, waiter) = (self.now, self.newcomer(branch, cost, deadline, patience));
        self.check_fit(&cost)?;
        self.line.level(waiter.level()).came(now, &waiter);
        let ahead = self.line.ahead_of(&waiter);
        let soonest = self.soonest(&waiter, ahead);
        let refused = if after(now, soonest) > waiter.give_up {
            TurnedAway::QuotaSpent(soonest)
        } else if self.line.queued < self.rules.max_queue || self.make_room(&waiter) {
            // Too rough a guess to refuse anyone on, but it shows a flood a whole wait sooner.
            if self.machine.branch(branch).time_to_place(ahead.calls) > waiter.patience() {
                self.count_loss(&waiter);
            }
            self.line.last_ticket += 1;
            self.line.insert(self.line.last_ticket, waiter.clone());
            return Ok((self.line.last_ticket, waiter));
        } else {
            TurnedAway::QueueFull(soonest)
        };
        self.count_loss(&waiter);
        Err(refused)
    }

    fn newcomer(
        &mut self,
        branch: BranchId,
        cost: Cost,
        deadline: Option<Deadline>,
        patience: Patience,
    ) -> Waiter {
        let (now, learned) = (self.now, self.machine.branch(branch));
        let patience = match patience {
            Patience::Full => Duration::MAX,
            // It is in no hurry, so it does not spill to a service that may be dearer.
            Patience::Brief if cost.priority == Priority::Background => Duration::MAX,
            Patience::Brief if !learned.is_paused(now) => BRIEF,
            _ => Duration::ZERO,
        };
        // Time for the call itself, or the quota would go to calls that their deadlines then cut.
        let margin = learned
            .latency
            .saturating_mul(if self.line.queued > 0 { 2 } else { 1 });
        let left = deadline.map_or(Duration::MAX, |it| it.remaining().saturating_sub(TICK));
        let allowed = self
            .rules
            .max_wait
            .min(patience)
            .min(deadline.map_or(Duration::MAX, |it| it.longest_wait()))
            .min(left - margin.min(left / 2));
        Waiter {
            cost,
            branch,
            joined: now,
            give_up: after(now, allowed),
            is_committed: patience == Duration::MAX && !allowed.is_zero(),
            was_late: false,
            waker: None,
            runtime: None,
        }
    }

    /// Why a call that will not wait cannot go now.
    pub(crate) fn refuse_at_once(&mut self, branch: BranchId, cost: Cost) -> TurnedAway {
        let waiter = self.newcomer(branch, cost, None, Patience::Full);
        (self.check_fit(&cost).err()).unwrap_or_else(|| self.why_not(&waiter))
    }

    fn check_fit(&self, cost: &Cost) -> Result<(), TurnedAway> {
        match self.machine.misfit(cost) {
            Some((tokens, capacity)) => Err(TurnedAway::NeverFits { tokens, capacity }),
            None => Ok(()),
        }
    }

    fn make_room(&mut self, newcomer: &Waiter) -> bool {
        let dispensable = self.line.most_dispensable(newcomer);
        if let Some((key, ticket)) = dispensable {
            self.refuse(key, ticket, TurnedAway::QueueFull(Duration::ZERO));
        }
        dispensable.is_some()
    }

    fn soonest(&mut self, waiter: &Waiter, ahead: Ahead) -> Duration {
        let soonest = self
            .machine
            .soonest(self.now, waiter.branch, &waiter.cost, ahead);
        soonest.max(self.line.pending.spent(self.now).0)
    }

    /// When the waiter stops waiting, whatever for.
    pub(crate) fn expiry(&self, waiter: &Waiter) -> Instant {
        match self.rules.asks_store {
            true => waiter.give_up.max(waiter.joined + STORE_GRACE),
            false => waiter.give_up,
        }
    }

    /// What was decided for a waiter. If its time is up, that decides it.
    pub(crate) fn poll(
        &mut self,
        ticket: WaiterId,
        waiter: &Waiter,
        waker: &Waker,
    ) -> Poll<Result<AdmissionRecord, TurnedAway>> {
        let level = self.line.level(waiter.level());
        if let Some(listed) = level.get(ticket) {
            // It is running, so a decision made now need not wake it.
            (listed.waker, listed.runtime) = (None, Handle::try_current().ok());
            level.mark_polled(ticket, waiter.cost.tenant);
            self.serve();
        }
        if let Some(decision) = self.line.decided.remove(&ticket) {
            return Poll::Ready(decision);
        }
        if self.now >= self.expiry(waiter) {
            self.leave(ticket, waiter);
            return Poll::Ready(Err(self.why_not(waiter)));
        }
        if let Some(listed) = self.line.level(waiter.level()).get(ticket) {
            listed.waker = Some(waker.clone());
        }
        Poll::Pending
    }

    /// Takes a waiter out, and gives back a share that it has not collected.
    pub(crate) fn leave(&mut self, ticket: WaiterId, waiter: &Waiter) {
        if self.line.remove(waiter.level(), ticket).is_some() {
            // Whatever it was allowed, this is how long it was ready to wait.
            let give_up = waiter.give_up.min(self.now);
            self.count_loss(&Waiter {
                give_up,
                ..waiter.clone()
            });
        } else if let Some(Ok(receipt)) = self.line.decided.remove(&ticket) {
            self.give_back(ticket, &receipt);
        }
    }

    /// A call was dropped unanswered. If that was sooner than answers come, its caller was admitted too
    /// late. Until an answer has been timed, a permit that is held by hand may just be finished with.
    pub(crate) fn dropped(&mut self, receipt: &AdmissionRecord, is_from_layer: bool) {
        let (now, cost) = (self.now, receipt.cost);
        let was_too_late = match self.machine.branch(receipt.branch).latency {
            Duration::ZERO => is_from_layer,
            latency => receipt.ending == Ending::Abandoned && now - receipt.at < latency,
        };
        let level = self.line.level((Reverse(cost.priority), receipt.branch));
        if let Some((_, oldest)) = level
            .oldest()
            .filter(|_| self.rules.sheds() && was_too_late)
        {
            // It came at about the same time as whoever has now waited longest.
            let patience = now - oldest.joined;
            level.flood.unserve();
            level.lost(now, cost.tenant, patience);
        }
    }

    pub(crate) fn give_back(&mut self, ticket: WaiterId, receipt: &AdmissionRecord) {
        self.line.pending.passed(ticket, false);
        self.machine.settle(self.now, receipt, Settlement::Cancel);
    }

    /// Says whether a share that is about to be used still holds. If not, the waiter is back in line.
    pub(crate) fn confirm(
        &mut self,
        ticket: WaiterId,
        waiter: &Waiter,
        receipt: &mut AdmissionRecord,
    ) -> bool {
        let holds = match self.now - receipt.at > LATE {
            true => self.machine.renew(self.now, receipt),
            false => !self.machine.is_stopped(self.now, receipt),
        };
        if holds {
            self.line.pending.passed(ticket, true);
        } else {
            let late = Waiter {
                was_late: true,
                ..waiter.clone()
            };
            self.put_back(ticket, late, receipt);
        }
        holds
    }

    fn put_back(&mut self, ticket: WaiterId, waiter: Waiter, receipt: &AdmissionRecord) {
        self.give_back(ticket, receipt);
        self.line.level(waiter.level()).flood.unserve();
        self.line.insert(ticket, waiter);
    }

    /// Takes in a store's refusal of a call that this process's own quotas allowed.
    pub(crate) fn store_refused(
        &mut self,
        ticket: WaiterId,
        waiter: &Waiter,
        receipt: &AdmissionRecord,
        refusal: Refusal,
    ) {
        let now = self.now;
        self.put_back(ticket, waiter.clone(), receipt);
        let branch = self.machine.branch(waiter.branch);
        match refusal {
            Refusal::Paused(time) if receipt.is_scout => branch.scout_in(now, time.max(TICK)),
            Refusal::Paused(time) => {
                branch.learn_pause(now, time.max(TICK));
                if time > SCOUT_EVERY {
                    // Only the store knows how old the pause is, so ask it for a turn at once.
                    branch.scout_in(now, Duration::ZERO);
                }
            }
            Refusal::Spent(wait) => match after(now, wait.max(TICK)) {
                has_room if has_room <= waiter.give_up => {
                    self.line.pending.store_is_spent(now, has_room)
                }
                _ => self.refuse(waiter.level(), ticket, TurnedAway::QuotaSpent(wait)),
            },
            Refusal::Unavailable => self.refuse(waiter.level(), ticket, TurnedAway::NoStore),
        }
    }

    /// Serves or refuses every waiter who need wait no longer.
    pub(crate) fn serve(&mut self) -> Option<NextLook> {
        while self.line.queued > 0 {
            if let Err(next_look) = self.serve_one() {
                return next_look;
            }
        }
        None
    }

    /// Fails with the time to try again, once nobody can be served or refused.
    fn serve_one(&mut self) -> Result<(), Option<NextLook>> {
        let mut keys: Vec<_> = self.line.levels.keys().copied().collect();
        keys.sort_by_key(|key| (key.0, self.line.levels[key].last_served));
        let (mut held_up, mut next_look) = (Vec::new(), None::<NextLook>);
        for key in keys {
            let next = self.line.levels[&key]
                .next()
                .filter(|_| !held_up.contains(&key.1));
            let Some((ticket, waiter)) = next.map(|(ticket, waiter)| (ticket, waiter.clone()))
            else {
                continue;
            };
            let (at, blocks_all) = match self.decide(&waiter) {
                Decision::Go => {
                    self.admit(key, ticket);
                    return Ok(());
                }
                Decision::Refuse(refused) => {
                    self.refuse(key, ticket, refused);
                    return Ok(());
                }
                Decision::BranchWaits(until) => (until, false),
                Decision::AllWait(until) => (until, true),
            };
            if next_look.as_ref().is_none_or(|sooner| at < sooner.at) {
                let runtime = waiter.runtime;
                next_look = Some(NextLook {
                    at,
                    ticket,
                    runtime,
                });
            }
            if blocks_all {
                break;
            }
            held_up.push(key.1);
        }
        Err(next_look)
    }

    fn decide(&mut self, waiter: &Waiter) -> Decision {
        let (now, cost) = (self.now, &waiter.cost);
        if let Err(refused) = self.check_fit(cost) {
            return Decision::Refuse(refused);
        }
        if now > after(self.expiry(waiter), 2 * LATE) {
            return Decision::Refuse(self.why_not(waiter));
        }
        let (has_room_in, ask_again_in) = self.line.pending.spent(now);
        let own = self
            .machine
            .branch(waiter.branch)
            .wait(now, cost)
            .max(self.even_wait(waiter));
        let wait = own
            .max(self.machine.quota_wait(now, cost))
            .max(ask_again_in);
        if !wait.is_zero() {
            let soonest = self.soonest(waiter, Ahead::default());
            if now >= waiter.give_up || after(now, soonest) > waiter.give_up {
                return Decision::Refuse(TurnedAway::QuotaSpent(wait.max(soonest)));
            }
            self.line.level(waiter.level()).lacks_tokens =
                self.machine.lacks_tokens(now, waiter.branch, cost);
            let held_branch = (!own.is_zero()).then_some(waiter.branch);
            (self.line.rate_freed).insert(held_branch, after(now, wait.max(has_room_in)));
            // Nothing announces that another process has ended a pause.
            let look_again_in = match self.rules.asks_store {
                true => wait.min(ASK_AGAIN),
                false => wait,
            };
            // If nobody polls this waiter, only the alarm can take it out of the others' way.
            let until = after(now, look_again_in).min(waiter.give_up);
            return if own.is_zero() {
                Decision::AllWait(until)
            } else {
                Decision::BranchWaits(until)
            };
        }
        self.line.free_rate(now, waiter.branch);
        if !self.machine.has_place() || !self.machine.branch(waiter.branch).has_place() {
            return self.wait_for_place(waiter);
        }
        self.line
            .pending
            .held_until(now)
            .map_or(Decision::Go, Decision::AllWait)
    }

    /// Order alone cannot help anyone once a strict window is spent, so those who could spend it
    /// all at once are spread over it.
    fn even_wait(&mut self, waiter: &Waiter) -> Duration {
        let longest = match waiter.cost.priority {
            Priority::Background => Duration::MAX,
            _ if self.line.level(waiter.level()).flood.is_flooded() => FLOOD_WINDOW,
            _ => return Duration::ZERO,
        };
        self.machine.even_wait(self.now, waiter.branch, longest)
    }

    /// Refuses all who have waited as long as they may for a place in flight, `next` last.
    fn wait_for_place(&mut self, next: &Waiter) -> Decision {
        let blocks_all = !self.machine.has_place();
        let mut until = self.stops_waiting_for_place(next);
        let keys: Vec<_> = self.line.levels.keys().copied().collect();
        for key in keys
            .into_iter()
            .filter(|key| blocks_all || key.1 == next.branch)
        {
            while let Some((ticket, oldest)) = self.line.levels[&key].oldest() {
                let (stops, waited) = (
                    self.stops_waiting_for_place(oldest),
                    self.now - oldest.joined,
                );
                if self.now < stops {
                    until = until.min(stops);
                    break;
                }
                self.refuse(key, ticket, TurnedAway::NoPlace(waited));
            }
        }
        match blocks_all {
            _ if until <= self.now => Decision::Refuse(TurnedAway::NoPlace(self.now - next.joined)),
            true => Decision::AllWait(until),
            false => Decision::BranchWaits(until),
        }
    }

    fn stops_waiting_for_place(&self, waiter: &Waiter) -> Instant {
        let since = self
            .line
            .rate_freed(waiter.branch)
            .map_or(waiter.joined, |freed| freed.max(waiter.joined));
        let moved = self
            .machine
            .place_freed
            .map_or(since, |freed| freed.max(since));
        after(since, self.rules.max_in_flight_wait)
            .min(after(moved, self.rules.max_in_flight_stall))
            .min(waiter.give_up)
    }

    fn admit(&mut self, key: LevelKey, ticket: WaiterId) {
        let (now, mut stale) = (self.now, Vec::new());
        if let Some(waiter) = self.line.level(key).serve(now, ticket, &mut stale) {
            self.line.queued -= 1;
            if self.rules.asks_store {
                self.line.pending.let_ask(now);
            }
            if waiter.was_late {
                self.line.pending.hold_for(now, ticket);
            }
            let receipt = self.machine.admit(now, waiter.branch, waiter.cost, true);
            self.line.tell(ticket, waiter, Ok(receipt));
        }
        for ticket in stale {
            if let Some(waiter) = self.line.remove(key, ticket) {
                let waited = now - waiter.joined;
                self.line
                    .tell(ticket, waiter, Err(TurnedAway::Overloaded(waited)));
            }
        }
    }

    fn refuse(&mut self, key: LevelKey, ticket: WaiterId, refused: TurnedAway) {
        if let Some(waiter) = self.line.remove(key, ticket) {
            if !matches!(refused, TurnedAway::NeverFits { .. } | TurnedAway::NoStore) {
                self.count_loss(&waiter);
            }
            self.line.tell(ticket, waiter, Err(refused));
        }
    }

    /// A pause loses callers however few they are, so it says nothing about demand.
    fn count_loss(&mut self, waiter: &Waiter) {
        let is_paused = self.machine.branch(waiter.branch).is_paused(self.now);
        if self.rules.sheds() && waiter.is_committed && !is_paused {
            let level = self.line.level(waiter.level());
            level.lost(self.now, waiter.cost.tenant, waiter.patience());
        }
    }

    /// The reason to give a caller who can wait no longer.
    fn why_not(&mut self, waiter: &Waiter) -> TurnedAway {
        let (now, waited) = (self.now, self.now - waiter.joined);
        let wait = (self.soonest(waiter, self.line.ahead_of(waiter)))
            .max(self.machine.wait(now, waiter.branch, &waiter.cost))
            .max(self.even_wait(waiter));
        let has_place = self.machine.has_place() && self.machine.branch(waiter.branch).has_place();
        // The wait of the line's front says nothing to a caller who is not behind it.
        let is_behind = (self.line).has_anyone_before(waiter.branch, waiter.cost.priority)
            || (wait.is_zero() && self.line.queued > 0);
        let front_goes = self.line.rate_freed(waiter.branch).filter(|_| is_behind);
        let front_waits = front_goes.map_or(Duration::ZERO, |freed| freed - now);
        match wait.max(front_waits) {
            _ if wait.is_zero() && !has_place => TurnedAway::NoPlace(waited),
            Duration::ZERO if self.rules.asks_store => TurnedAway::SlowStore(waited),
            wait => TurnedAway::QuotaSpent(wait),
        }
    }
}
