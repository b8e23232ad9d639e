//! How many calls have no answer yet, and for how long.
//!
//! A hung service ends no calls, so figures made of ended calls stay perfect. A list of the calls
//! under way would put a lock on every call's start. Instead each call adds one to a counter for the
//! second in which it began, and takes it off at its answer. The counters are a ring of 1,024
//! (4 KB), so a wait of over 17 minutes reads as a shorter one.
//!
//! Say two calls begin in second 7 and one in second 9, and one of the first two is answered. A
//! census in second 15 finds one call that has waited 8 s, and one that has waited 6 s.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

const SECONDS: u64 = 1024;

pub(crate) struct Waiting {
    by_start: Box<[AtomicU32]>,
    /// No waiting call began before this second, so a census need not look further back.
    oldest: AtomicU64,
    streaming: AtomicU64,
    /// The second in which a stream last began.
    last_content: AtomicU64,
}

/// The calls under way at one moment.
#[derive(Clone, Default)]
pub(crate) struct Census {
    /// Each age in seconds at which calls are waiting, and how many. The oldest come first.
    ages: Vec<(u64, u64)>,
    pub(crate) streaming: u64,
    /// The second in which a stream last began.
    pub(crate) last_content: u64,
}

impl Waiting {
    pub(crate) fn new() -> Self {
        Self {
            by_start: (0..SECONDS).map(|_| AtomicU32::new(0)).collect(),
            oldest: AtomicU64::new(0),
            streaming: AtomicU64::new(0),
            last_content: AtomicU64::new(0),
        }
    }

    fn counter(&self, second: u64) -> &AtomicU32 {
        &self.by_start[(second % SECONDS) as usize]
    }

    /// Follow it with `leave`, or with `begin_stream` and `end_stream`.
    pub(crate) fn join(&self, began: u64) {
        self.counter(began).fetch_add(1, Relaxed);
    }

    pub(crate) fn leave(&self, began: u64) {
        self.counter(began).fetch_sub(1, Relaxed);
    }

    pub(crate) fn begin_stream(&self, began: u64, second: u64) {
        self.leave(began);
        self.streaming.fetch_add(1, Relaxed);
        self.last_content.store(second, Relaxed);
    }

    pub(crate) fn end_stream(&self) {
        self.streaming.fetch_sub(1, Relaxed);
    }

    pub(crate) fn census(&self, second: u64) -> Census {
        let from = (self.oldest.load(Relaxed)).max(second.saturating_sub(SECONDS - 1));
        let ages: Vec<_> = (from..=second)
            .map(|began| (second - began, self.counter(began).load(Relaxed).into()))
            .filter(|&(_, calls)| calls > 0)
            .collect();
        // A little further back, for a thread that has read the clock and not yet joined.
        let longest = ages.first().map_or(0, |&(age, _)| age).max(2);
        self.oldest.store(second.saturating_sub(longest), Relaxed);
        Census {
            ages,
            streaming: self.streaming.load(Relaxed),
            last_content: self.last_content.load(Relaxed),
        }
    }
}

impl Census {
    pub(crate) fn waiting(&self) -> u64 {
        self.ages.iter().map(|(_, calls)| calls).sum()
    }

    pub(crate) fn older_than(&self, seconds: u64) -> u64 {
        let older = self.ages.iter().take_while(|&&(age, _)| age > seconds);
        older.map(|(_, calls)| calls).sum()
    }

    /// The longest wait that is no longer than `seconds`.
    pub(crate) fn longest_within(&self, seconds: u64) -> Option<u64> {
        let mut ages = self.ages.iter().map(|&(age, _)| age);
        ages.find(|&age| age <= seconds)
    }

    pub(crate) fn longest_seconds(&self) -> Option<u64> {
        self.ages.first().map(|&(age, _)| age)
    }
}

impl FromIterator<Self> for Census {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum.ages.extend(part.ages);
            sum.streaming += part.streaming;
            sum.last_content = sum.last_content.max(part.last_content);
        }
        sum.ages.sort_unstable_by(|a, b| b.cmp(a));
        sum
    }
}
