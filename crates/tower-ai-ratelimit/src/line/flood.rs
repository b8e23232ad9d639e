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
//! new demand. The flood ends with the first counted round in which demand is no longer ahead.
//!
//! With 600 a minute and 20 callers a second who each wait 20 s, the quota is spent at 30 s, callers
//! leave from 50 s, and by 56 s the losses are a quarter of the 400 who wait: a flood. A burst of
//! 2,000 loses its excess in one instant, and 64 workers lose nobody, so neither is one.

use std::time::Duration;

use tokio::time::Instant;

/// A waiter is stale after this long, or after a third of its patience if that is sooner.
pub(super) const STALE: Duration = Duration::from_secs(5);

/// Losses within this time of the first may be one burst's.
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

    /// Counts a newcomer, and ends a flood that has left the queue empty for a while.
    pub(super) fn came(&mut self, now: Instant, queued: usize) {
        self.flow.came += 1;
        if let FloodState::Flooded { last_busy, .. } = &mut self.state {
            if queued > 0 {
                *last_busy = now;
            } else if now - *last_busy > STALE {
                self.state = FloodState::Calm;
            }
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
