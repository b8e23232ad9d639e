use std::hash::Hash;
use std::sync::Arc;

use tower_ai_core::SettingError;
use tower_ai_core::kit::Keyed;

use crate::Breaker;

/// One circuit for each key, such as an operation, a host or a tenant. Clones share them.
///
/// At the bound, a closed circuit that nobody holds makes room, the least used first. An open
/// circuit is never dropped. If no room is found, the new key's call goes through unguarded.
///
/// ```
/// use tower_ai_breaker::{Breaker, BreakerLayer, Breakers};
///
/// struct Query { host: String }
///
/// let breakers = Breakers::new(1_000, |host: &String| Breaker::new(host.as_str()))?;
/// let layer = BreakerLayer::keyed(breakers, |query: &Query| query.host.clone());
/// # Ok::<(), tower_ai_breaker::SettingError>(())
/// ```
#[derive(Clone)]
pub struct Breakers<K> {
    table: Arc<Keyed<K, Breaker>>,
    make: Arc<dyn Fn(&K) -> Breaker + Send + Sync>,
}

tower_ai_core::opaque_debug!(Breakers<K>);

impl<K: Hash + Eq + Clone> Breakers<K> {
    /// Keeps up to `max_keys` circuits. `make` builds each, with settings of its own if you like.
    pub fn new(
        max_keys: usize,
        make: impl Fn(&K) -> Breaker + Send + Sync + 'static,
    ) -> Result<Self, SettingError> {
        SettingError::check(max_keys > 0, "max_keys", "must be at least 1")?;
        Ok(Self {
            table: Arc::new(Keyed::new(max_keys)),
            make: Arc::new(make),
        })
    }

    /// The circuit for `key`.
    pub fn get(&self, key: &K) -> Breaker {
        let is_idle = |breaker: &Breaker| breaker.circuit.is_unique() && breaker.circuit.is_idle();
        self.table
            .get(key, &*self.make, is_idle)
            .unwrap_or_else(|unkept| {
                tracing::warn!(
                    circuit = unkept.name(),
                    "no room for a circuit; raise `max_keys`"
                );
                unkept
            })
    }

    /// Every key and circuit now kept.
    pub fn entries(&self) -> Vec<(K, Breaker)> {
        self.table.entries()
    }
}

/// Picks each request's circuit, in a layer made by [`BreakerLayer::keyed`](crate::BreakerLayer::keyed).
#[derive(Clone)]
pub struct ByKey<K, F> {
    pub(crate) breakers: Breakers<K>,
    pub(crate) key: F,
}

tower_ai_core::opaque_debug!(ByKey<K, F>);
