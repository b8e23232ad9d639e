//! What to do about throttled replies that give no hint.
//!
//! They may mean a quota that nobody stated, and then going slower helps. Or the service may be
//! shedding a share of everyone's calls, and then going slower only loses answers. Nothing in the
//! reply says which, so we try it: slow the flow by the share that was throttled, and keep that pace
//! only while it at least halves the share. Throttling may also have ended by itself, so the pace is
//! doubled at the first chance and now and then after that, and stays doubled unless that is throttled.
//!
//! Say 100 calls go each second and 40 are throttled. The pace becomes 60 a second. Under a quota of
//! 60 the throttling stops, starts again at 120, and the pace goes back to 60. If 40% are still
//! throttled at 60, the pace is dropped after 8 of them, and each failed trial puts the next further off.

use std::time::Duration;

use tokio::time::Instant;

/// A share is judged over at least this many calls, which puts it within about 0.15 of the truth.
const ROUND_CALLS: u32 = 40;

/// A paced round ends early if it has had no throttle where this many were due: a chance of 2%.
const MISSING_THROTTLES: f64 = 4.0;

/// A pace that was doubled in vain is tried again after this many calls, or this long.
const STEADY_CALLS: u64 = 200;
const STEADY: Duration = Duration::from_secs(20);

/// One round slows the flow by this much at most, since it may have caught a passing fault.
const DEEPEST_CUT: u32 = 8;

/// Long enough for most of a round's throttles to be back before it ends.
const SHORTEST_ROUND: Duration = Duration::from_secs(2);

/// Long enough for a round to have its calls at the slowest pace.
const LONGEST_ROUND: Duration = Duration::from_secs(60);

/// Half of a smaller share could not be told from chance in one round.
const WORTH_A_TRIAL: f64 = 0.25;

/// The flow is never slowed below what a pause after each throttle would let through.
const LONGEST_GAP: Duration = Duration::from_secs(1);

/// Calls may catch up by this much, since timers are coarser than a quick pace's gaps.
const CATCH_UP: Duration = Duration::from_millis(50);

/// A success counts as recent for this long.
const RECENT: Duration = Duration::from_secs(10);

/// So many throttles in a row come by chance less than once in a million, even at a share of 70%.
const SPENT_RUN: u32 = 40;

#[derive(Debug, Default)]
pub(super) struct Throttles {
    last_success: Option<Instant>,
    spell: Option<Box<Spell>>,
}

/// A stretch of time with throttles in it.
#[derive(Debug)]
struct Spell {
    round: ThrottleRound,
    pace: Option<ThrottledPace>,
    failed_trials: u32,
    rounds_to_rest: u32,
    last_throttled: u64,
    run: u32,
}

#[derive(Debug)]
struct ThrottleRound {
    began: Instant,
    first_call: u64,
    sent: u32,
    throttled: u32,
}

#[derive(Debug)]
struct ThrottledPace {
    gap: Duration,
    next_call: Instant,
    /// The share that was throttled without it.
    share_before: f64,
    /// Whether this round is trying twice the rate.
    is_doubled: bool,
    /// The time or the call from which it may be doubled again.
    steady_until: (Instant, u64),
}

impl Throttles {
    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.spell.is_some()
    }

    pub(super) fn succeeded(&mut self, now: Instant) {
        self.last_success = Some(now);
    }

    /// Counts a throttle. Says whether the service seems to be taking no calls at all.
    pub(super) fn throttled(&mut self, now: Instant, call: u64, next_call: u64) -> bool {
        let spell = self.spell.get_or_insert_with(|| {
            Box::new(Spell {
                round: ThrottleRound::new(now, next_call),
                pace: None,
                failed_trials: 0,
                rounds_to_rest: 0,
                last_throttled: 0,
                run: 0,
            })
        });
        spell.count(now, call, next_call);
        let is_shut =
            spell.run >= SPENT_RUN || self.last_success.is_none_or(|at| now - at > RECENT);
        if is_shut {
            // A round with a pause in it says nothing about what rate the service takes.
            spell.round = ThrottleRound::new(now, next_call);
        }
        is_shut
    }

    pub(super) fn wait(&self, now: Instant) -> Duration {
        let pace = self.spell.as_ref().and_then(|spell| spell.pace.as_ref());
        pace.map_or(Duration::ZERO, |pace| pace.next_call - now)
    }

    pub(super) fn admit(&mut self, now: Instant, call: u64) {
        let Some(spell) = &mut self.spell else { return };
        if spell.round.is_over(now, spell.pace.as_ref()) {
            let round = std::mem::replace(&mut spell.round, ThrottleRound::new(now, call));
            spell.judge(now, call, &round);
            if round.throttled == 0 && spell.pace.is_none() {
                self.spell = None;
                return;
            }
        }
        spell.round.sent = spell.round.sent.saturating_add(1);
        if let Some(pace) = &mut spell.pace {
            let late = (now - pace.next_call).min(CATCH_UP);
            pace.next_call = now + pace.gap - late;
        }
    }
}

impl Spell {
    fn count(&mut self, now: Instant, call: u64, next_call: u64) {
        if call > self.last_throttled {
            let follows = call == self.last_throttled + 1;
            self.run = if follows { self.run } else { 0 }.saturating_add(1);
            self.last_throttled = call;
        }
        self.round.throttled += u32::from(call >= self.round.first_call);
        let ThrottleRound {
            sent, throttled, ..
        } = self.round;
        let share = f64::from(throttled) / f64::from(sent.max(ROUND_CALLS));
        let is_no_help =
            |pace: &mut ThrottledPace| !pace.is_doubled && share >= pace.share_before / 2.0;
        if let Some(pace) = &mut self.pace
            && pace.is_doubled
            && share >= WORTH_A_TRIAL
        {
            (pace.gap, pace.is_doubled) = (2 * pace.gap, false);
            pace.steady_until = (now + STEADY, next_call + STEADY_CALLS);
            self.failed_trials = 0;
            self.round = ThrottleRound::new(now, next_call);
        } else if self.pace.take_if(is_no_help).is_some() {
            self.rounds_to_rest = 2 << self.failed_trials.min(5);
            self.failed_trials = self.failed_trials.saturating_add(1);
            self.round = ThrottleRound::new(now, next_call);
        }
    }

    fn judge(&mut self, now: Instant, call: u64, round: &ThrottleRound) {
        let length = now - round.began;
        let accepted = round.sent.saturating_sub(round.throttled);
        let sent_gap = length / round.sent.max(1);
        let accepted_gap = (length / accepted.max(1))
            .min(DEEPEST_CUT * sent_gap)
            .min(LONGEST_GAP);
        let share = f64::from(round.throttled) / f64::from(round.sent.max(ROUND_CALLS));
        match &mut self.pace {
            // The callers use under half of the pace, so it holds nobody back.
            Some(pace) if sent_gap > 2 * pace.gap => self.pace = None,
            Some(pace) if now >= pace.steady_until.0 || call >= pace.steady_until.1 => {
                (pace.gap, pace.is_doubled) = (pace.gap / 2, true);
            }
            Some(pace) if round.throttled == 0 => pace.gap = pace.gap * 19 / 20,
            Some(pace) => pace.gap = accepted_gap,
            None if self.rounds_to_rest > 0 => self.rounds_to_rest -= 1,
            None if share >= WORTH_A_TRIAL => {
                self.pace = Some(ThrottledPace {
                    gap: accepted_gap,
                    next_call: now,
                    share_before: share,
                    is_doubled: false,
                    steady_until: (now, call),
                });
            }
            None => {}
        }
    }
}

impl ThrottleRound {
    fn new(began: Instant, first_call: u64) -> Self {
        Self {
            began,
            first_call,
            sent: 0,
            throttled: 0,
        }
    }

    fn is_over(&self, now: Instant, pace: Option<&ThrottledPace>) -> bool {
        let length = now - self.began;
        let due = pace.map_or(0.0, |pace| pace.share_before * f64::from(self.sent));
        let is_clear =
            self.sent >= ROUND_CALLS || (self.throttled == 0 && due >= MISSING_THROTTLES);
        length >= LONGEST_ROUND || (length >= SHORTEST_ROUND && is_clear)
    }
}
