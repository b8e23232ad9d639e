//! The callers who wait for quota. It is handed `now` and does no I/O.
//!
//! A semaphore's queue has one order, and moves only when the task at its head runs. Here waiters are
//! a plain list, so the order is a choice, and any caller's task can serve the others.
//!
//! Higher priority goes first. Within a priority, tenants [take turns](level). Within a
//! tenant the oldest goes first, unless there is a [flood](flood). Those modules have
//! worked examples, and [`serve`] has the rules for joining and leaving.

mod flood;
mod level;
pub(crate) mod pending;
mod serve;
pub(crate) mod waiter;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::task::Waker;

use tokio::time::Instant;
use tower_ai_core::Priority;

use crate::admission::{AdmissionRecord, Ahead, BranchId};
use crate::refusal::TurnedAway;
use flood::Flood;
use level::Level;
use pending::PendingShares;
pub(crate) use serve::{Dispatcher, NextLook};
use waiter::{LevelKey, Waiter, WaiterId};

#[derive(Debug, Default)]
pub(crate) struct Line {
    levels: BTreeMap<LevelKey, Level>,
    last_ticket: WaiterId,
    queued: usize,
    /// What was decided for waiters who are yet to be polled again.
    decided: HashMap<WaiterId, Result<AdmissionRecord, TurnedAway>>,
    /// To be woken once the lock is released.
    pub(crate) woken: Vec<Waker>,
    /// When the front of the line last stopped waiting for quota, or will: under `None` for a quota
    /// that all share, and under a branch for its own pause or learned quota.
    rate_freed: BTreeMap<Option<BranchId>, Instant>,
    pending: PendingShares,
}

impl Line {
    pub(crate) fn queued(&self) -> usize {
        self.queued
    }

    /// When the caller who has waited longest joined.
    pub(crate) fn oldest(&self) -> Option<Instant> {
        let oldest = self.levels.values().filter_map(Level::oldest);
        oldest.map(|(_, waiter)| waiter.joined).min()
    }

    /// Whether a call may skip the line if the limits allow it.
    pub(crate) fn is_clear(&self) -> bool {
        self.queued == 0 && !self.levels.values().any(|level| level.flood.is_flooded())
    }

    /// Goes back to first in, first out.
    pub(crate) fn end_floods(&mut self) {
        (self.levels.values_mut()).for_each(|level| level.flood = Flood::default());
    }

    /// Whether any waiter of this branch comes before a call of this priority.
    pub(crate) fn has_anyone_before(&self, branch: BranchId, priority: Priority) -> bool {
        let mut levels = self.levels.range(..=(Reverse(priority), branch));
        levels.any(|(&(_, other), level)| other == branch && level.len() > 0)
    }

    /// Those who are sure to go before a newcomer.
    fn ahead_of(&self, waiter: &Waiter) -> Ahead {
        let own = waiter.level();
        let levels = self
            .levels
            .range(..=own)
            .filter(|(key, _)| key.1 == waiter.branch);
        levels.fold(Ahead::default(), |sum, (&key, level)| {
            let ahead = match key == own {
                true => level.ahead_of(waiter.cost.tenant),
                false => level.all(),
            };
            Ahead {
                calls: sum.calls + ahead.calls,
                tokens: sum.tokens + ahead.tokens,
            }
        })
    }

    /// When `branch` last stopped waiting for quota, or will. A wait for a place in flight is counted
    /// from then.
    fn rate_freed(&self, branch: BranchId) -> Option<Instant> {
        let [shared, own] = [None, Some(branch)].map(|scope| self.rate_freed.get(&scope));
        shared.max(own).copied()
    }

    /// Nothing but a place in flight holds `branch` up now, whatever was expected.
    fn free_rate(&mut self, now: Instant, branch: BranchId) {
        for scope in [None, Some(branch)] {
            (self.rate_freed.entry(scope)).and_modify(|freed| *freed = now.min(*freed));
        }
    }

    fn level(&mut self, key: LevelKey) -> &mut Level {
        self.levels.entry(key).or_default()
    }

    fn insert(&mut self, ticket: WaiterId, waiter: Waiter) {
        self.queued += 1;
        self.level(waiter.level()).insert(ticket, waiter);
    }

    fn remove(&mut self, key: LevelKey, ticket: WaiterId) -> Option<Waiter> {
        let waiter = self.level(key).remove(ticket)?;
        self.queued -= 1;
        Some(waiter)
    }

    fn tell(
        &mut self,
        ticket: WaiterId,
        waiter: Waiter,
        decision: Result<AdmissionRecord, TurnedAway>,
    ) {
        self.decided.insert(ticket, decision);
        self.woken.extend(waiter.waker);
    }

    /// In a full queue, finds a waiter with less claim to a place than `newcomer`.
    fn most_dispensable(&self, newcomer: &Waiter) -> Option<(LevelKey, WaiterId)> {
        let own = newcomer.level();
        self.levels.iter().rev().find_map(|(&key, level)| {
            let longer_than = match key.0.cmp(&own.0) {
                std::cmp::Ordering::Greater => 0,
                _ if key == own => level.ahead_of(newcomer.cost.tenant).calls + 1,
                _ => return None,
            };
            Some((key, level.most_dispensable(longer_than)?))
        })
    }
}
