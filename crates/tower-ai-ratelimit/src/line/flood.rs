//! Tells a queue that will drain from one that will not.
//!
//! First in, first out is right while everyone will be served. Once more callers come than can be,
//! the wait grows until they give up, and each is then served just as it leaves: the whole quota
//! goes to answers that nobody reads. Serving the freshest instead answers as many callers as the
//! quota allows, and quickly. But it would wrong a burst that only needed time, so it takes evidence.
//!
//! A flood begins when callers have been lost steadily, in numbers that matter beside the queue,
//! while more came than were served. From then on rounds alternate. One ends by refusing the stale
//! waiters. The next counts nothing, since workers who were refused come straight back and look like
//! new demand. The flood ends with the first counted round in which demand is no longer ahead. A round
//! lasts until 20 calls have been served and 5 s have passed.
//!
//! With 600 a minute and 20 callers a second who each wait 20 s, the quota is spent at 30 s, callers
//! leave from 50 s, and by 56 s the losses are a quarter of the 400 who wait: a flood. A burst of
//! 2,000 loses its excess in one instant, and 64 workers lose nobody, so neither is one.

use std::time::Duration;

use tokio::time::Instant;

/// A waiter is stale after this long, or after a third of its patience if that is sooner.
pub(super) const STALE: Duration = Duration::from_secs(5);

/// Losses within this time of the first may be one burst's, and are not counted.
const BURST: Duration = Duration::from_secs(1);

/// Losses that are further apart than this are not steady.
const LULL: Duration = Duration::from_secs(30);

const FEWEST_LOSSES: u64 = 5;

/// With this many served, a round mistakes twice the quota for calm about once in a hundred.
const ROUND_CALLS: u64 = 20;

/// Callers who came, and those who were served.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flow {
    pub(super) came: u64,
    pub(super) served: u64,
}

impl Flow {
    /// Whether demand is ahead by more than chance and timing explain.
    pub(super) fn is_outrun(&self) -> bool {
        self.came > self.served + self.served / 8 + 4
    }
}

#[derive(Debug, Default)]
pub(super) struct Flood {
    flow: Flow,
    state: FloodState,
}

#[derive(Debug, Default)]
enum FloodState {
    #[default]
    Calm,
    Losing {
        first: Instant,
        last: Instant,
        losses: u64,
    },
    Flooded {
        round_began: Instant,
        is_counted: bool,
        last_busy: Instant,
    },
}

/// What the end of a round calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RoundEnd {
    GoesOn,
    StartCounting,
    RefuseStale,
}

impl Flood {
    pub(super) fn is_flooded(&self) -> bool {
        matches!(self.state, FloodState::Flooded { .. })
    }

    /// Ends a flood that has left the queue empty for a while.
    pub(super) fn end_if_idle(&mut self, now: Instant, queued: usize) {
        if let FloodState::Flooded { last_busy, .. } = self.state
            && queued == 0
            && now - last_busy > STALE
        {
            self.state = FloodState::Calm;
        }
    }

    /// Counts a newcomer.
    pub(super) fn came(&mut self, now: Instant, queued: usize) {
        self.flow.came += 1;
        if let FloodState::Flooded { last_busy, .. } = &mut self.state
            && queued > 0
        {
            *last_busy = now;
        }
    }

    /// Counts a caller who left or was turned away, and who had `patience`.
    pub(super) fn lost(&mut self, now: Instant, patience: Duration, queued: usize) {
        match &mut self.state {
            FloodState::Flooded { last_busy, .. } => *last_busy = now,
            FloodState::Losing {
                first,
                last,
                losses,
            } if now - *last < LULL => {
                *last = now;
                if now - *first <= BURST.min(patience / 8) {
                    self.flow = Flow::default();
                    return;
                }
                *losses += 1;
                if *losses >= FEWEST_LOSSES.max(queued as u64 / 4) && self.flow.is_outrun() {
                    self.start_round(now, false);
                }
            }
            _ => {
                self.flow = Flow::default();
                self.state = FloodState::Losing {
                    first: now,
                    last: now,
                    losses: 0,
                };
            }
        }
    }

    pub(super) fn served(&mut self, now: Instant) -> RoundEnd {
        self.flow.served += 1;
        let FloodState::Flooded {
            round_began,
            is_counted,
            ..
        } = self.state
        else {
            return RoundEnd::GoesOn;
        };
        if self.flow.served < ROUND_CALLS || now - round_began < STALE {
            return RoundEnd::GoesOn;
        }
        if is_counted && !self.flow.is_outrun() {
            self.state = FloodState::Calm;
        } else {
            self.start_round(now, !is_counted);
        }
        if is_counted {
            RoundEnd::RefuseStale
        } else {
            RoundEnd::StartCounting
        }
    }

    /// Takes back a call that was served for nothing.
    pub(super) fn unserve(&mut self) {
        self.flow.served = self.flow.served.saturating_sub(1);
    }

    fn start_round(&mut self, now: Instant, is_counted: bool) {
        self.flow = Flow::default();
        self.state = FloodState::Flooded {
            round_began: now,
            is_counted,
            last_busy: now,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::RoundEnd::{GoesOn, RefuseStale, StartCounting};
    use super::*;

    const MS: Duration = Duration::from_millis(1);
    const SECOND: Duration = Duration::from_secs(1);
    const PATIENCE: Duration = Duration::from_secs(20);

    /// How long until a flood, if a caller is lost after each `gap`, in which `flow` come and go.
    fn time_to_flood(
        gap: Duration,
        flow: (u32, u32),
        patience: Duration,
        queued: usize,
    ) -> Option<Duration> {
        let (mut flood, start) = (Flood::default(), Instant::now());
        (0..2000).map(|losses| gap * losses).find(|&time| {
            (0..flow.0).for_each(|_| flood.came(start + time, queued));
            (0..flow.1).for_each(|_| _ = flood.served(start + time));
            flood.lost(start + time, patience, queued);
            flood.is_flooded()
        })
    }

    fn flooded() -> (Flood, Instant) {
        let (mut flood, now) = (Flood::default(), Instant::now());
        flood.start_round(now, false);
        (flood, now)
    }

    /// Has `came` callers come and `served` go, and says what the last of those calls for.
    fn round(flood: &mut Flood, now: Instant, came: u64, served: u64) -> RoundEnd {
        (0..came).for_each(|_| flood.came(now, 1));
        (1..served).for_each(|_| assert_eq!(flood.served(now), GoesOn));
        flood.served(now)
    }

    #[test]
    fn a_flood_begins_when_the_losses_are_a_quarter_of_those_who_wait_and_at_least_five() {
        let time = |gap, queued| time_to_flood(gap, (2, 0), PATIENCE, queued);
        assert_eq!(time(50 * MS, 400), Some(6 * SECOND));
        assert_eq!(time(10 * SECOND, 1), Some(50 * SECOND));
    }

    #[test]
    fn impatient_callers_show_a_flood_sooner() {
        let time = time_to_flood(10 * MS, (2, 0), 800 * MS, 1);
        assert_eq!(time, Some(150 * MS));
    }

    #[test]
    fn losses_all_at_once_or_far_apart_or_without_excess_demand_are_no_flood() {
        for (gap, flow) in [(Duration::ZERO, (9, 0)), (LULL, (9, 0)), (SECOND, (9, 9))] {
            assert_eq!(time_to_flood(gap, flow, PATIENCE, 1), None, "{gap:?}");
        }
    }

    #[test]
    fn demand_must_be_ahead_by_more_than_a_few_calls_and_by_more_than_a_tenth() {
        let is_outrun = |came, served| Flow { came, served }.is_outrun();
        assert!(!is_outrun(4, 0) && !is_outrun(880, 800));
        assert!(is_outrun(5, 0) && is_outrun(960, 800));
    }

    #[test]
    fn rounds_alternate_until_a_counted_one_finds_demand_no_longer_ahead() {
        let (mut flood, mut now) = flooded();
        for (came, end, is_flooded) in [
            (0, StartCounting, true),
            (40, RefuseStale, true),
            (500, StartCounting, true),
            (20, RefuseStale, false),
        ] {
            now += STALE;
            assert_eq!(round(&mut flood, now, came, ROUND_CALLS), end);
            assert_eq!(flood.is_flooded(), is_flooded);
        }
    }

    #[test]
    fn a_round_lasts_until_waiters_could_be_stale_and_counts_no_call_served_for_nothing() {
        let (mut flood, start) = flooded();
        assert_eq!(round(&mut flood, start + STALE - MS, 0, 500), GoesOn);

        let (mut flood, start) = flooded();
        round(&mut flood, start + STALE, 0, ROUND_CALLS - 1);
        flood.unserve();
        assert_eq!(round(&mut flood, start + STALE, 0, 2), StartCounting);
    }

    #[test]
    fn a_flood_ends_once_nobody_has_waited_or_been_lost_for_a_while() {
        let (mut flood, start) = flooded();
        flood.came(start + 9 * STALE, 1);
        flood.end_if_idle(start + 10 * STALE, 0);
        flood.lost(start + 19 * STALE, PATIENCE, 0);
        flood.end_if_idle(start + 20 * STALE, 0);
        assert!(flood.is_flooded());
        flood.end_if_idle(start + 20 * STALE + MS, 0);
        assert!(!flood.is_flooded());
    }
}
