use std::hash::Hash;
use std::sync::Arc;

use tokio::time::Instant;
use tower_ai_core::kit::{Keyed, lock};
use tower_ai_core::{Error, Outcome, Rejection, SettingError};

use crate::Limiter;

/// One limiter for each key, such as a tenant or a host. Clones share them.
///
/// At the bound, only a limiter with nothing spent, paused or in use makes room, so eviction never
/// hands a key a fresh quota. One whose limits were changed is kept for good.
/// If no room is found, the new key's call is rejected.
///
/// ```
/// use tower_ai_ratelimit::{Limiter, Limiters, Quota, RateLimitLayer};
///
/// struct Job { tenant: u64 }
///
/// let limiters = Limiters::new(10_000, |_: &u64| Limiter::new("tenant", Quota::per_second(5)))?;
/// let layer = RateLimitLayer::keyed(limiters, |job: &Job| job.tenant);
/// # Ok::<(), tower_ai_ratelimit::SettingError>(())
/// ```
#[derive(Clone)]
pub struct Limiters<K> {
    table: Arc<Keyed<K, Limiter>>,
    make: Arc<dyn Fn(&K) -> Limiter + Send + Sync>,
}

tower_ai_core::opaque_debug!(Limiters<K>);

impl<K: Hash + Eq + Clone> Limiters<K> {
    /// Keeps up to `max_keys` limiters. `make` builds each, with limits of its own if you like.
    pub fn new(
        max_keys: usize,
        make: impl Fn(&K) -> Limiter + Send + Sync + 'static,
    ) -> Result<Self, SettingError> {
        SettingError::check(max_keys > 0, "max_keys", "must be at least 1")?;
        Ok(Self {
            table: Arc::new(Keyed::new(max_keys)),
            make: Arc::new(make),
        })
    }

    /// The limiter for `key`, or a rejection if there is no room for a new one.
    pub fn get(&self, key: &K) -> Result<Limiter, Error> {
        let now = Instant::now();
        let is_idle = |Limiter { core, .. }: &Limiter| {
            core.is_unique() && {
                let mut state = lock(&core.state);
                !state.is_changed && state.machine.is_idle(now)
            }
        };
        self.table.get(key, &*self.make, is_idle).map_err(|_| {
            let message = "no room for another key's quota; raise `max_keys`";
            Error::new(Outcome::rejected(Rejection::QueueFull), message)
        })
    }

    /// Every key and limiter now kept.
    pub fn entries(&self) -> Vec<(K, Limiter)> {
        self.table.entries()
    }
}

/// Picks each request's limiter, in a layer made by [`RateLimitLayer::keyed`](crate::RateLimitLayer::keyed).
#[derive(Clone)]
pub struct ByKey<K, F> {
    pub(crate) limiters: Limiters<K>,
    pub(crate) key: F,
}

tower_ai_core::opaque_debug!(ByKey<K, F>);
