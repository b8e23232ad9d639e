//! The latest answers' times, counted in buckets so that adding one costs no sorting.

use std::time::Duration;

/// Enough to know the slowest 1%, and few enough to follow a change within a minute of traffic.
const SAMPLES: usize = 256;

/// Each bucket is 9% wider than the last. They reach from 0.1 ms to three days.
const BUCKETS_PER_DOUBLING: f64 = 8.0;
const SHORTEST: f64 = 1e-4;
const BUCKETS: usize = 256;

/// The times of the last 256 answers.
#[derive(Clone, Debug)]
pub struct Histogram {
    /// Each sample's bucket, overwritten in a circle.
    ring: [u8; SAMPLES],
    added: usize,
    counts: [u16; BUCKETS],
}

impl Default for Histogram {
    fn default() -> Self {
        Self {
            ring: [0; SAMPLES],
            added: 0,
            counts: [0; BUCKETS],
        }
    }
}

/// The first bucket whose upper edge is at least `time`. The cast saturates at both ends.
fn bucket(time: Duration) -> u8 {
    ((time.as_secs_f64() / SHORTEST).log2() * BUCKETS_PER_DOUBLING).ceil() as u8
}

impl Histogram {
    /// How many it holds.
    pub fn count(&self) -> usize {
        self.added.min(SAMPLES)
    }

    /// Adds one, in place of the oldest if it is full.
    pub fn add(&mut self, time: Duration) {
        let place = &mut self.ring[self.added % SAMPLES];
        if self.added >= SAMPLES {
            self.counts[usize::from(*place)] -= 1;
        }
        *place = bucket(time);
        self.counts[usize::from(*place)] += 1;
        self.added += 1;
    }

    /// The time within which this share of them came, rounded up to its bucket's edge.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let mut left = (share.min(1.0) * self.count() as f64).ceil().max(1.0);
        let bucket = self.counts.iter().position(|&count| {
            left -= f64::from(count);
            left <= 0.0
        })?;
        let doublings = bucket as f64 / BUCKETS_PER_DOUBLING;
        Some(Duration::from_secs_f64(SHORTEST * doublings.exp2()))
    }

    /// How many samples are surely shorter than `time`.
    pub fn shorter_than(&self, time: Duration) -> u16 {
        self.counts[..usize::from(bucket(time))].iter().sum()
    }
}
