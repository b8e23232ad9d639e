//! The waiters of one priority, and whose turn it is among them.
//!
//! Each tenant has a lane. A lane's next call is due when the level's clock has advanced by that
//! call's weight, and serving a call moves the clock to its due time. So lanes get equal parts of
//! what is scarce: while tokens are, a lane of 100-token calls goes ten times for each turn of a
//! lane of 1,000-token calls. This is self-clocked fair queueing.
//!
//! In a [flood](super::flood), only the lanes that cause it are served freshest first and lose
//! their stale waiters. A tenant who asks for less than its part keeps its order and its patience.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::flood::{Flood, Flow, RoundEnd, STALE};
use super::{Waiter, WaiterId};
use crate::Cost;
use crate::machine::Ahead;

/// The weight of a call of average size.
const AVERAGE: f64 = 1024.0;

/// A lane that has lost this many callers takes part in a flood. One or two may just have hung up.
const LANE_LOSSES: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct Level {
    /// Oldest first, as tickets are given out in order.
    waiters: BTreeMap<WaiterId, Waiter>,
    lanes: HashMap<u32, Lane>,
    /// The lanes with someone to serve, by when they are due.
    turns: BTreeSet<LaneTurn>,
    clock: u64,
    tokens: u128,
    mean_tokens: f64,
    pub(super) lacks_tokens: bool,
    pub(super) is_serving_stale: bool,
    pub(super) flood: Flood,
    pub(super) last_served: Option<Instant>,
}

/// A due time, a ticket that breaks ties, and the tenant.
type LaneTurn = (u64, WaiterId, u32);

#[derive(Debug, Default)]
struct Lane {
    /// Those who have been polled. The others are only counted.
    present: BTreeSet<WaiterId>,
    all: Ahead,
    turn: Option<LaneTurn>,
    flow: Flow,
    losses: u32,
}

impl Lane {
    fn overflows(&self) -> bool {
        self.losses >= LANE_LOSSES
    }
}

impl Level {
    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn all(&self) -> Ahead {
        Ahead {
            calls: self.len(),
            tokens: self.tokens,
        }
    }

    pub(super) fn get(&mut self, ticket: WaiterId) -> Option<&mut Waiter> {
        self.waiters.get_mut(&ticket)
    }

    pub(super) fn oldest(&self) -> Option<(WaiterId, &Waiter)> {
        self.waiters
            .first_key_value()
            .map(|(&ticket, waiter)| (ticket, waiter))
    }

    /// Nearly every waiter is a tenant of its own, so turns are no better than first in, first out.
    fn is_crowd(&self) -> bool {
        self.lanes.len() > 10 && self.len() < 2 * self.lanes.len()
    }

    fn is_freshest_first(&self, lane: &Lane) -> bool {
        self.flood.is_flooded() && (lane.overflows() || self.lanes.len() == 1 || self.is_crowd())
    }

    /// Those who are sure to go before a newcomer.
    pub(super) fn ahead_of(&self, tenant: u32) -> Ahead {
        let lane = self
            .lanes
            .get(&tenant)
            .filter(|lane| !self.is_freshest_first(lane));
        lane.map(|lane| lane.all).unwrap_or_default()
    }

    pub(super) fn came(&mut self, now: Instant, tenant: u32) {
        self.flood.came(now, self.len());
        if let Some(lane) = self.lanes.get_mut(&tenant) {
            lane.flow.came += 1;
        }
    }

    pub(super) fn lost(&mut self, now: Instant, tenant: u32, patience: Duration) {
        self.flood.lost(now, patience, self.len());
        if let Some(lane) = self.lanes.get_mut(&tenant) {
            lane.losses = lane.losses.saturating_add(1);
        }
    }

    pub(super) fn insert(&mut self, ticket: WaiterId, waiter: Waiter) {
        let Cost {
            tenant,
            least,
            tokens,
            ..
        } = waiter.cost;
        let lane = self.lanes.entry(tenant).or_default();
        lane.all.calls += 1;
        lane.all.tokens += u128::from(least);
        self.tokens += u128::from(least);
        self.mean_tokens += (tokens as f64 - self.mean_tokens) / 16.0;
        self.waiters.insert(ticket, waiter);
    }

    /// Lets a waiter be served. One that nobody polls yet would only sit on its share.
    pub(super) fn present(&mut self, ticket: WaiterId, tenant: u32) {
        if let Some(lane) = self.lanes.get_mut(&tenant)
            && lane.present.insert(ticket)
            && lane.turn.is_none()
        {
            self.give_turn(tenant);
        }
    }

    /// Puts a lane at the back of the turns.
    fn give_turn(&mut self, tenant: u32) {
        let next = self.lanes.get(&tenant).and_then(|lane| self.next_of(lane));
        let turn = next.map(|ticket| {
            let size = match self.lacks_tokens {
                true => self.waiters[&ticket].cost.tokens as f64 / self.mean_tokens.max(1.0),
                false => 1.0,
            };
            let weight = (AVERAGE * size.min(AVERAGE)) as u64;
            (self.clock + weight.max(1), ticket, tenant)
        });
        if let Some(lane) = self.lanes.get_mut(&tenant) {
            if let Some(old) = std::mem::replace(&mut lane.turn, turn) {
                self.turns.remove(&old);
            }
            self.turns.extend(turn);
        }
    }

    fn next_of(&self, lane: &Lane) -> Option<WaiterId> {
        match self.is_freshest_first(lane) {
            true => lane.present.last().copied(),
            false => lane.present.first().copied(),
        }
    }

    pub(super) fn next(&self) -> Option<(WaiterId, &Waiter)> {
        let (.., tenant) = match self.flood.is_flooded() && self.is_crowd() {
            true => self.turns.last()?,
            false => self.turns.first()?,
        };
        let ticket = self.next_of(&self.lanes[tenant])?;
        Some((ticket, &self.waiters[&ticket]))
    }

    pub(super) fn remove(&mut self, ticket: WaiterId) -> Option<Waiter> {
        let waiter = self.waiters.remove(&ticket)?;
        let Cost { tenant, least, .. } = waiter.cost;
        self.tokens -= u128::from(least);
        let lane = self.lanes.get_mut(&tenant)?;
        lane.all.calls -= 1;
        lane.all.tokens -= u128::from(least);
        lane.present.remove(&ticket);
        if let Some(turn) = lane.turn.take_if(|_| lane.present.is_empty()) {
            self.turns.remove(&turn);
        }
        if lane.all.calls == 0 {
            self.lanes.remove(&tenant);
        }
        Some(waiter)
    }

    /// Takes out the waiter who is served. Also lists those who should now be refused as stale.
    pub(super) fn serve(
        &mut self,
        now: Instant,
        ticket: WaiterId,
        stale: &mut Vec<WaiterId>,
    ) -> Option<Waiter> {
        let tenant = self.waiters.get(&ticket)?.cost.tenant;
        let lane = self.lanes.get(&tenant)?;
        self.clock = lane.turn.map_or(0, |(due, ..)| due).max(self.clock);
        self.is_serving_stale = self.waiters[&ticket].is_stale(now);
        if self.is_freshest_first(lane) && self.is_serving_stale {
            // The freshest is stale, so the load is over, and the rest would only prolong it.
            stale.extend(self.stale_in(now, lane).filter(|&other| other != ticket));
        }
        let (waiter, is_crowd) = (self.remove(ticket), self.is_crowd());
        self.last_served = Some(now);
        if let Some(lane) = self.lanes.get_mut(&tenant) {
            lane.flow.served += 1;
        }
        match self.flood.served(now) {
            RoundEnd::GoesOn => {}
            RoundEnd::StartCounting => {
                (self.lanes.values_mut()).for_each(|lane| lane.flow = Flow::default())
            }
            RoundEnd::RefuseStale => self.review_lanes(now, is_crowd, stale),
        }
        self.give_turn(tenant);
        waiter
    }

    fn stale_in<'a>(&'a self, now: Instant, lane: &'a Lane) -> impl Iterator<Item = WaiterId> + 'a {
        (lane.present.iter().copied()).filter(move |ticket| self.waiters[ticket].is_stale(now))
    }

    fn review_lanes(&mut self, now: Instant, is_crowd: bool, stale: &mut Vec<WaiterId>) {
        let is_alone = self.lanes.len() == 1;
        let mut lanes = std::mem::take(&mut self.lanes);
        for lane in lanes.values_mut() {
            let before = stale.len();
            if lane.overflows() || lane.flow.is_outrun() || is_alone || is_crowd {
                stale.extend(self.stale_in(now, lane));
            }
            let overflows =
                self.flood.is_flooded() && (stale.len() > before || lane.flow.is_outrun());
            lane.losses = if overflows { LANE_LOSSES } else { 0 };
        }
        self.lanes = lanes;
        stale.sort_unstable();
    }

    /// The waiter who should make room in a full queue, if a lane is longer than `than`.
    pub(super) fn most_dispensable(&self, than: usize) -> Option<WaiterId> {
        let lanes = self.lanes.values().filter(|lane| lane.present.len() > than);
        let lane = lanes.max_by_key(|lane| (lane.present.len(), lane.present.last()))?;
        match self.is_freshest_first(lane) {
            true => lane.present.first().copied(),
            false => lane.present.last().copied(),
        }
    }
}

impl Waiter {
    fn is_stale(&self, now: Instant) -> bool {
        now - self.joined > STALE.min(self.patience() / 3)
    }
}
