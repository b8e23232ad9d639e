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
pub(super) struct Concurrency {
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
    pub(super) fn new() -> Self {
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

    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    /// About how long the latest calls took.
    pub(super) fn latency(&self) -> Duration {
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

    pub(super) fn began(&mut self, call: u64, in_flight: u64) {
        if self.cohort.calls.is_empty() {
            self.cohort = Cohort::of(call..call + self.cohort_size(in_flight));
        }
        self.last_begun = call;
        self.cohort.most_in_flight = self.cohort.most_in_flight.max(in_flight);
    }

    /// A call that failed or was abandoned counts only if it had already been slow.
    pub(super) fn ended(&mut self, call: u64, took: Duration, is_answered: bool, in_flight: u64) {
        let seconds = took.as_secs_f64();
        let is_slow = (self.work).is_some_and(|work| seconds > SLOW * work + 2.0 * self.scatter);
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

    /// Even jobs move in waves, one for each place, and a part of a wave is no fair sample.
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
