use std::hash::Hash;
use std::sync::{Arc, Mutex};

use tokio::time::Instant;
use tower_ai_core::kit::{Keyed, lock};
use tower_ai_core::{Context, Error, Outcome, Rejection, SettingError};

use crate::{Limiter, Settings};

/// One limiter for each key, such as a tenant or a host. Clones share them.
///
/// At the bound, only a limiter with nothing spent, paused or in use makes room, so eviction never
/// hands a key a fresh quota. One whose limits were changed is kept for good.
/// If no room is found, the new key's call is rejected, or goes to the [`overflow`](Self::overflow).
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
    overflow: Option<Limiter>,
    /// What `configure` was last given, for the limiters yet to be made.
    changes: Arc<Mutex<Option<Settings>>>,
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
            overflow: None,
            changes: Arc::default(),
        })
    }

    /// Has the keys for which there is no room share `limiter`, instead of being rejected.
    #[must_use]
    pub fn overflow(mut self, limiter: Limiter) -> Self {
        self.overflow = Some(limiter);
        self
    }

    /// [Configures](Limiter::configure) every key's limiter, those yet to be made included.
    ///
    /// It leaves out the overflow, and any limiter that was changed through its own handle.
    pub fn configure(&self, settings: &Settings) -> Result<(), SettingError> {
        settings.check()?;
        *lock(&self.changes) = Some(settings.clone());
        self.entries()
            .iter()
            .for_each(|(_, limiter)| self.update(limiter));
        Ok(())
    }

    fn update(&self, limiter: &Limiter) {
        if let Some(settings) = &*lock(&self.changes) {
            limiter.retune(settings, |state| !state.is_changed);
        }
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
        let mut is_new = false;
        let make = |key: &K| {
            is_new = true;
            (self.make)(key)
        };
        let Ok(limiter) = self.table.get(key, make, is_idle) else {
            return self.overflow.clone().ok_or_else(|| {
                let message = "no room for another key's quota; raise `max_keys`";
                Context::current()
                    .stamp(Error::new(Outcome::rejected(Rejection::QueueFull), message))
            });
        };
        // Only now that it is in the table, so that a `configure` meanwhile cannot miss it.
        if is_new {
            self.update(&limiter);
        }
        Ok(limiter)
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
