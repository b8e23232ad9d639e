use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Mutex;

use super::lock;

/// How many entries one search for room looks at, which keeps a full table's cost constant.
const SEARCH: usize = 128;

/// A bounded table that makes room only by dropping entries that its owner calls idle.
pub struct Keyed<K, V> {
    table: Mutex<Table<K, V>>,
    capacity: usize,
}

struct Table<K, V> {
    positions: HashMap<K, usize>,
    entries: Vec<KeyedValue<K, V>>,
    hand: usize,
}

struct KeyedValue<K, V> {
    key: K,
    value: V,
    reused: bool,
}

crate::opaque_debug!(Keyed<K, V>);

impl<K: Hash + Eq + Clone, V: Clone> Keyed<K, V> {
    /// An empty table for up to `capacity` keys.
    pub fn new(capacity: usize) -> Self {
        let table = Table {
            positions: HashMap::new(),
            entries: Vec::new(),
            hand: 0,
        };
        Self {
            table: Mutex::new(table),
            capacity,
        }
    }

    /// The value for `key`, made if need be. It comes as `Err` if there is no room to keep it.
    ///
    /// `make` runs outside the table's lock.
    pub fn get(
        &self,
        key: &K,
        make: impl FnOnce(&K) -> V,
        is_idle: impl Fn(&V) -> bool,
    ) -> Result<V, V> {
        if let Some(value) = lock(&self.table).touch(key) {
            return Ok(value);
        }
        let value = make(key);
        let mut table = lock(&self.table);
        if let Some(raced) = table.touch(key) {
            return Ok(raced);
        }
        let entry = KeyedValue {
            key: key.clone(),
            value: value.clone(),
            reused: false,
        };
        let (at, evicted) = if table.entries.len() < self.capacity {
            table.entries.push(entry);
            (table.entries.len() - 1, None)
        } else if let Some(at) = table.find_idle(is_idle) {
            let evicted = std::mem::replace(&mut table.entries[at], entry);
            table.positions.remove(&evicted.key);
            (at, Some(evicted))
        } else {
            return Err(value);
        };
        table.positions.insert(key.clone(), at);
        drop((table, evicted));
        Ok(value)
    }

    /// The value for `key`, if one is kept.
    pub fn find(&self, key: &K) -> Option<V> {
        lock(&self.table).touch(key)
    }

    /// Every key and value now kept.
    pub fn entries(&self) -> Vec<(K, V)> {
        let table = lock(&self.table);
        table
            .entries
            .iter()
            .map(|entry| (entry.key.clone(), entry.value.clone()))
            .collect()
    }
}

impl<K: Hash + Eq, V: Clone> Table<K, V> {
    fn touch(&mut self, key: &K) -> Option<V> {
        let entry = &mut self.entries[*self.positions.get(key)?];
        entry.reused = true;
        Some(entry.value.clone())
    }

    /// The clock algorithm: an entry used since the hand last passed is spared if another will do.
    fn find_idle(&mut self, is_idle: impl Fn(&V) -> bool) -> Option<usize> {
        let mut second_best = None;
        for _ in 0..SEARCH.min(self.entries.len()) {
            let at = self.hand;
            self.hand = (at + 1) % self.entries.len();
            let entry = &mut self.entries[at];
            let reused = std::mem::take(&mut entry.reused);
            if is_idle(&entry.value) {
                if !reused {
                    return Some(at);
                }
                second_best = second_best.or(Some(at));
            }
        }
        second_best
    }
}
