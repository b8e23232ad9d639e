use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tower_ai_core::SettingError;
use tower_ai_core::kit::lock;

const SAMPLES: usize = 1000;

/// The percentile is worked out again after this many samples, and not before the first so many.
const BATCH: usize = 20;

/// How long a call runs before it is hedged. A `Duration` converts into a fixed one.
#[derive(Clone, Debug)]
pub struct HedgeDelay(DelayKind);

#[derive(Clone, Debug)]
enum DelayKind {
    Fixed(Duration),
    Observed(Arc<Mutex<Observed>>),
}

#[derive(Clone, Debug)]
struct Observed {
    percentile: f64,
    latencies: VecDeque<Duration>,
    unsorted: usize,
    delay: Duration,
}

impl HedgeDelay {
    /// The given percentile, such as 0.95, of the last 1,000 successful calls' latency.
    ///
    /// `initial` applies until 20 calls have been seen.
    pub fn percentile(percentile: f64, initial: Duration) -> Result<Self, SettingError> {
        let valid = percentile > 0.0 && percentile < 1.0;
        SettingError::check(valid, "percentile", "must be between 0 and 1")?;
        let observed = Observed {
            percentile,
            latencies: VecDeque::new(),
            unsorted: 0,
            delay: initial,
        };
        Ok(Self(DelayKind::Observed(Arc::new(Mutex::new(observed)))))
    }

    /// The same setting with latencies of its own, for another kind of work.
    #[doc(hidden)]
    #[must_use]
    pub fn apart(&self) -> Self {
        match &self.0 {
            DelayKind::Fixed(_) => self.clone(),
            DelayKind::Observed(observed) => {
                let observed = lock(observed).clone();
                Self(DelayKind::Observed(Arc::new(Mutex::new(observed))))
            }
        }
    }

    pub(super) fn get(&self) -> Duration {
        match &self.0 {
            DelayKind::Fixed(delay) => *delay,
            DelayKind::Observed(observed) => lock(observed).delay,
        }
    }

    pub(super) fn observe(&self, latency: Duration) {
        let DelayKind::Observed(observed) = &self.0 else {
            return;
        };
        let mut observed = lock(observed);
        if observed.latencies.len() == SAMPLES {
            observed.latencies.pop_front();
        }
        observed.latencies.push_back(latency);
        observed.unsorted = (observed.unsorted + 1) % BATCH;
        if observed.unsorted == 0 {
            let mut latencies: Vec<_> = observed.latencies.iter().copied().collect();
            let rank = (latencies.len() as f64 * observed.percentile).ceil() as usize;
            observed.delay = *latencies.select_nth_unstable(rank - 1).1;
        }
    }
}

impl From<Duration> for HedgeDelay {
    fn from(delay: Duration) -> Self {
        Self(DelayKind::Fixed(delay))
    }
}
