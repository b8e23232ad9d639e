//! Finds how many calls a service can work on at once.
//!
//! Past that number, further calls only wait inside the service, where we can neither order them nor
//! take them back. They show as latency. But latency also rises when the work grows, and may vary a
//! hundredfold by itself, so it is only a reason to run a trial: halve the calls in flight, and see
//! whether latency falls too. If it does, the calls were queueing.
//!
//! Say a service has 20 workers and a job takes 100 ms. With 96 in flight calls take 480 ms, with 48
//! they take 240, with 24 they take 120, and with 12 they still take 100. So 100 ms is the work
//! itself, and the service holds 24 × 100 / 120 = 20. The limit becomes 26, to keep it busy. When
//! latency is back near 100 ms at the limit, the service has grown, and the limit follows.
//!
//! There is no limit until a trial has helped. Latency is averaged over a cohort, which is a stretch
//! of calls in the order that they began. Taken in the order that they end, quick ones come first.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use tower_ai_core::kit::scale;

use crate::admission::Ending;

/// The limit is this many times what the service holds, so that it always has the next job at hand.
const HEADROOM: f64 = 1.3;

/// A call is slow when it takes this many times the work itself, beyond the usual scatter.
const SLOW: f64 = 1.6;

/// So many slow calls start a trial, if no call that began after them was quick. A queue delays
/// every call, so one quick call shows that the slow ones before it were just large.
const SLOW_RUN: usize = 10;

/// Halving the calls halves the latency of a pure queue. Above this ratio little of it is left.
const STILL_QUEUEING: f64 = 0.65;

/// Above this ratio halving did nothing, so it was the work that had grown.
const NO_HELP: f64 = 0.85;

/// A cohort grows with the scatter, to keep its mean within about a tenth of the truth.
const COHORT: Range<u64> = 10..100;

/// After this many rises in a row the service has plainly grown, and the limit doubles instead.
const STEADY_RISES: u32 = 3;

/// A limit that holds calls back is tried again after this many cohorts, in case the work shrank.
const RETRIAL: u32 = 40;

#[derive(Debug)]
pub(crate) struct Concurrency {
    limit: u64,
    /// Seconds that a call takes when it does not queue.
    work: Option<f64>,
    /// Running means of the latency, and of its change from one call to the next.
    mean: f64,
    scatter: f64,
    timed: u64,
    /// The latest calls to end.
    recent: VecDeque<CallSample>,
    last_begun: u64,
    last_quick: u64,
    slow_run: Vec<u64>,
    cohort: Cohort,
    cohorts_at_limit: u32,
    rises: u32,
    trial: Option<Trial>,
}

#[derive(Clone, Copy, Debug)]
struct CallSample {
    call: u64,
    /// `None` for a quick failure, which says nothing about a queue.
    seconds: Option<f64>,
    is_answered: bool,
}

#[derive(Debug, Default)]
struct Cohort {
    calls: Range<u64>,
    ended: u64,
    timed: u64,
    unanswered: u64,
    seconds: f64,
    most_in_flight: u64,
}

#[derive(Debug)]
struct Trial {
    /// The calls that began just before the limit was halved, and how many were in flight.
    before: Cohort,
    in_flight: u64,
    /// The limit to go back to if the first halving is no help.
    old_limit: Option<u64>,
}

impl Cohort {
    fn of(calls: Range<u64>) -> Self {
        Self {
            calls,
            ..Self::default()
        }
    }

    fn add(&mut self, sample: CallSample) {
        if self.calls.contains(&sample.call) {
            self.ended += 1;
            if let Some(seconds) = sample.seconds {
                self.timed += 1;
                self.unanswered += u64::from(!sample.is_answered);
                self.seconds += seconds;
            }
        }
    }

    /// A few calls that hang must not stop the search.
    fn is_over(&self, last_begun: u64, in_flight: u64) -> bool {
        let size = self.calls.end - self.calls.start;
        let is_long_past = last_begun > self.calls.end + 10 * (size + in_flight);
        size > 0 && (self.ended >= size - size / 20 || is_long_past)
    }

    fn mean(&self) -> Option<f64> {
        (self.seconds > 0.0).then(|| self.seconds / self.timed as f64)
    }
}

impl Concurrency {
    pub(crate) fn new() -> Self {
        Self {
            limit: u64::MAX,
            work: None,
            mean: 0.0,
            scatter: 0.0,
            timed: 0,
            recent: VecDeque::with_capacity(COHORT.end as usize),
            last_begun: 0,
            last_quick: 0,
            slow_run: Vec::with_capacity(SLOW_RUN),
            cohort: Cohort::default(),
            cohorts_at_limit: 0,
            rises: 0,
            trial: None,
        }
    }

    pub(crate) fn limit(&self) -> u64 {
        self.limit
    }

    /// About how long the latest calls took.
    pub(crate) fn latency(&self) -> Duration {
        let latest = self
            .recent
            .iter()
            .rev()
            .filter_map(|sample| sample.seconds)
            .take(SLOW_RUN);
        scale(
            Duration::from_secs(1),
            latest.sum::<f64>() / SLOW_RUN as f64,
        )
    }

    pub(crate) fn began(&mut self, call: u64, in_flight: u64) {
        if self.cohort.calls.is_empty() {
            self.cohort = Cohort::of(call..call + self.cohort_size(in_flight));
        }
        self.last_begun = call;
        self.cohort.most_in_flight = self.cohort.most_in_flight.max(in_flight);
    }

    /// A call that was not answered counts only if it had already been slow. For one that was abandoned
    /// it is enough to have outlasted the work, since its caller's timeout may hide all the rest.
    pub(crate) fn ended(&mut self, call: u64, took: Duration, ending: Ending, in_flight: u64) {
        let (seconds, is_answered) = (took.as_secs_f64(), ending == Ending::Answered);
        let is_slow = self.work.is_some_and(|work| match ending {
            Ending::Abandoned => seconds > work,
            _ => seconds > SLOW * work + 2.0 * self.scatter,
        });
        let sample = CallSample {
            call,
            seconds: (is_answered || is_slow).then_some(seconds),
            is_answered,
        };
        self.note(sample);
        if is_slow && call > self.last_quick && self.trial.is_none() {
            self.slow_run.push(call);
        } else if is_answered && !is_slow {
            self.last_quick = self.last_quick.max(call);
            self.slow_run.retain(|&slow| slow > call);
        }
        if self.slow_run.len() >= SLOW_RUN {
            self.start_trial(in_flight);
        } else if self.cohort.is_over(self.last_begun, in_flight) {
            let cohort = std::mem::take(&mut self.cohort);
            match (cohort.mean(), self.trial.take()) {
                (Some(latency), Some(trial)) => self.judge(trial, cohort, latency),
                (Some(latency), None) => self.adjust(cohort, latency),
                (None, trial) => self.trial = trial,
            }
        }
    }

    fn note(&mut self, sample: CallSample) {
        if let Some(seconds) = sample.seconds.filter(|_| sample.is_answered) {
            self.timed += 1;
            let weight = 1.0 / self.timed.min(COHORT.end) as f64;
            let previous = self.recent.iter().rev().find(|sample| sample.is_answered);
            let change = previous
                .and_then(|sample| sample.seconds)
                .unwrap_or(seconds)
                - seconds;
            self.scatter += (change.abs() - self.scatter) * weight;
            self.mean += (seconds - self.mean) * weight;
        }
        if self.recent.len() == COHORT.end as usize {
            self.recent.pop_front();
        }
        self.recent.push_back(sample);
        self.cohort.add(sample);
        if let Some(trial) = &mut self.trial {
            trial.before.add(sample);
        }
    }

    /// Enough calls to average out the scatter. Near the limit it is at least the limit: jobs of equal
    /// length then move in waves of that many, and a part of a wave is no fair sample.
    fn cohort_size(&self, in_flight: u64) -> u64 {
        let size = 200.0 * (self.scatter / self.mean).powi(2);
        let wave = if 2 * in_flight > self.limit {
            self.limit
        } else {
            0
        };
        (size as u64).max(wave).clamp(COHORT.start, COHORT.end)
    }

    fn start_trial(&mut self, in_flight: u64) {
        let end = self.last_begun + 1;
        let size = self.cohort_size(in_flight).min(in_flight.max(COHORT.start));
        let mut before = Cohort::of(end.saturating_sub(size)..end);
        self.recent.iter().for_each(|&sample| before.add(sample));
        self.cohort = Cohort::default();
        self.halve(before, in_flight.min(self.limit), Some(self.limit));
    }

    fn halve(&mut self, before: Cohort, in_flight: u64, old_limit: Option<u64>) {
        self.limit = (in_flight / 2).max(1);
        self.rises = 0;
        self.slow_run.clear();
        self.trial = Some(Trial {
            before,
            in_flight,
            old_limit,
        });
    }

    fn judge(&mut self, trial: Trial, cohort: Cohort, latency: f64) {
        let ratio = latency / trial.before.mean().unwrap_or(latency);
        // Calls that time out all take as long, however deep the queue is.
        let is_swamped = 2 * cohort.unanswered > cohort.timed;
        if self.limit > 1 && (ratio < STILL_QUEUEING || is_swamped) {
            return self.halve(cohort, self.limit, None);
        }
        let holds = trial.in_flight as f64 * ratio.min(1.0);
        self.limit = match trial.old_limit {
            _ if is_swamped => self.limit,
            Some(old_limit) if ratio > NO_HELP => old_limit,
            _ => (HEADROOM * holds).ceil() as u64,
        }
        .max(1);
        if !is_swamped {
            self.work = Some(latency + self.chance(&cohort) / 2.0);
        }
        (self.last_quick, self.cohorts_at_limit) = (self.last_begun, 0);
    }

    /// About how far a cohort's mean may be from the truth.
    fn chance(&self, cohort: &Cohort) -> f64 {
        self.scatter.min(self.mean) / (cohort.timed as f64).sqrt()
    }

    fn adjust(&mut self, cohort: Cohort, latency: f64) {
        let is_at_limit = cohort.most_in_flight >= self.limit;
        // The estimate falls only by more than chance explains, or it would sink to the luckiest
        // cohort. It rises only by less, or it would follow a growing queue.
        let chance = self.chance(&cohort);
        let work = match self.work {
            None => latency,
            Some(work) if latency + chance < work => latency + chance,
            Some(work) if is_at_limit => work,
            Some(work) => latency.min(work + chance),
        };
        self.work = Some(work);
        if !is_at_limit {
            return;
        }
        self.cohorts_at_limit += 1;
        let room = HEADROOM * (work + chance / 2.0) / latency;
        if room > 1.1 {
            self.rises += 1;
            let factor = if self.rises > STEADY_RISES {
                2.0
            } else {
                room.min(HEADROOM)
            };
            self.limit = (self.limit as f64 * factor).ceil() as u64;
            return;
        }
        self.rises = 0;
        if self.cohorts_at_limit >= RETRIAL {
            self.halve(cohort, self.limit, Some(self.limit));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Ending::{Abandoned, Answered, Failed};
    use super::*;

    const MS: Duration = Duration::from_millis(1);
    const NO_LIMIT: u64 = u64::MAX;

    /// A service that shares its workers among the calls in flight, which end in order.
    struct Service {
        found: Concurrency,
        workers: u32,
        job: Duration,
        /// Each job is longer or shorter by up to this share.
        spread: f64,
        timeout: Duration,
        /// One call in so many never ends.
        hangs_every: u64,
        running: VecDeque<(u64, Duration)>,
        calls: u64,
        random: fastrand::Rng,
    }

    impl Service {
        /// It has 20 workers and jobs of 100 ms, and has been seen with no queue.
        fn new() -> Self {
            let mut service = Self {
                found: Concurrency::new(),
                workers: 20,
                job: 100 * MS,
                spread: 0.0,
                timeout: Duration::MAX,
                hangs_every: u64::MAX,
                running: VecDeque::new(),
                calls: 0,
                random: fastrand::Rng::with_seed(1),
            };
            assert_eq!(service.limits(10, 200), []);
            service
        }

        fn limited() -> Self {
            let mut service = Self::new();
            service.limits(96, 600);
            service
        }

        /// Lets so many `calls` end for a pool of `callers`, and lists the limit's changes.
        fn limits(&mut self, callers: u64, calls: u32) -> Vec<u64> {
            let mut limits = vec![self.found.limit()];
            for _ in 0..calls {
                while (self.running.len() as u64) < callers.min(self.found.limit()) {
                    self.begin();
                }
                let in_flight = self.running.len() as u64;
                let (call, took) = self.running.pop_front().unwrap();
                if !call.is_multiple_of(self.hangs_every) {
                    let ending = if took <= self.timeout {
                        Answered
                    } else {
                        Failed
                    };
                    (self.found).ended(call, took.min(self.timeout), ending, in_flight);
                }
                limits.push(self.found.limit());
            }
            limits.dedup();
            limits.split_off(1)
        }

        fn begin(&mut self) {
            let in_flight = self.running.len() as u32 + 1;
            let size = 1.0 + self.spread * (2.0 * self.random.f64() - 1.0);
            let took = self.job.mul_f64(size) * in_flight.max(self.workers) / self.workers;
            self.calls += 1;
            self.found.began(self.calls, in_flight.into());
            self.running.push_back((self.calls, took));
        }

        /// Begins 40 calls and ends some, named by their places. Says whether a trial began.
        fn starts_trial(endings: impl IntoIterator<Item = (u64, u32, Ending)>) -> bool {
            let mut service = Self::new();
            let first = service.calls + 1;
            (0..40).for_each(|_| service.begin());
            for (place, millis, ending) in endings {
                (service.found).ended(first + place, millis * MS, ending, 40);
            }
            service.found.limit() != NO_LIMIT
        }
    }

    /// Checks how the limits begin. Rounding up may add one.
    #[track_caller]
    fn assert_limits(found: &[u64], expected: &[u64]) {
        let mut pairs = found.iter().zip(expected);
        let is_close = pairs.all(|(&found, &it)| found == it || found - 1 == it);
        assert!(is_close && found.len() >= expected.len(), "{found:?}");
    }

    #[test]
    fn the_calls_are_halved_while_that_helps_and_the_limit_is_a_little_over_what_is_held() {
        let limits = Service::new().limits(96, 600);
        assert_limits(&limits, &[48, 24, 12, 26]);
        assert!((20..=32).contains(limits.last().unwrap()), "{limits:?}");
    }

    #[test]
    fn work_that_has_grown_costs_one_trial_and_leaves_no_limit() {
        let mut service = Service::new();
        service.job *= 4;
        assert_eq!(service.limits(16, 2000), [8, NO_LIMIT]);
    }

    #[test]
    fn a_limit_follows_a_service_that_has_grown_by_steps_and_then_by_doubling() {
        let mut service = Service::limited();
        service.workers = 1000;
        let mut limits = vec![service.found.limit()];
        limits.extend(service.limits(200, 2000));
        let steps = limits.windows(2).map(|it| it[1] * 10 / it[0]);
        assert_eq!(Vec::from_iter(steps.skip(1))[..4], [13, 13, 20, 20]);
        assert!(
            service.found.limit() < 500,
            "a limit that is not reached stays"
        );
    }

    #[test]
    fn a_limit_follows_a_service_that_has_shrunk() {
        let mut service = Service::limited();
        service.workers = 5;
        service.limits(96, 200);
        assert!((6..=8).contains(&service.found.limit()));
    }

    #[test]
    fn a_limit_that_holds_calls_back_is_tried_again_now_and_then() {
        let mut service = Service::limited();
        let limit = service.found.limit();
        assert_eq!(service.limits(96, 800), []);
        assert_limits(&service.limits(96, 1500), &[limit / 2, 26]);
        assert_eq!(Service::limited().limits(20, 5000), []);
    }

    #[test]
    fn work_that_has_shrunk_does_not_hide_a_later_queue() {
        let mut service = Service::new();
        service.job /= 10;
        service.limits(10, 500);
        assert_limits(&service.limits(96, 600), &[48, 24, 12, 26]);
    }

    #[test]
    fn work_that_has_shrunk_is_not_taken_for_a_service_that_has_grown() {
        let mut service = Service::limited();
        service.job /= 4;
        let limits = service.limits(200, 1000);
        assert!(limits.iter().all(|&limit| limit < 60), "{limits:?}");
    }

    #[test]
    fn a_cohort_grows_with_the_scatter_and_is_a_whole_wave_near_the_limit() {
        let mut found = Service::limited().found;
        (found.scatter, found.limit) = (0.0, 40);
        assert_eq!([5, 30].map(|it| found.cohort_size(it)), [COHORT.start, 40]);

        let sizes = [0.1, 0.6].map(|spread| {
            let mut service = Service::new();
            service.spread = spread;
            service.limits(10, 1000);
            service.found.cohort_size(10)
        });
        assert!(
            sizes[0] == COHORT.start && (20..50).contains(&sizes[1]),
            "{sizes:?}"
        );
    }

    #[test]
    fn a_queue_that_grows_slowly_is_not_taken_for_the_work() {
        let mut service = Service::new();
        let mut limits = (20..60).flat_map(|callers| service.limits(callers, 60));
        assert!(limits.next().is_some_and(|limit| limit < 20));
    }

    #[test]
    fn ten_slow_calls_start_a_trial_unless_one_begun_after_them_was_quick() {
        let slow = |places: Range<u64>| places.map(|place| (place, 500, Answered));
        let quick = |place| [(place, 100, Answered)];
        assert!(!Service::starts_trial(slow(0..9)));
        assert!(Service::starts_trial(slow(0..10)));
        assert!(!Service::starts_trial(
            slow(0..9).chain(quick(9)).chain(slow(10..19))
        ));
        assert!(!Service::starts_trial(
            quick(30).into_iter().chain(slow(0..20))
        ));
        assert!(Service::starts_trial(
            slow(1..10).chain(quick(0)).chain(slow(10..11))
        ));
    }

    #[test]
    fn a_call_that_was_not_answered_counts_only_if_it_was_slow() {
        let failed = |places: Range<u64>, millis| places.map(move |it| (it, millis, Failed));
        assert!(!Service::starts_trial(failed(0..30, 150)));
        let endings = failed(0..9, 170).chain(failed(9..20, 5));
        assert!(Service::starts_trial(endings.chain(failed(20..21, 170))));
    }

    #[test]
    fn an_abandoned_call_is_slow_once_it_has_outlasted_the_work() {
        let abandoned = |millis| (0..10).map(move |it| (it, millis, Abandoned));
        assert!(!Service::starts_trial(abandoned(90)));
        assert!(Service::starts_trial(abandoned(110)));
    }

    #[test]
    fn the_calls_are_halved_for_as_long_as_most_of_them_time_out() {
        let mut service = Service::new();
        (service.workers, service.timeout) = (2, 450 * MS);
        assert_limits(&service.limits(96, 400), &[48, 24, 12, 6]);

        let mut service = Service::new();
        (service.job, service.timeout) = (900 * MS, 450 * MS);
        assert_eq!(service.limits(16, 300), [8, 4, 2, 1]);
    }

    #[test]
    fn calls_that_hang_do_not_stop_the_search() {
        let mut service = Service::new();
        service.hangs_every = 7;
        assert_limits(&service.limits(96, 3000), &[48, 24, 12, 26]);
    }

    #[test]
    fn jobs_that_vary_get_no_limit_without_a_queue_and_keep_one_near_the_truth_with_it() {
        for seed in 0..4 {
            let mut service = Service::new();
            (service.spread, service.random) = (0.6, fastrand::Rng::with_seed(seed));
            assert_eq!(service.limits(16, 3000), []);
            service.limits(200, 1500);
            let limits = (0..100).map(|_| {
                service.limits(200, 100);
                service.found.limit()
            });
            let mean = limits.sum::<u64>() / 100;
            assert!((22..=34).contains(&mean), "{mean} with seed {seed}");
        }
    }

    #[test]
    fn the_latency_is_that_of_the_latest_calls() {
        let mut service = Service::new();
        service.job = 130 * MS;
        service.limits(10, 30);
        assert!(service.found.latency().abs_diff(130 * MS) < MS);
    }
}
