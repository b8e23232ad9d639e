//! Telling a service that hangs from one that is only taking its time.
//!
//! No timeout can: a minute is an outage for one model and ordinary for another. But many waiting
//! calls together are evidence long before any one of them is. Take the calls begun since the newest
//! one that was answered, and for each the chance that a healthy call lasts as long as it has. If the
//! product of those chances is under one in a million, the service is silent.
//!
//! Say that half of all answers come within 4 s, and ten calls begin each second. Five seconds into
//! a hang, 50 calls wait, but most are young, and the product is about 0.2. At eight seconds, 80
//! wait, the oldest of them count for nearly a half each, and the product is near 0.000001. One
//! caller who gives up after any length of time counts for 1 in 257 at the least, and proves nothing.
//!
//! The chances are generous in three ways, since a false alarm costs money. A call is judged as if it
//! had waited half as long, since work that doubles is no outage. The share of answers that come
//! sooner is taken two standard errors low, since 256 samples say little of their quickest few. And
//! older calls that are still running count as slow answers, since the quick ones come first.
//!
//! One caller's long jobs look like a hang too. So where calls name their callers, the evidence must
//! still be unusual without the caller who gives the most of it.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroU16;
use std::time::Duration;

use tokio::time::Instant;

use crate::kit::histogram::Histogram;

const BEYOND_CHANCE: f64 = 1e-6;
/// One call can be this unusual, so a second caller need not have many.
const UNUSUAL: f64 = 0.1;
const LEAST_SAMPLES: usize = 20;

/// A stall shorter than this, such as a garbage collection, is no silence however quick the service.
const LEAST_SILENCE: Duration = Duration::from_secs(1);

/// Every waiting caller asks, so the product is worked out no more often than this.
const RECHECK: Duration = Duration::from_millis(100);

/// Far more than any verdict needs. Later calls are left out of the evidence.
const MOST_CALLS: usize = 4096;

/// Why a service is held to be silent.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Silence {
    /// When it was found.
    pub found: Instant,
    /// How many calls in a row have had no answer.
    pub calls: usize,
    /// The longest that one of them waited.
    pub longest_wait: Duration,
    /// The chance of that from a healthy service.
    pub chance: f64,
}

struct Unanswered {
    number: u64,
    began: Instant,
    caller: Option<NonZeroU16>,
    given_up_after: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Tracker {
    pub(super) samples: Histogram,
    /// When the newest call that was answered had begun.
    pub(super) last_answered: Option<Instant>,
    begun: u64,
    running: usize,
    /// The calls begun since the newest that was answered, oldest first.
    unanswered: VecDeque<Unanswered>,
    checked: Option<Instant>,
    silence: Option<Silence>,
}

impl Tracker {
    /// Numbers a call. Follow it with one of `heard`, `give_up` and `fail`.
    pub(super) fn begin(&mut self, now: Instant, caller: Option<NonZeroU16>) -> u64 {
        self.begun += 1;
        self.running += 1;
        if self.unanswered.len() < MOST_CALLS {
            self.unanswered.push_back(Unanswered {
                number: self.begun,
                began: now,
                caller,
                given_up_after: None,
            });
        }
        self.begun
    }

    /// The service responded to this call, so no call begun before it is evidence any more.
    pub(super) fn heard(&mut self, number: u64, began: Instant) {
        self.running -= 1;
        self.last_answered = self.last_answered.max(Some(began));
        let overtaken = self.unanswered.partition_point(|it| it.number <= number);
        if overtaken > 0 {
            self.unanswered.drain(..overtaken);
            self.checked = None;
        }
    }

    pub(super) fn give_up(&mut self, number: u64, after: Duration) {
        self.running -= 1;
        if let Some(at) = self.position(number) {
            self.unanswered[at].given_up_after = Some(after);
        }
    }

    /// A failure is evidence only if it was slow to come, as a proxy's timeout is.
    pub(super) fn fail(&mut self, number: u64, after: Duration) {
        if after >= LEAST_SILENCE {
            return self.give_up(number, after);
        }
        self.running -= 1;
        if let Some(at) = self.position(number) {
            self.unanswered.remove(at);
        }
    }

    fn position(&self, number: u64) -> Option<usize> {
        let found = self
            .unanswered
            .binary_search_by_key(&number, |it| it.number);
        found.ok()
    }

    pub(super) fn forget_silence(&mut self) {
        self.unanswered.clear();
        self.silence = None;
    }

    pub(super) fn silence(&mut self, now: Instant) -> Option<Silence> {
        if self.checked.is_none_or(|at| now - at >= RECHECK) {
            self.checked = Some(now);
            self.silence = self.weigh(now);
        }
        self.silence
    }

    fn weigh(&self, now: Instant) -> Option<Silence> {
        let oldest = self.unanswered.front()?;
        if self.samples.count() < LEAST_SAMPLES || now - oldest.began < LEAST_SILENCE {
            return None;
        }
        let is_running = |call: &&Unanswered| call.given_up_after.is_none();
        let other_running = self.running - self.unanswered.iter().filter(is_running).count();
        let all = (self.samples.count() + other_running) as f64;
        let (mut by_caller, mut longest_wait) = (BTreeMap::new(), Duration::ZERO);
        for call in &self.unanswered {
            let waited = call.given_up_after.unwrap_or(now - call.began);
            let sooner = f64::from(self.samples.shorter_than(waited / 2));
            let standard_error = (sooner * (all - sooner) / all).sqrt();
            let chance = by_caller.entry(call.caller).or_insert(1.0);
            *chance *= 1.0 - (sooner - 2.0 * standard_error).max(0.0) / (all + 1.0);
            longest_wait = longest_wait.max(waited);
        }
        let chance: f64 = by_caller.values().product();
        let named = by_caller.iter().filter(|(caller, _)| caller.is_some());
        if let Some((&strongest, _)) = named.min_by(|a, b| f64::total_cmp(a.1, b.1)) {
            by_caller.remove(&strongest);
        }
        let is_agreed = by_caller.values().product::<f64>() < UNUSUAL;
        (chance < BEYOND_CHANCE && is_agreed).then(|| Silence {
            found: self.silence.map_or(now, |earlier| earlier.found),
            calls: self.unanswered.len(),
            longest_wait,
            chance,
        })
    }
}
