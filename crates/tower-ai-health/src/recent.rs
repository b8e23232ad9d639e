//! The last calls that succeeded or failed, with running counts so that alerts need no sorting.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::Histogram;

use crate::Latency;
use crate::call::EndedCall;
use crate::settings::HealthSettings;

/// Unless `max_p95` says so, no shorter wait is slow or late, however quick the service usually is.
const LEAST_SLOW: Duration = Duration::from_secs(5);

/// How often the p95 is noted while there are calls, and how many notes show what is usual.
const NOTED_EVERY: Duration = Duration::from_secs(10);
const LEAST_NOTES: usize = 6;

#[derive(Clone, Copy)]
struct Sample {
    failed: bool,
    slow: bool,
    latency: Option<Duration>,
    first_token: Option<Duration>,
    longest_silence: Duration,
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
    /// The noted p95s and longest waits, and the median of the first once there are enough.
    p95s: Histogram,
    longests: Histogram,
    pub(crate) usual_p95: Option<Duration>,
    last_noted: Option<Instant>,
    has_news: bool,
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
            longest_silence: call.longest_silence,
        };
        sample.slow = self
            .slow_after(settings)
            .is_some_and(|it| sample.wait() > Some(it));
        self.has_news |= !sample.failed;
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

    /// Those that were slow, among the timed calls that are not stale.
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

    /// An answer that takes longer is slow.
    pub(crate) fn slow_after(&self, settings: &HealthSettings) -> Option<Duration> {
        (settings.max_p95).or_else(|| Some(LEAST_SLOW.max(self.usual_p95? * 2)))
    }

    /// Takes note of the latest answers, and says after how long a call that is waiting is late.
    ///
    /// Only successes count: a timeout must not make a long wait seem usual. Twice their p95 is late, or
    /// up to ten times while there are under five. Where a few answers take many times as long as the rest,
    /// their calls are always among those waiting, so a call must have outlasted those too.
    pub(crate) fn review(&mut self, now: Instant, settings: &HealthSettings) -> Option<Duration> {
        let successes = self.samples.iter().filter(|sample| !sample.failed);
        let waits = successes.filter_map(|it| Some(it.wait()?.max(it.longest_silence)));
        let p95 = spread(waits.clone()).map(|it| it.p95);
        if let Some((p95, longest)) = p95.zip(waits.clone().max())
            && self.has_news
            && self.last_noted.is_none_or(|at| now - at >= NOTED_EVERY)
        {
            (self.has_news, self.last_noted) = (false, Some(now));
            self.p95s.add(p95);
            self.longests.add(longest);
            self.usual_p95 = (self.p95s.quantile(0.5)).filter(|_| self.p95s.count() >= LEAST_NOTES);
        }
        // Failures may have pushed out every success, and then the notes alone say what is usual.
        let of_latest = p95.map(|p95| p95 * (10 / waits.count() as u32).max(2));
        let unusual = of_latest.max(self.longests.quantile(0.5));
        let least = self.slow_after(settings).unwrap_or(LEAST_SLOW);
        unusual.map(|it| it.max(least)).or(settings.max_p95)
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
