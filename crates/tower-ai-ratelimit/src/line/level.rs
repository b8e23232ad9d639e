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
    /// Whether the last wait here was for tokens, so that turns are by tokens and not by calls.
    pub(super) lacks_tokens: bool,
    /// Whether the waiter who was last served had waited too long to be fresh.
    pub(super) is_serving_stale: bool,
    pub(super) flood: Flood,
    pub(super) last_served: Option<Instant>,
}

/// A due time, a ticket that breaks ties, and the tenant.
type LaneTurn = (u64, WaiterId, u32);

#[derive(Debug, Default)]
struct Lane {
    /// Those who have been polled. The others are only counted.
    polled: BTreeSet<WaiterId>,
    all: Ahead,
    turn: Option<LaneTurn>,
    flow: Flow,
    losses: u32,
    /// Another lane has waited beside it, so a flood may be that one's doing.
    has_had_company: bool,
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
        self.flood.is_flooded() && (lane.overflows() || !lane.has_had_company || self.is_crowd())
    }

    /// Those who are sure to go before a newcomer.
    pub(super) fn ahead_of(&self, tenant: u32) -> Ahead {
        let lane = self
            .lanes
            .get(&tenant)
            .filter(|lane| !self.is_freshest_first(lane));
        lane.map(|lane| lane.all).unwrap_or_default()
    }

    /// Any newcomer can show that a flood is over, but only a committed one counts as demand.
    pub(super) fn came(&mut self, now: Instant, waiter: &Waiter) {
        self.flood.end_if_idle(now, self.len());
        if !waiter.is_committed {
            return;
        }
        self.flood.came(now, self.len());
        if let Some(lane) = self.lanes.get_mut(&waiter.cost.tenant) {
            lane.flow.came += 1;
        }
    }

    pub(super) fn lost(&mut self, now: Instant, tenant: u32, patience: Duration) {
        self.flood.lost(now, patience, self.len());
        if let Some(lane) = self.lanes.get_mut(&tenant) {
            lane.losses = lane.losses.saturating_add(1);
        }
    }

    pub(super) fn end_flood(&mut self) {
        self.flood = Flood::default();
        self.lanes.values_mut().for_each(|lane| lane.losses = 0);
    }

    pub(super) fn insert(&mut self, ticket: WaiterId, waiter: Waiter) {
        let Cost {
            tenant,
            least,
            tokens,
            ..
        } = waiter.cost;
        let has_company = self.lanes.len() > usize::from(self.lanes.contains_key(&tenant));
        if has_company && self.lanes.len() == 1 {
            (self.lanes.values_mut()).for_each(|lane| lane.has_had_company = true);
        }
        let lane = self.lanes.entry(tenant).or_default();
        lane.has_had_company |= has_company;
        lane.all.calls += 1;
        lane.all.tokens += u128::from(least);
        self.tokens += u128::from(least);
        self.mean_tokens += (tokens as f64 - self.mean_tokens) / 16.0;
        self.waiters.insert(ticket, waiter);
    }

    /// Lets a waiter be served. One that nobody polls yet would only sit on its share.
    pub(super) fn mark_polled(&mut self, ticket: WaiterId, tenant: u32) {
        if let Some(lane) = self.lanes.get_mut(&tenant)
            && lane.polled.insert(ticket)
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
            true => lane.polled.last().copied(),
            false => lane.polled.first().copied(),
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
        lane.polled.remove(&ticket);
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
        (lane.polled.iter().copied()).filter(move |ticket| self.waiters[ticket].is_stale(now))
    }

    /// At the end of a counted round, lists the stale waiters of the lanes that cause the flood, and
    /// decides which lanes are taken to cause it in the next.
    fn review_lanes(&mut self, now: Instant, is_crowd: bool, stale: &mut Vec<WaiterId>) {
        let mut lanes = std::mem::take(&mut self.lanes);
        for lane in lanes.values_mut() {
            let before = stale.len();
            if lane.overflows() || lane.flow.is_outrun() || !lane.has_had_company || is_crowd {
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
        let lanes = self.lanes.values().filter(|lane| lane.polled.len() > than);
        let lane = lanes.max_by_key(|lane| (lane.polled.len(), lane.polled.last()))?;
        match self.is_freshest_first(lane) {
            true => lane.polled.first().copied(),
            false => lane.polled.last().copied(),
        }
    }
}

impl Waiter {
    fn is_stale(&self, now: Instant) -> bool {
        now - self.joined > STALE.min(self.patience() / 3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::TRUNK;

    const MS: Duration = Duration::from_millis(1);
    const PATIENCE: Duration = Duration::from_secs(600);
    const HEAVY: u32 = 1;
    const QUIET: u32 = 2;
    const ABSENT: u32 = 999;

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

        fn waiter(&self, tenant: u32, tokens: u64, patience: Duration) -> Waiter {
            let mut cost = Cost::tokens(tokens);
            (cost.tenant, cost.least) = (tenant, tokens);
            Waiter {
                cost,
                branch: TRUNK,
                joined: self.now,
                give_up: self.now + patience,
                is_committed: true,
                was_late: false,
                waker: None,
                runtime: None,
            }
        }

        fn came(&mut self, tenant: u32) {
            self.level.came(self.now, &self.waiter(tenant, 0, PATIENCE));
        }

        fn join(&mut self, tenant: u32, tokens: u64) {
            self.came(tenant);
            let waiter = self.waiter(tenant, tokens, PATIENCE);
            self.level.insert(self.next, waiter);
            self.level.mark_polled(self.next, tenant);
            self.next += 1;
        }

        /// Starts a flood, in just over a second, with the losses of `tenant`.
        fn flooded_by(mut self, tenant: u32) -> Self {
            self.level.lost(self.now, tenant, PATIENCE);
            self.now += 1001 * MS;
            for _ in 0..200 {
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

        /// Plays a round of a flood, in which these tenants make so many calls each.
        fn round(&mut self, calls: &[(u32, usize)]) {
            self.now += STALE;
            for &(tenant, calls) in calls {
                (0..calls).for_each(|_| self.join(tenant, 100));
            }
            self.serve(20);
        }
    }

    #[test]
    fn a_waiter_is_stale_after_five_seconds_or_a_third_of_its_patience() {
        let queue = Queue::of([]);
        for (patience, fresh_for) in [(PATIENCE, 5000 * MS), (6000 * MS, 2000 * MS)] {
            let (waiter, then) = (queue.waiter(0, 0, patience), queue.now + fresh_for);
            assert!(!waiter.is_stale(then) && waiter.is_stale(then + MS));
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
        let mut queue = Queue::of([HEAVY, QUIET].repeat(3)).flooded_by(HEAVY);
        for _ in 1..LANE_LOSSES {
            queue.level.lost(queue.now, QUIET, PATIENCE);
        }
        let ahead = [HEAVY, QUIET].map(|it| queue.level.ahead_of(it).calls);
        assert_eq!(ahead, [0, 3]);
        assert_eq!(queue.serve(4), [4, 1, 2, 3]);
    }

    #[test]
    fn a_lone_lane_or_a_crowd_is_served_freshest_first_whoever_was_lost() {
        for (tenants, calls, first) in [
            (1, 5, 4),
            (11, 11, 10),
            (11, 21, 10),
            (10, 10, 0),
            (11, 22, 0),
        ] {
            let waiters = (0..tenants).cycle().take(calls);
            assert_eq!(Queue::of(waiters.clone()).serve(1), [0]);
            let served = Queue::of(waiters).flooded_by(ABSENT).serve(1);
            assert_eq!(served, [first], "{tenants} {calls}");
        }
    }

    #[test]
    fn a_lane_keeps_its_order_when_the_lane_that_caused_a_flood_has_emptied() {
        let mut queue = Queue::of([QUIET, QUIET, QUIET, HEAVY]).flooded_by(HEAVY);
        queue.now += STALE;
        assert_eq!(queue.serve(4), [0, 3, 1, 2]);
    }

    #[test]
    fn a_full_queue_loses_whoever_would_be_served_last_in_its_longest_lane() {
        let queue = Queue::of([HEAVY, HEAVY, HEAVY, QUIET, QUIET]);
        let dispensable = [0, 2, 3].map(|than| queue.level.most_dispensable(than));
        assert_eq!(dispensable, [Some(2), Some(2), None]);
        assert_eq!(queue.flooded_by(HEAVY).level.most_dispensable(0), Some(0));
    }

    #[test]
    fn once_even_the_freshest_is_stale_the_rest_of_its_lane_are_refused() {
        let mut queue = Queue::of([HEAVY, QUIET].repeat(3)).flooded_by(HEAVY);
        queue.now += STALE;
        assert_eq!(queue.serve(4), [4, 1, 3, 5]);
        assert_eq!(queue.refused, [0, 2]);
    }

    #[test]
    fn a_counted_round_refuses_the_stale_but_spares_a_tenant_who_asks_for_less_than_its_part() {
        // The calls that the second tenant makes in the round that is not counted, and in the next.
        for (uncounted, counted, is_spared) in [(0, 8, true), (90, 8, true), (0, 40, false)] {
            let mut queue = Queue::of([HEAVY, QUIET].repeat(30)).flooded_by(HEAVY);
            queue.round(&[(HEAVY, 40), (QUIET, uncounted)]);
            assert_eq!(queue.refused, []);
            queue.round(&[(HEAVY, 40), (QUIET, counted)]);
            assert!(queue.refused.contains(&0));
            assert_eq!(queue.refused.contains(&59), !is_spared);
            let keeps_order = [HEAVY, QUIET].map(|it| queue.level.ahead_of(it).calls > 0);
            assert_eq!(keeps_order, [false, is_spared]);
        }
    }

    #[test]
    fn a_lane_takes_part_in_a_flood_for_as_long_as_it_has_stale_waiters_or_excess_demand() {
        // Each round serves ten of the lane's calls.
        for (stale, calls, takes_part) in [(1, 11, true), (0, 40, true), (0, 11, false)] {
            let mut queue = Queue::of([HEAVY].into_iter().chain([QUIET; 40])).flooded_by(HEAVY);
            queue.round(&[(HEAVY, 10)]);
            if stale == 0 {
                queue.join(HEAVY, 100);
                queue.level.remove(0);
            }
            (0..40).for_each(|_| queue.came(ABSENT));
            queue.round(&[(HEAVY, calls)]);
            assert_eq!(queue.refused.len(), stale);
            assert_eq!(
                queue.level.ahead_of(HEAVY).calls == 0,
                takes_part,
                "{calls}"
            );
        }
    }

    #[test]
    fn a_counted_round_refuses_the_stale_of_a_lone_lane_or_a_crowd_even_as_the_flood_ends() {
        for is_crowd in [false, true] {
            let tenant = |number| if is_crowd { number } else { HEAVY };
            let mut queue = Queue::of((0..15).map(tenant)).flooded_by(ABSENT);
            for first in [100, 200] {
                queue.round(&Vec::from_iter(
                    (first..first + 20).map(|it| (tenant(it), 1)),
                ));
            }
            assert!(!queue.level.flood.is_flooded());
            assert_eq!(queue.refused, Vec::from_iter(0..15));
        }
    }
}
