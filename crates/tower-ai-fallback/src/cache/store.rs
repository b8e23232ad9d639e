use std::hash::Hash;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use quick_cache::{Weighter, unsync};
use tokio::time::Instant;
use tower_ai_core::kit::lock;
use tower_ai_core::{Completion, Outcome, SettingError};

/// What an entry is taken to cost beyond its key and value, so that empty answers are bounded too.
const OVERHEAD: usize = 64;

/// The last good answer for each key, bounded in bytes and age. Clones share it.
pub struct Cache<K, V> {
    entries: Arc<Mutex<CacheEntries<K, V>>>,
    max_age: Duration,
}

tower_ai_core::opaque_debug!(Cache<K, V>);

type CacheEntries<K, V> = unsync::Cache<K, Arc<CacheEntry<V>>, ByBytes>;

struct CacheEntry<V> {
    value: V,
    bytes: usize,
    stored: Instant,
}

struct ByBytes;

impl<K, V> Weighter<K, Arc<CacheEntry<V>>> for ByBytes {
    fn weight(&self, _: &K, entry: &Arc<CacheEntry<V>>) -> u64 {
        entry
            .bytes
            .saturating_add(size_of::<(K, CacheEntry<V>)>() + OVERHEAD) as u64
    }
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    /// Holds up to `max_bytes`, and serves an answer for `max_age` after it was stored.
    pub fn new(max_bytes: u64, max_age: Duration) -> Result<Self, SettingError> {
        SettingError::check(max_bytes > 0, "max_bytes", "must be at least 1")?;
        SettingError::check(!max_age.is_zero(), "max_age", "must be longer than zero")?;
        // Only a hint, for how many evicted keys the cache remembers.
        let expected = usize::try_from(max_bytes / 4096).map_or(1 << 16, |n| n.clamp(1, 1 << 16));
        let entries = unsync::Cache::with_weighter(expected, max_bytes, ByBytes);
        Ok(Self {
            entries: Arc::new(Mutex::new(entries)),
            max_age,
        })
    }

    /// The answer stored for `key`, unless it is too old.
    pub fn get(&self, key: &K) -> Option<V> {
        let mut entries = lock(&self.entries);
        let entry = Arc::clone(entries.get(key)?);
        if entry.stored.elapsed() >= self.max_age {
            entries.remove(key);
            return None;
        }
        drop(entries);
        Some(entry.value.clone())
    }

    pub(super) fn has(&self, key: &K) -> bool {
        let entries = lock(&self.entries);
        let entry = entries.peek(key);
        entry.is_some_and(|entry| entry.stored.elapsed() < self.max_age)
    }

    /// Stores an answer that holds `bytes` on the heap, its key's included.
    pub fn insert(&self, key: K, value: V, bytes: usize) {
        let entry = Arc::new(CacheEntry {
            value,
            bytes,
            stored: Instant::now(),
        });
        lock(&self.entries).insert(key, entry);
    }

    /// How many bytes it holds now.
    pub fn bytes(&self) -> u64 {
        lock(&self.entries).weight()
    }
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self {
            entries: Arc::clone(&self.entries),
            max_age: self.max_age,
        }
    }
}

/// The place for one successful response in a [`Cache`], to fill now or when its body has been read.
pub struct Slot<K, V> {
    pub(super) cache: Cache<K, V>,
    pub(super) key: K,
    pub(super) completion: Option<Completion>,
}

tower_ai_core::opaque_debug!(Slot<K, V>);

impl<K: Hash + Eq + Send + 'static, V: Clone + Send + Sync + 'static> Slot<K, V> {
    /// Stores `value`, which with its key holds `bytes` on the heap.
    ///
    /// A stream is stored only if it ends well.
    pub fn fill(self, value: V, bytes: usize) {
        let Self {
            cache,
            key,
            completion,
        } = self;
        let Some(completion) = completion else {
            return cache.insert(key, value, bytes);
        };
        completion.on_end(move |outcome| {
            if outcome.is_some_and(Outcome::is_success) {
                cache.insert(key, value, bytes);
            }
        });
    }
}
