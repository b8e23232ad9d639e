//! The waiters of one priority, and whose turn it is among them.
//!
//! Each tenant has a lane. A lane's next call is due when the level's clock has advanced by that
//! call's weight, and serving a call moves the clock to its due time. So lanes get equal parts of
//! what is scarce: while tokens are, a lane of 100-token calls goes ten times for each turn of a
//! lane of 1,000-token calls. This is self-clocked fair queueing.
//!
//! In a [flood](super::flood), only the lanes of tenants who lose callers are served freshest first
//! and lose their stale waiters. A tenant who asks for less than its part keeps its order and its
//! patience. But where each caller is a tenant of its own, turns are just first in, first out. So in a
//! flood of many tenants with few callers each, the lanes that are yet to be served skip the turns and
//! go freshest first. The rest still get one call in eight, so that nobody starves.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::flood::Flood;
use super::waiter::{Waiter, WaiterId};
use crate::Cost;
use crate::admission::Ahead;

/// The weight of a call of average size.
const AVERAGE: f64 = 1024.0;

#[derive(Debug, Default)]
pub(super) struct Level {
    /// Oldest first, as tickets are given out in order.
    waiters: BTreeMap<WaiterId, Waiter>,
    lanes: HashMap<u32, Lane>,
    /// The lanes with someone to serve, by when they are due.
    turns: BTreeSet<LaneTurn>,
    /// The lanes with someone polled, by how many and then by their newest.
    lengths: BTreeSet<LaneLength>,
    clock: u64,
    tokens: u128,
    mean_tokens: f64,
    /// Whether the last wait here was for tokens, so that turns are by tokens and not by calls.
    pub(super) lacks_tokens: bool,
    /// How many calls in a row have skipped the turns.
    skips: u32,
    pub(super) flood: Flood,
    pub(super) last_served: Option<Instant>,
}

/// The due time of a lane that skips the turns. Any other is later.
const AT_ONCE: u64 = 0;

/// Lanes that wait their turn may hold only callers who are about to leave, so they get few calls.
const MOST_SKIPS: u32 = 7;

/// A due time, a ticket that breaks ties, and the tenant.
type LaneTurn = (u64, WaiterId, u32);

/// How many have been polled, the newest of them, and the tenant.
type LaneLength = (usize, WaiterId, u32);

#[derive(Debug, Default)]
struct Lane {
    /// Those who have been polled. The others are only counted.
    polled: BTreeSet<WaiterId>,
    all: Ahead,
    turn: Option<LaneTurn>,
    was_served: bool,
}

impl Lane {
    /// Changes those who have been polled, and the lane's entry in `lengths` with them.
    fn change_polled(
        &mut self,
        tenant: u32,
        lengths: &mut BTreeSet<LaneLength>,
        change: impl FnOnce(&mut BTreeSet<WaiterId>) -> bool,
    ) -> bool {
        let length = |polled: &BTreeSet<_>| Some((polled.len(), *polled.last()?, tenant));
        let before = length(&self.polled);
        let is_changed = change(&mut self.polled);
        if is_changed {
            before.inspect(|before| _ = lengths.remove(before));
            lengths.extend(length(&self.polled));
        }
        is_changed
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

    fn skips_turns(&self, tenant: u32) -> bool {
        self.flood.is_widespread() && !self.lanes[&tenant].was_served
    }

    fn is_freshest_first(&self, tenant: u32) -> bool {
        self.flood.covers(tenant) || self.skips_turns(tenant)
    }

    /// Those who are sure to go before a newcomer.
    pub(super) fn ahead_of(&self, tenant: u32) -> Ahead {
        let lane = self
            .lanes
            .get(&tenant)
            .filter(|_| !self.is_freshest_first(tenant));
        lane.map(|lane| lane.all).unwrap_or_default()
    }

    pub(super) fn came(&mut self, now: Instant, waiter: &Waiter) {
        self.flood.came(now, waiter.is_committed, self.len());
    }

    pub(super) fn lost(&mut self, now: Instant, tenant: u32, patience: Duration) {
        self.flood.lost(now, tenant, patience, self.len());
        if self.lanes.get(&tenant).is_none_or(|it| it.all.calls <= 1) {
            self.flood.was_alone();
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
    pub(super) fn mark_polled(&mut self, ticket: WaiterId, tenant: u32) {
        if let Some(lane) = self.lanes.get_mut(&tenant)
            && lane.change_polled(tenant, &mut self.lengths, |it| it.insert(ticket))
            && lane.turn.is_none_or(|(due, ..)| due == AT_ONCE)
        {
            self.give_turn(tenant);
        }
    }

    /// Puts a lane at the back of the turns, or at the front if it skips them.
    fn give_turn(&mut self, tenant: u32) {
        let turn = self.next_of(tenant).map(|ticket| {
            if self.skips_turns(tenant) {
                return (AT_ONCE, WaiterId::MAX - ticket, tenant);
            }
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

    fn next_of(&self, tenant: u32) -> Option<WaiterId> {
        let lane = self.lanes.get(&tenant)?;
        match self.is_freshest_first(tenant) {
            true => lane.polled.last().copied(),
            false => lane.polled.first().copied(),
        }
    }

    pub(super) fn next(&self) -> Option<(WaiterId, &Waiter)> {
        let from = AT_ONCE + u64::from(self.skips == MOST_SKIPS);
        let &(.., tenant) = (self.turns.range((from, 0, 0)..).next()).or(self.turns.first())?;
        let ticket = self.next_of(tenant)?;
        Some((ticket, &self.waiters[&ticket]))
    }

    pub(super) fn remove(&mut self, ticket: WaiterId) -> Option<Waiter> {
        let waiter = self.waiters.remove(&ticket)?;
        let Cost { tenant, least, .. } = waiter.cost;
        self.tokens -= u128::from(least);
        let lane = self.lanes.get_mut(&tenant)?;
        lane.all.calls -= 1;
        lane.all.tokens -= u128::from(least);
        lane.change_polled(tenant, &mut self.lengths, |it| it.remove(&ticket));
        if let Some(turn) = lane.turn.take_if(|_| lane.polled.is_empty()) {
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
        let lane = self.lanes.get_mut(&tenant)?;
        let due = lane.turn.map_or(self.clock, |(due, ..)| due);
        self.clock = due.max(self.clock);
        self.skips = match due {
            AT_ONCE => MOST_SKIPS.min(self.skips + 1),
            _ => 0,
        };
        lane.was_served = true;
        let waiter = self.remove(ticket);
        self.last_served = Some(now);
        if self.flood.served(now) {
            self.review(now, stale);
        }
        self.give_turn(tenant);
        waiter
    }

    /// Lists the stale waiters of the lanes that are served freshest first, and reviews the flood.
    fn review(&mut self, now: Instant, stale: &mut Vec<WaiterId>) {
        let is_stale = |ticket: &_| now - self.waiters[ticket].joined > self.flood.stale_after();
        for (&tenant, lane) in &self.lanes {
            if self.is_freshest_first(tenant) {
                stale.extend(lane.polled.iter().copied().take_while(is_stale));
            }
        }
        stale.sort_unstable();
        self.flood.review(now);
        if self.flood.is_flooded() {
            // Or a tenant of patient callers, who are lost in no other way, would seem to be spared.
            for ticket in stale {
                self.lost(now, self.waiters[ticket].cost.tenant, Duration::ZERO);
            }
        }
    }

    /// The waiter who should make room in a full queue, if a lane is longer than `than`.
    pub(super) fn most_dispensable(&self, than: usize) -> Option<WaiterId> {
        let &(_, newest, tenant) = self.lengths.last().filter(|longest| longest.0 > than)?;
        match self.is_freshest_first(tenant) {
            true => self.lanes[&tenant].polled.first().copied(),
            false => Some(newest),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter::once;

    use super::*;
    use crate::admission::TRUNK;

    const MS: Duration = Duration::from_millis(1);
    const STALE: Duration = Duration::from_secs(5);
    const PATIENCE: Duration = Duration::from_secs(600);
    const HEAVY: u32 = 1;
    const QUIET: u32 = 2;

    struct Queue {
        level: Level,
        now: Instant,
        next: WaiterId,
        refused: Vec<WaiterId>,
    }

    impl Queue {
        /// Has one waiter, numbered from zero, for each of `tenants`.
        fn of(tenants: impl IntoIterator<Item = u32>) -> Self {
            let mut queue = Self {
                level: Level::default(),
                now: Instant::now(),
                next: 0,
                refused: Vec::new(),
            };
            tenants.into_iter().for_each(|it| queue.join(it, 100));
            queue
        }

        fn waiter(&self, tenant: u32, tokens: u64) -> Waiter {
            let mut cost = Cost::tokens(tokens);
            (cost.tenant, cost.least) = (tenant, tokens);
            Waiter {
                cost,
                branch: TRUNK,
                joined: self.now,
                give_up: self.now + PATIENCE,
                is_committed: true,
                was_late: false,
                waker: None,
                runtime: None,
            }
        }

        fn came(&mut self, tenant: u32) {
            self.level.came(self.now, &self.waiter(tenant, 0));
        }

        fn join(&mut self, tenant: u32, tokens: u64) {
            self.came(tenant);
            let waiter = self.waiter(tenant, tokens);
            self.level.insert(self.next, waiter);
            self.level.mark_polled(self.next, tenant);
            self.next += 1;
        }

        /// Starts a flood, in just over a second, with the losses of `tenants`.
        fn flooded_by(mut self, tenants: impl Iterator<Item = u32> + Clone) -> Self {
            for tenant in tenants.cycle().take(220) {
                self.now += 10 * MS;
                self.came(tenant);
                self.level.lost(self.now, tenant, PATIENCE);
            }
            assert!(self.level.flood.is_flooded());
            self
        }

        fn serve(&mut self, calls: usize) -> Vec<WaiterId> {
            let serve = |_| {
                let (ticket, mut stale) = (self.level.next().unwrap().0, Vec::new());
                self.level.serve(self.now, ticket, &mut stale).unwrap();
                stale.iter().for_each(|&it| _ = self.level.remove(it));
                self.refused.extend(stale);
                ticket
            };
            (0..calls).map(serve).collect()
        }

        /// Has `tenant` make so many fresh calls, and serves until the flood is reviewed.
        fn review(&mut self, tenant: u32, calls: usize) {
            self.now += 2 * STALE + MS;
            (0..calls).for_each(|_| self.join(tenant, 100));
            self.serve(20);
        }
    }

    #[test]
    fn a_newcomer_is_sure_to_wait_only_for_those_still_in_its_own_lane() {
        let mut queue = Queue::of([HEAVY, HEAVY, QUIET]);
        queue.join(HEAVY, 7);
        queue.serve(1);
        let sums = [queue.level.all(), queue.level.ahead_of(HEAVY)];
        assert_eq!(sums.map(|it| (it.calls, it.tokens)), [(3, 207), (2, 107)]);
    }

    #[test]
    fn while_tokens_are_scarce_small_calls_go_ten_times_for_one_ten_times_as_large() {
        for small in [10, 100_000] {
            let mut queue = Queue::of([]);
            for _ in 0..200 {
                queue.join(HEAVY, 10 * small);
                queue.join(QUIET, small);
            }
            queue.level.lacks_tokens = true;
            let served = queue.serve(112);
            let large = served.iter().filter(|&ticket| ticket % 2 == 0).count();
            assert!((10..=12).contains(&large), "{large} of {small}");
        }
    }

    #[test]
    fn in_a_flood_only_the_lane_that_causes_it_is_served_freshest_first() {
        let mut queue = Queue::of([HEAVY, QUIET].repeat(3)).flooded_by(once(HEAVY));
        for _ in 0..2 {
            queue.level.lost(queue.now, QUIET, PATIENCE);
        }
        let ahead = [HEAVY, QUIET].map(|it| queue.level.ahead_of(it).calls);
        assert_eq!(ahead, [0, 3]);
        assert_eq!(queue.serve(4), [4, 1, 2, 3]);
    }

    #[test]
    fn when_many_tenants_lose_callers_new_lanes_get_seven_calls_in_eight_freshest_first() {
        let in_turn = [1, 2, 3, 4, 5, 6, 7, 8, 9];
        for (losers, order) in [(10, in_turn), (11, [11, 10, 9, 8, 7, 6, 5, 1, 4])] {
            let mut queue = Queue::of([QUIET; 2]);
            queue.serve(1);
            let mut queue = queue.flooded_by(100..100 + losers);
            (3..12).chain([3]).for_each(|it| queue.join(it, 100));
            assert_eq!(queue.serve(9), order);
        }
    }

    #[test]
    fn a_lane_keeps_its_order_when_the_lane_that_caused_a_flood_has_emptied() {
        let mut queue = Queue::of([QUIET, QUIET, QUIET, HEAVY]).flooded_by(once(HEAVY));
        queue.now += STALE;
        assert_eq!(queue.serve(4), [0, 3, 1, 2]);
    }

    #[test]
    fn a_full_queue_loses_whoever_would_be_served_last_in_its_longest_lane() {
        let queue = Queue::of([HEAVY, HEAVY, HEAVY, QUIET, QUIET]);
        let dispensable = [0, 2, 3].map(|than| queue.level.most_dispensable(than));
        assert_eq!(dispensable, [Some(2), Some(2), None]);
        let queue = queue.flooded_by(once(HEAVY));
        assert_eq!(queue.level.most_dispensable(0), Some(0));
    }

    #[test]
    fn a_review_refuses_the_stale_of_the_tenant_who_loses_callers_even_as_the_flood_ends() {
        for (calls, goes_on) in [(40, true), (20, false)] {
            let mut queue = Queue::of([HEAVY, QUIET].repeat(30)).flooded_by(once(HEAVY));
            queue.review(HEAVY, calls);
            assert_eq!(queue.refused, Vec::from_iter((0..60).step_by(2)));
            assert_eq!(queue.level.flood.is_flooded(), goes_on);
        }
    }

    #[test]
    fn a_tenant_whose_callers_are_lost_only_to_reviews_stays_in_the_flood() {
        let mut queue = Queue::of([HEAVY]).flooded_by(once(HEAVY));
        (0..5).for_each(|_| queue.review(HEAVY, 40));
        assert_eq!(queue.refused.len(), 1 + 4 * 20);
    }

    #[test]
    fn a_review_refuses_the_stale_where_each_caller_is_a_tenant() {
        let mut queue = Queue::of([]).flooded_by(100..120);
        (200..215).for_each(|tenant| queue.join(tenant, 100));
        queue.now += 2 * STALE + MS;
        (300..320).for_each(|tenant| queue.join(tenant, 100));
        queue.serve(20);
        assert_eq!(queue.refused, Vec::from_iter(0..15));
    }
}
