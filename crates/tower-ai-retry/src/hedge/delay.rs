use std::sync::{Arc, Mutex};
use std::time::Duration;

use tower_ai_core::SettingError;
use tower_ai_core::kit::{Histogram, lock};

const FEWEST_SAMPLES: usize = 20;

/// How long a call runs before it is hedged. A `Duration` converts into a fixed one.
#[derive(Clone, Debug)]
pub struct HedgeDelay {
    /// The delay, until a percentile takes over.
    fixed: Duration,
    percentile: Option<(f64, Arc<Mutex<Histogram>>)>,
}

impl HedgeDelay {
    /// The given percentile, such as 0.95, of the last 256 successful calls' latency, rounded up by at
    /// most 9%.
    ///
    /// `initial` applies until 20 calls have been seen.
    pub fn percentile(percentile: f64, initial: Duration) -> Result<Self, SettingError> {
        let valid = percentile > 0.0 && percentile < 1.0;
        SettingError::check(valid, "percentile", "must be between 0 and 1")?;
        Ok(Self {
            fixed: initial,
            percentile: Some((percentile, Arc::default())),
        })
    }

    /// The same setting with latencies of its own, for another kind of work. A clone shares them.
    #[must_use]
    pub fn apart(&self) -> Self {
        let percentile = (self.percentile.as_ref()).map(|(share, _)| (*share, Arc::default()));
        Self {
            percentile,
            ..*self
        }
    }

    pub(super) fn get(&self) -> Duration {
        let observed = self.percentile.as_ref().and_then(|(share, latencies)| {
            let latencies = lock(latencies);
            (latencies.quantile(*share)).filter(|_| latencies.count() >= FEWEST_SAMPLES)
        });
        observed.unwrap_or(self.fixed)
    }

    pub(super) fn observe(&self, latency: Duration) {
        if let Some((_, latencies)) = &self.percentile {
            lock(latencies).add(latency);
        }
    }
}

impl From<Duration> for HedgeDelay {
    fn from(fixed: Duration) -> Self {
        let percentile = None;
        Self { fixed, percentile }
    }
}
