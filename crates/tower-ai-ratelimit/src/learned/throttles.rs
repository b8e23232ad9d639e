//! What to do about throttled replies that do not show a spent quota.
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
//!
//! Everyone is stopped only for a run of throttles that chance does not explain, at the share seen in
//! the calls around it. That is 5 in a row up to a share of 6%, about 12 at 30%, and never over 40.

use std::ops::RangeInclusive;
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

const BEYOND_CHANCE: f64 = 1e-6;
const RUNS: RangeInclusive<u32> = 5..=40;

#[derive(Debug, Default)]
pub(super) struct Throttles {
    last_success: Option<Instant>,
    paused_until: Option<Instant>,
    period: Option<Box<ThrottledPeriod>>,
}

/// A stretch of time with throttles in it.
#[derive(Debug)]
struct ThrottledPeriod {
    round: ThrottleRound,
    pace: Option<ThrottledPace>,
    failed_trials: u32,
    rounds_to_rest: u32,
    last_throttled: u64,
    /// A bit for that call and each before it, set if it was throttled. Replies come in any order.
    throttled_calls: u128,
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
        self.period.is_some()
    }

    /// A success during a pause counts from its end, or the pause would be its own reason for the next.
    pub(super) fn succeeded(&mut self, now: Instant) {
        self.last_success = Some(now).max(self.paused_until);
    }

    pub(super) fn paused(&mut self, until: Instant) {
        self.paused_until = Some(until);
    }

    /// Counts a throttle. Says whether the service seems to be taking no calls at all.
    pub(super) fn throttled(&mut self, now: Instant, call: u64, next_call: u64) -> bool {
        let period = self.period.get_or_insert_with(|| {
            Box::new(ThrottledPeriod {
                round: ThrottleRound::new(now, next_call),
                pace: None,
                failed_trials: 0,
                rounds_to_rest: 0,
                last_throttled: 0,
                throttled_calls: 0,
            })
        });
        period.count(now, call, next_call);
        let takes_no_calls =
            period.is_in_long_run(call) || self.last_success.is_none_or(|at| now - at > RECENT);
        if takes_no_calls {
            // A round with a pause in it says nothing about what rate the service takes.
            period.round = ThrottleRound::new(now, next_call);
        }
        takes_no_calls
    }

    pub(super) fn wait(&self, now: Instant) -> Duration {
        let pace = self.period.as_ref().and_then(|period| period.pace.as_ref());
        pace.map_or(Duration::ZERO, |pace| pace.next_call - now)
    }

    pub(super) fn admit(&mut self, now: Instant, call: u64) {
        let Some(period) = &mut self.period else {
            return;
        };
        if period.round.is_over(now, period.pace.as_ref()) {
            let round = std::mem::replace(&mut period.round, ThrottleRound::new(now, call));
            period.judge(now, call, &round);
            if round.throttled == 0 && period.pace.is_none() {
                self.period = None;
                return;
            }
        }
        period.round.sent = period.round.sent.saturating_add(1);
        if let Some(pace) = &mut period.pace {
            let late = (now - pace.next_call).min(CATCH_UP);
            pace.next_call = now + pace.gap - late;
        }
    }
}

impl ThrottledPeriod {
    /// How many calls this one came before the last that was throttled.
    fn age(&self, call: u64) -> u32 {
        (self.last_throttled.saturating_sub(call)).min(u128::BITS.into()) as u32
    }

    fn is_in_long_run(&self, call: u64) -> bool {
        let (calls, age) = (self.throttled_calls, self.age(call));
        let newer = calls.unbounded_shl(u128::BITS - age).leading_ones();
        let run = newer + calls.unbounded_shr(age).trailing_ones();
        let share = f64::from(calls.count_ones() - run) / f64::from((u128::BITS - run).max(1));
        run >= *RUNS.end() || run >= *RUNS.start() && share.powf(run.into()) < BEYOND_CHANCE
    }

    fn count(&mut self, now: Instant, call: u64, next_call: u64) {
        let earlier = self.last_throttled;
        self.last_throttled = earlier.max(call);
        self.throttled_calls = self.throttled_calls.unbounded_shl(self.age(earlier))
            | 1_u128.unbounded_shl(self.age(call));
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

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    struct Traffic {
        throttles: Throttles,
        now: Instant,
        calls: u64,
    }

    /// What happened until the pace changed.
    #[derive(Debug)]
    struct Stretch {
        throttled: u32,
        seconds: f64,
    }

    impl Traffic {
        fn new() -> Self {
            let (mut throttles, now) = (Throttles::default(), Instant::now());
            throttles.succeeded(now);
            Self {
                throttles,
                now,
                calls: 0,
            }
        }

        /// Slowed to 60% of `rate`, since 40% were throttled.
        fn on_trial(rate: f64) -> Self {
            let mut traffic = Self::new();
            traffic.offer(rate, 40);
            traffic.assert_pace(0.6 * rate);
            traffic
        }

        /// Back at that pace, since twice as much was throttled.
        fn steady(rate: f64) -> Self {
            let mut traffic = Self::on_trial(rate);
            traffic.offer(2.0 * rate, 0);
            traffic.offer(2.0 * rate, 50);
            traffic
        }

        /// The calls allowed in a second.
        fn pace(&self) -> Option<f64> {
            let pace = self.throttles.period.as_ref()?.pace.as_ref()?;
            Some(1.0 / pace.gap.as_secs_f64())
        }

        #[track_caller]
        fn assert_pace(&self, expected: f64) {
            let pace = self.pace().unwrap();
            assert!((pace / expected - 1.0).abs() < 0.03, "{pace} {expected}");
        }

        fn send(&mut self) {
            self.calls += 1;
            self.throttles.admit(self.now, self.calls);
        }

        fn throttle(&mut self, call: u64) -> bool {
            self.throttles.throttled(self.now, call, self.calls + 1)
        }

        /// Offers `rate` calls a second, of which `percent` are throttled, until the pace changes.
        fn offer(&mut self, rate: f64, percent: u32) -> Stretch {
            let (pace, start, mut throttled) = (self.pace(), self.now, 0);
            let gap = Duration::from_secs_f64(1.0 / rate);
            for call in 1..10_000 {
                self.now += gap.max(self.throttles.wait(self.now));
                self.send();
                if self.pace() == pace && call * percent % 100 < percent {
                    throttled += 1;
                    self.throttle(self.calls);
                } else {
                    self.throttles.succeeded(self.now);
                }
                if self.pace() != pace {
                    break;
                }
            }
            let seconds = (self.now - start).as_secs_f64();
            Stretch { throttled, seconds }
        }
    }

    #[test]
    fn a_pace_that_helps_is_doubled_at_the_first_chance_and_goes_back_if_that_is_throttled() {
        let mut traffic = Traffic::on_trial(100.0);
        assert_eq!(traffic.offer(200.0, 0).seconds.round(), 2.0);
        traffic.assert_pace(120.0);
        assert_eq!(traffic.offer(200.0, 50).throttled, 10);
        traffic.assert_pace(60.0);
    }

    #[test]
    fn a_doubled_pace_that_is_seldom_throttled_is_doubled_again() {
        let mut traffic = Traffic::on_trial(100.0);
        traffic.offer(400.0, 10);
        traffic.offer(400.0, 22);
        traffic.assert_pace(240.0);
    }

    #[test]
    fn a_pace_that_is_no_help_is_dropped_soon_and_each_failed_trial_puts_the_next_further_off() {
        let mut traffic = Traffic::on_trial(100.0);
        let rests = [(); 3].map(|()| {
            let trial = traffic.offer(100.0, 40);
            assert!(traffic.pace().is_none() && (8..=9).contains(&trial.throttled));
            traffic.offer(100.0, 40).seconds.round()
        });
        assert_eq!(rests, [6.0, 10.0, 18.0]);
    }

    #[test]
    fn the_flow_is_slowed_from_a_quarter_throttled_by_eight_times_at_most_and_to_one_a_second() {
        let mut traffic = Traffic::new();
        traffic.offer(100.0, 20);
        assert_eq!(traffic.pace(), None);
        for (rate, percent, pace) in [(100.0, 30, 70.0), (100.0, 95, 12.5), (2.0, 80, 1.0)] {
            let mut traffic = Traffic::new();
            traffic.offer(rate, percent);
            traffic.assert_pace(pace);
        }
    }

    #[test]
    fn a_round_takes_forty_calls_but_two_seconds_at_least_and_a_minute_at_most() {
        for (rate, seconds) in [(1000.0, 2.0), (4.0, 10.0), (0.5, 60.0)] {
            let found = Traffic::new().offer(rate, 50).seconds;
            assert!((seconds..=seconds + 3.0 / rate).contains(&found), "{found}");
        }
    }

    #[test]
    fn a_paced_round_ends_early_only_if_the_throttles_that_were_due_are_missing() {
        // Three calls go each second, so four throttles are due after ten of them.
        for (percent, seconds) in [(0, 3.0..4.5), (10, 12.5..14.5)] {
            let mut traffic = Traffic::on_trial(5.0);
            if percent > 0 {
                traffic.throttle(traffic.calls);
            }
            let found = traffic.offer(5.0, percent).seconds;
            assert!(seconds.contains(&found), "{found}");
        }
    }

    #[test]
    fn a_steady_pace_creeps_up_while_nothing_is_throttled_and_else_falls_to_what_is_accepted() {
        for (percent, pace) in [(0, 63.2), (10, 54.0)] {
            let mut traffic = Traffic::steady(100.0);
            traffic.offer(200.0, percent);
            traffic.assert_pace(pace);
        }
    }

    #[test]
    fn a_steady_pace_is_doubled_again_after_so_many_calls_or_so_long() {
        for (rate, seconds) in [(100.0, 3.0..5.0), (5.0, 20.0..24.0)] {
            let mut traffic = Traffic::steady(rate);
            let start = traffic.now;
            let is_doubled = |_| {
                let before = traffic.pace();
                traffic.offer(2.0 * rate, 0);
                traffic.pace() > before.map(|pace| 1.9 * pace)
            };
            assert!((0..10).any(is_doubled));
            let found = (traffic.now - start).as_secs_f64();
            assert!(seconds.contains(&found), "{found}");
        }
    }

    #[test]
    fn a_pace_is_dropped_when_callers_use_under_half_of_it() {
        for (rate, is_kept) in [(35.0, true), (25.0, false)] {
            let mut traffic = Traffic::on_trial(100.0);
            traffic.offer(rate, 0);
            assert_eq!(traffic.pace().is_some(), is_kept);
            assert_eq!(traffic.throttles.is_active(), is_kept);
        }
    }

    #[test]
    fn calls_that_are_late_may_catch_up_a_little() {
        let mut traffic = Traffic::on_trial(1000.0);
        traffic.now += 500 * MS;
        let goes = |_: &u32| {
            let may_go = traffic.throttles.wait(traffic.now).is_zero();
            may_go.then(|| traffic.send()).is_some()
        };
        let calls = (0..1000).take_while(goes).count();
        assert!((29..=32).contains(&calls), "{calls}");
    }

    #[test]
    fn throttles_of_calls_sent_before_a_pace_say_nothing_about_it() {
        let mut traffic = Traffic::on_trial(100.0);
        (1..traffic.calls).for_each(|call| _ = traffic.throttle(call));
        traffic.assert_pace(60.0);
    }

    #[test]
    fn the_run_that_shuts_the_service_grows_with_the_share_throttled_before_it() {
        for (every, of, run) in [(0, 10, 5), (1, 20, 5), (3, 10, 11), (3, 4, 40)] {
            let mut traffic = Traffic::new();
            (0..400).for_each(|_| traffic.send());
            (1..200)
                .filter(|call| call % of < every)
                .for_each(|call| _ = traffic.throttle(call));
            let shut_at = (201..400).position(|call| traffic.throttle(call));
            assert_eq!(shut_at, Some(run - 1), "{every} of {of}");
        }
    }

    #[test]
    fn a_run_is_found_in_whatever_order_its_replies_come() {
        let mut traffic = Traffic::new();
        (0..9).for_each(|_| traffic.send());
        let takes_no_calls = [7, 3, 9, 6, 4, 5].map(|call| traffic.throttle(call));
        assert_eq!(takes_no_calls, [false, false, false, false, false, true]);
    }

    #[test]
    fn the_service_seems_shut_after_ten_seconds_without_a_success() {
        let mut traffic = Traffic::new();
        traffic.now += RECENT;
        assert!(!traffic.throttle(1));
        traffic.now += MS;
        assert!(traffic.throttle(2));
    }
}
