//! The last calls that succeeded or failed, with running counts so that alerts need no sorting.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Latency;
use crate::call::EndedCall;
use crate::settings::HealthSettings;

#[derive(Clone, Copy)]
struct Sample {
    failed: bool,
    slow: bool,
    latency: Option<Duration>,
    first_token: Option<Duration>,
}

impl Sample {
    /// How long the caller had nothing to show.
    fn wait(&self) -> Option<Duration> {
        self.first_token.or(self.latency)
    }
}

/// `hits` of `total` calls.
#[derive(Clone, Copy, Default)]
pub(crate) struct Proportion {
    pub(crate) hits: usize,
    pub(crate) total: usize,
}

impl Proportion {
    pub(crate) fn rate(self) -> Option<f64> {
        (self.total > 0).then(|| self.hits as f64 / self.total as f64)
    }

    pub(crate) fn others(self) -> Self {
        let hits = self.total - self.hits;
        Self { hits, ..self }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Recent {
    samples: VecDeque<Sample>,
    /// How many of the oldest samples are left out of the two counts below, which alerts rest on.
    stale: usize,
    failed: usize,
    slow: Proportion,
}

impl Recent {
    pub(crate) fn push(&mut self, call: &EndedCall, settings: &HealthSettings) {
        if self.samples.len() >= settings.window
            && let Some(oldest) = self.samples.pop_front()
        {
            if self.stale > 0 {
                self.stale -= 1;
            } else {
                self.failed -= usize::from(oldest.failed);
                self.slow.hits -= usize::from(oldest.slow);
                self.slow.total -= usize::from(oldest.wait().is_some());
            }
        }
        let mut sample = Sample {
            failed: !call.is_live_success(),
            slow: false,
            latency: call.latency(),
            first_token: call.first_token.filter(|_| !call.degraded),
        };
        sample.slow = sample.wait() > Some(settings.max_p95);
        self.failed += usize::from(sample.failed);
        self.slow.hits += usize::from(sample.slow);
        self.slow.total += usize::from(sample.wait().is_some());
        self.samples.push_back(sample);
    }

    /// Keeps the calls so far in the figures, but lets no alert rest on them.
    pub(crate) fn mark_stale(&mut self) {
        (self.stale, self.failed, self.slow) = (self.samples.len(), 0, Proportion::default());
    }

    pub(crate) fn failed(&self) -> Proportion {
        Proportion {
            hits: self.samples.iter().filter(|sample| sample.failed).count(),
            total: self.samples.len(),
        }
    }

    /// The failures among the calls that are not stale.
    pub(crate) fn fresh_failed(&self) -> Proportion {
        Proportion {
            hits: self.failed,
            total: self.samples.len() - self.stale,
        }
    }

    /// Those that waited longer than `max_p95`, among the timed calls that are not stale.
    pub(crate) fn fresh_slow(&self) -> Proportion {
        self.slow
    }

    pub(crate) fn latency(&self) -> Option<Latency> {
        spread(self.samples.iter().filter_map(|sample| sample.latency))
    }

    pub(crate) fn first_token(&self) -> Option<Latency> {
        spread(self.samples.iter().filter_map(|sample| sample.first_token))
    }

    pub(crate) fn fresh_wait(&self) -> Option<Latency> {
        spread(self.samples.range(self.stale..).filter_map(Sample::wait))
    }

    /// The p95 wait of the successes alone: a timeout must not make a long wait seem usual.
    pub(crate) fn usual_wait(&self) -> Option<Duration> {
        let successes = self.samples.iter().filter(|sample| !sample.failed);
        spread(successes.filter_map(Sample::wait)).map(|waits| waits.p95)
    }
}

fn spread(times: impl Iterator<Item = Duration>) -> Option<Latency> {
    let mut times: Vec<_> = times.collect();
    times.sort_unstable();
    let nearest_rank = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
    let sum: Duration = times.iter().sum();
    Some(Latency {
        mean: sum.checked_div(times.len() as u32)?,
        p50: nearest_rank(50),
        p95: nearest_rank(95),
        p99: nearest_rank(99),
    })
}
