//! Failures in a row, read in the order that their calls began.
//!
//! Errors come back in milliseconds and answers in seconds. Send 90 calls at once to a service that
//! fails one in ten, and the first nine results are all failures. Counted as they end, that is an
//! outage. Counted as they began, the nine lie scattered among 81 calls that are still running.
//!
//! So each call has a number, and a run is a stretch of numbers whose calls all failed. A call that
//! is still running parts two runs, which join if it fails too. A neutral call joins them and adds
//! nothing.
//!
//! How long must a run be? At 30% errors five in a row come by chance once in 400 calls, which is
//! every 40 s at ten a second. So a run has to be too long for chance at the rate of failure seen
//! before it began:
//!
//! | Recent failures | Up to 6% | 10% | 30% | 60% or more |
//! |---|---|---|---|---|
//! | Run that opens | 5 | 7 | 12 | 28 |

use std::collections::VecDeque;

const SHORTEST_RUN: u32 = 5;
const BEYOND_CHANCE: f64 = 1e-6;

/// Without a cap, a dying service would raise its own rate and never seem to fail beyond chance.
const HIGHEST_RATE: f64 = 0.6;

/// The rate follows about this many calls. Any fewer, and one run of five would raise the bar.
const MEMORY: f64 = 80.0;

/// Runs lie between running calls, so this many take a huge burst. The oldest are then forgotten.
const MOST_RUNS: usize = 1024;

/// The share of recent calls that failed. A call weighs less for each one begun after it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FailureRate {
    rate: f64,
    newest_failure: u64,
}

impl FailureRate {
    /// Counts a failure, and gives the rate just before it.
    pub(crate) fn add(&mut self, number: u64) -> f64 {
        let weight_after = |calls: u64| (1.0 - 1.0 / MEMORY).powf(calls as f64);
        let before = self.rate * weight_after(number.saturating_sub(self.newest_failure));
        self.newest_failure = self.newest_failure.max(number);
        self.rate = before + weight_after(self.newest_failure - number) / MEMORY;
        before
    }
}

/// Calls that began one after another, and that all failed or were neutral.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    first: u64,
    last: u64,
    pub(crate) failures: u32,
    rate_before: f64,
}

impl Run {
    pub(crate) fn failure(number: u64, rate_before: f64) -> Self {
        Self {
            first: number,
            last: number,
            failures: 1,
            rate_before,
        }
    }

    pub(crate) fn neutral(number: u64) -> Self {
        Self {
            failures: 0,
            ..Self::failure(number, HIGHEST_RATE)
        }
    }

    pub(crate) fn is_beyond_chance(&self) -> bool {
        let chance = self
            .rate_before
            .min(HIGHEST_RATE)
            .powf(self.failures.into());
        self.failures >= SHORTEST_RUN && chance < BEYOND_CHANCE
    }

    fn then(self, next: Self) -> Self {
        Self {
            first: self.first,
            last: next.last,
            failures: self.failures.saturating_add(next.failures),
            rate_before: self.rate_before.min(next.rate_before),
        }
    }
}

/// The runs since the service last did well, in order.
#[derive(Debug, Default)]
pub(crate) struct Runs {
    runs: VecDeque<Run>,
    since: u64,
}

impl Runs {
    /// Adds one call, and gives the run that it is now part of.
    ///
    /// `since` is any figure that changes when the service does well, which ends all runs.
    pub(crate) fn add(&mut self, since: u64, mut run: Run) -> Run {
        if std::mem::replace(&mut self.since, since) != since {
            self.runs.clear();
        }
        let mut at = self.runs.partition_point(|it| it.first < run.first);
        if let Some(&next) = self.runs.get(at).filter(|it| it.first == run.last + 1) {
            run = run.then(next);
            self.runs.remove(at);
        }
        if at > 0 && self.runs[at - 1].last + 1 == run.first {
            at -= 1;
            run = self.runs[at].then(run);
            self.runs.remove(at);
        }
        self.runs.insert(at, run);
        if self.runs.len() > MOST_RUNS {
            self.runs.pop_front();
        }
        run
    }

    pub(crate) fn clear(&mut self) {
        self.runs.clear();
    }
}
