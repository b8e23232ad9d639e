use std::sync::Arc;
use std::time::Duration;

use tower_ai_breaker::{Breaker, BreakerBuilder};
use tower_ai_retry::{Backoff, RetryPolicy, RetryPolicyBuilder};

/// A set of defaults for a [`Client`](crate::Client). Any setting given beside it wins.
///
/// | | `Default` | `Production` |
/// |---|---|---|
/// | The longest gap between an open circuit's probes | 30 s | 60 s |
/// | Probes at once, and successes to close | 3, 2 | 5, 3 |
/// | Backoff between 3 attempts | 1 s to 30 s | 2 s to 60 s |
/// | Idle connections, for each provider | 20 | 50 |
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
    pub(crate) fn chat_breaker(self, name: &str) -> BreakerBuilder {
        let (longest_gap, probes, successes) = match self {
            Self::Default => (secs(30), 3, 2),
            Self::Production => (secs(60), 5, 3),
        };
        Breaker::builder(name)
            .open_on_unusable()
            .probe_early(longest_gap)
            .default_probes(probes)
            .successes_to_close(successes)
    }

    /// For embeddings and rerank.
    pub(crate) fn side_breaker(self, name: &str) -> BreakerBuilder {
        let breaker = self.chat_breaker(name);
        breaker
            .probe_early(secs(60))
            .default_probes(3)
            .successes_to_close(1)
    }

    /// The first and the longest backoff.
    fn delays(self) -> (Duration, Duration) {
        match self {
            Self::Default => (secs(1), secs(30)),
            Self::Production => (secs(2), secs(60)),
        }
    }

    /// It has no budget, since the circuits bound what an outage costs.
    pub(crate) fn retry(self) -> RetryPolicyBuilder {
        let (base, max) = self.delays();
        RetryPolicy::builder()
            .backoff(Backoff::exponential(base, max))
            .no_budget()
    }

    pub(crate) fn idle_connections(self) -> usize {
        match self {
            Self::Default => 20,
            Self::Production => 50,
        }
    }
}

/// A change to a builder that starts from the preset.
pub(crate) type Tune<B> = Arc<dyn Fn(B) -> B + Send + Sync>;

pub(crate) fn tuned<B>(builder: B, tunes: &[Tune<B>]) -> B {
    tunes.iter().fold(builder, |builder, tune| tune(builder))
}
