use std::time::Duration;

use tower_ai_breaker::{Breaker, BreakerBuilder};
use tower_ai_retry::{Backoff, RetryPolicy, RetryPolicyBuilder};

/// A set of defaults for a [`Client`](crate::Client). Any setting given beside it wins.
///
/// | | `Default` | `Production` |
/// |---|---|---|
/// | A circuit opens at 5 failures in a row, for | 30 s | 60 s |
/// | Probes at once, and successes to close | 3, 2 | 5, 3 |
/// | Backoff between 3 attempts | 1 s to 30 s | 2 s to 60 s |
/// | Requests in flight and idle connections, for each provider | 100, 20 | 200, 50 |
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Preset {
    /// Quick to recover, for most uses.
    #[default]
    Default,
    /// More cautious with a sick provider, and sized for more traffic.
    Production,
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

impl Preset {
    /// Each circuit guards one key and model, so a bad key or an empty account opens it at once.
    pub(super) fn chat_breaker(self, name: &str) -> BreakerBuilder {
        let breaker = Breaker::builder(name).open_on_unusable();
        match self {
            Self::Default => breaker,
            Self::Production => breaker.open_for(secs(60)).probes(5).successes_to_close(3),
        }
    }

    pub(super) fn embeddings_breaker(self, name: &str) -> BreakerBuilder {
        let breaker = Breaker::builder(name).open_on_unusable();
        breaker
            .consecutive_failures(3)
            .open_for(secs(60))
            .successes_to_close(1)
    }

    /// The first and the longest backoff.
    pub(crate) fn delays(self) -> (Duration, Duration) {
        match self {
            Self::Default => (secs(1), secs(30)),
            Self::Production => (secs(2), secs(60)),
        }
    }

    pub(super) fn retry(self) -> RetryPolicyBuilder {
        let (base, max) = self.delays();
        RetryPolicy::builder().backoff(Backoff::exponential(base, max))
    }

    /// Requests in flight, and idle connections.
    pub(super) fn connections(self) -> (u32, usize) {
        match self {
            Self::Default => (100, 20),
            Self::Production => (200, 50),
        }
    }
}
