//! Tells a queue that will drain from one that will not.
//!
//! First in, first out is right while everyone will be served. Once more callers come than can be,
//! the wait grows until they give up, and each is then served just as it leaves: the whole capacity
//! goes to answers that nobody reads. Serving the freshest instead answers as many callers as the
//! capacity allows, and quickly. But it would wrong a burst that only needed time, so it takes evidence.
//!
//! A lost caller starts a count of those who come and those who are served. One who leaves just after
//! admission is lost, and was not served. While demand is ahead in that count, and the losses matter
//! beside the queue, there is a flood. It covers the tenants who lose callers. The count is reviewed
//! once it has run for 5 s and 20 calls: the stale waiters of those tenants are refused, and a new
//! count begins if demand was still ahead. Each count starts after a delay, since neither a burst's
//! excess nor refused workers who come straight back are steady demand.
//!
//! Say 8 calls of 100 ms may be in flight, and 200 callers a second each leave after 1 s. From 1.5 s
//! they are admitted too late to be answered. Each frees its place by leaving, so the line keeps
//! moving and loses nobody itself. But by 2 s those losses are a quarter of the 200 who wait: a
//! flood. A burst of 2,000 loses its excess in one instant, and 64 workers lose nobody, so neither is one.
//!
//! A waiter is stale after 5 s, or a third of the time that the lost callers had. When many tenants
//! with few callers each are losing them, a tenant's first waiting call goes ahead of the turns,
//! freshest first.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

/// A waiter is stale after this long, or after a third of the time that lost callers had.
const STALE: Duration = Duration::from_secs(5);

/// Losses within this time of the first may be one burst's, and are not counted.
const BURST: Duration = Duration::from_secs(1);

const FEWEST_LOSSES: u64 = 5;

/// With this many served, a review mistakes twice the capacity for calm less than once in a hundred.
const REVIEW_CALLS: u64 = 20;

/// A flood covers a tenant who has lost this many callers. One or two may just have hung up.
const TENANT_LOSSES: u8 = 3;

/// When more tenants than this lose callers, and as often with no fresher one to serve in their place,
/// it is the turns among tenants that take too long.
const MANY_TENANTS: usize = 10;

/// Bounds the table of losses, which only a review empties.
const MOST_TENANTS: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Flood {
    is_flooded: bool,
    count: Count,
    /// Each tenant's recent losses. A review halves them.
    losses: HashMap<u32, u8>,
    /// How many of those left their tenant with hardly anyone waiting.
    lone_losses: usize,
    /// The longest that a lost caller waited, or was ready to.
    patience: Duration,
    last_busy: Option<Instant>,
}

#[derive(Debug, Default)]
struct Count {
    /// `None` until a caller is lost.
    starts: Option<Instant>,
    came: u64,
    served: u64,
    lost: u64,
}

impl Count {
    fn starting(at: Instant) -> Self {
        Self {
            starts: Some(at),
            ..Self::default()
        }
    }

    fn has_run(&self, now: Instant, time: Duration) -> bool {
        self.starts.is_some_and(|starts| now - starts > time)
    }

    /// One for what happens once the count has started.
    fn weight(&self, now: Instant) -> u64 {
        self.has_run(now, Duration::ZERO).into()
    }

    /// Whether demand is ahead by more than chance and timing explain. Less keeps a flood going than
    /// starts one, since each false end costs the callers who are lost in showing it again.
    fn is_outrun(&self, is_flooded: bool) -> bool {
        let margin = self.served / 8 + 4;
        self.came > self.served + if is_flooded { margin / 4 } else { margin }
    }
}

impl Flood {
    pub(super) fn is_flooded(&self) -> bool {
        self.is_flooded
    }

    pub(super) fn covers(&self, tenant: u32) -> bool {
        self.is_flooded && self.losses.get(&tenant) >= Some(&TENANT_LOSSES)
    }

    pub(super) fn is_widespread(&self) -> bool {
        self.is_flooded && self.losses.len().min(self.lone_losses) > MANY_TENANTS
    }

    pub(super) fn stale_after(&self) -> Duration {
        STALE.min(self.patience / 3)
    }

    /// Any newcomer can show that a flood is over, but only a committed one counts as demand.
    pub(super) fn came(&mut self, now: Instant, is_committed: bool, queued: usize) {
        if queued == 0 && self.last_busy.is_some_and(|busy| now - busy > STALE) {
            *self = Self::default();
        } else if is_committed {
            self.count.came += self.count.weight(now);
            if queued > 0 {
                self.last_busy = Some(now);
            }
        }
    }

    /// Counts a caller who left or was turned away, and who had `patience`.
    pub(super) fn lost(&mut self, now: Instant, tenant: u32, patience: Duration, queued: usize) {
        (self.patience, self.last_busy) = (self.patience.max(patience), Some(now));
        if self.losses.len() < MOST_TENANTS || self.losses.contains_key(&tenant) {
            let losses = self.losses.entry(tenant).or_default();
            *losses = (*losses + 1).min(2 * TENANT_LOSSES);
        }
        (self.count.starts).get_or_insert(now + BURST.min(patience / 8));
        self.count.lost += self.count.weight(now);
        let matters = self.count.lost >= FEWEST_LOSSES.max(queued as u64 / 4);
        if !self.is_flooded && matters && self.count.is_outrun(false) {
            (self.is_flooded, self.count) = (true, Count::starting(now + STALE));
        }
    }

    /// Notes that a lost caller was about the only one of its tenant.
    pub(super) fn was_alone(&mut self) {
        self.lone_losses = (self.lone_losses + 1).min(4 * MANY_TENANTS);
    }

    /// Counts a call, and says whether a review is due.
    pub(super) fn served(&mut self, now: Instant) -> bool {
        self.count.served += self.count.weight(now);
        self.count.served >= REVIEW_CALLS && self.count.has_run(now, STALE)
    }

    /// Takes back a call that was served for nothing.
    pub(super) fn unserve(&mut self) {
        self.count.served = self.count.served.saturating_sub(1);
    }

    /// Forgets everything if demand is no longer ahead. In a flood that goes on, starts a new count.
    pub(super) fn review(&mut self, now: Instant) {
        if !self.count.is_outrun(self.is_flooded) {
            *self = Self::default();
        } else if self.is_flooded {
            self.count = Count::starting(now + STALE);
            self.lone_losses /= 2;
            self.losses.retain(|_, losses| {
                *losses /= 2;
                *losses > 0
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);
    const SECOND: Duration = Duration::from_secs(1);
    const PATIENCE: Duration = Duration::from_secs(20);

    /// Has `came` callers come and `served` go, and says whether a review fell due.
    fn flow(flood: &mut Flood, now: Instant, came: u64, served: u64) -> bool {
        (0..came).for_each(|_| flood.came(now, true, 1));
        let is_due = (0..served).filter(|_| flood.served(now)).count() > 0;
        if is_due {
            flood.review(now);
        }
        is_due
    }

    /// How long until a flood, if a caller is lost after each `gap`, in which so many come and go.
    fn time_to_flood(
        flood: &mut Flood,
        gap: Duration,
        (came, served): (u64, u64),
        patience: Duration,
        queued: usize,
    ) -> Option<Duration> {
        let start = Instant::now();
        (0..2000).map(|losses| gap * losses).find(|&time| {
            flow(flood, start + time, came, served);
            flood.lost(start + time, 0, patience, queued);
            flood.is_flooded()
        })
    }

    fn flooded() -> (Flood, Instant) {
        let mut flood = Flood::default();
        time_to_flood(&mut flood, SECOND, (2, 0), PATIENCE, 1).unwrap();
        let began = flood.last_busy.unwrap();
        (flood, began)
    }

    #[test]
    fn a_flood_begins_when_the_losses_after_a_burst_are_a_quarter_of_those_who_wait_and_five() {
        for (gap, patience, queued, begins) in [
            (50 * MS, PATIENCE, 400, 6 * SECOND),
            (10 * SECOND, PATIENCE, 1, 50 * SECOND),
            (10 * MS, 800 * MS, 1, 150 * MS),
        ] {
            let time = time_to_flood(&mut Flood::default(), gap, (2, 0), patience, queued);
            assert_eq!(time, Some(begins));
        }
    }

    #[test]
    fn losses_all_at_once_or_without_excess_demand_are_no_flood() {
        for (gap, flow) in [(Duration::ZERO, (9, 0)), (SECOND, (9, 9))] {
            let time = time_to_flood(&mut Flood::default(), gap, flow, PATIENCE, 1);
            assert_eq!(time, None, "{gap:?}");
        }
    }

    #[test]
    fn a_long_calm_in_which_callers_hang_up_does_not_hide_a_later_flood() {
        let (mut flood, mut now) = (Flood::default(), Instant::now());
        let mut second = |came| {
            now += SECOND;
            flow(&mut flood, now, came, 50);
            flood.lost(now, 0, PATIENCE, 1);
            flood.is_flooded()
        };
        assert!(!(0..1000).any(|_| second(50)));
        assert!((0..15).any(|_| second(100)));
    }

    #[test]
    fn demand_must_be_ahead_by_an_eighth_to_start_a_flood_and_by_less_to_keep_it() {
        for (served, is_flooded, most) in [(0, false, 4), (800, false, 904), (800, true, 826)] {
            let mut count = Count::default();
            (count.came, count.served) = (most, served);
            assert!(!count.is_outrun(is_flooded));
            count.came += 1;
            assert!(count.is_outrun(is_flooded));
        }
    }

    #[test]
    fn a_flood_ends_at_the_first_review_that_finds_demand_no_longer_ahead() {
        let (mut flood, mut now) = flooded();
        for (came, goes_on) in [(40, true), (20, false)] {
            assert!(!flow(&mut flood, now + STALE, 500, 99), "not yet counted");
            now += 2 * STALE + MS;
            assert!(flow(&mut flood, now, came, REVIEW_CALLS));
            assert_eq!(flood.is_flooded(), goes_on);
        }
    }

    #[test]
    fn a_review_waits_until_waiters_could_be_stale_and_counts_no_call_served_for_nothing() {
        let (mut flood, began) = flooded();
        assert!(!flow(&mut flood, began + 2 * STALE, 0, 500));

        let (mut flood, began) = flooded();
        assert!(!flow(&mut flood, began + 3 * STALE, 0, REVIEW_CALLS - 1));
        flood.unserve();
        assert!(!flood.served(began + 3 * STALE) && flood.served(began + 3 * STALE));
    }

    #[test]
    fn a_tenant_who_loses_nobody_for_two_reviews_is_no_longer_covered() {
        let (mut flood, mut now) = flooded();
        for is_covered in [true, false] {
            now += 3 * STALE;
            flow(&mut flood, now, 40, REVIEW_CALLS);
            assert!(flood.is_flooded());
            assert_eq!(flood.covers(0), is_covered);
        }
    }

    #[test]
    fn a_waiter_is_stale_after_five_seconds_or_a_third_of_the_time_that_lost_callers_had() {
        let (mut flood, now) = (Flood::default(), Instant::now());
        for (patience, stale_after) in [(3, 1), (0, 1), (600, 5)] {
            flood.lost(now, 0, patience * SECOND, 1);
            assert_eq!(flood.stale_after(), stale_after * SECOND);
        }
    }

    #[test]
    fn the_table_of_tenants_is_bounded() {
        let (mut flood, now) = flooded();
        (0..10_000).for_each(|tenant| flood.lost(now, tenant, PATIENCE, 1));
        assert_eq!(flood.losses.len(), MOST_TENANTS);
    }

    #[test]
    fn a_flood_ends_once_nobody_has_waited_or_been_lost_for_a_while() {
        let (mut flood, began) = flooded();
        flood.came(began + 9 * STALE, true, 1);
        flood.came(began + 10 * STALE, true, 0);
        flood.lost(began + 19 * STALE, 0, PATIENCE, 0);
        flood.came(began + 20 * STALE, true, 0);
        assert!(flood.is_flooded());
        flood.came(began + 20 * STALE + MS, false, 0);
        assert!(!flood.is_flooded());
    }
}
