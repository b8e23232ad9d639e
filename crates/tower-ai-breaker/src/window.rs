use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// A time window slides in steps of its length divided by this.
const STEPS: u32 = 100;

/// The recent calls over which a breaker's rates are measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Window {
    /// The last so many calls, up to a million.
    Calls(u32),
    /// The calls that ended within this time. It slides in steps of 1% of its length.
    Time(Duration),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) calls: u64,
    pub(crate) failed: u64,
    pub(crate) slow: u64,
}

impl Tally {
    fn of(failed: bool, slow: bool) -> Self {
        Self {
            calls: 1,
            failed: failed.into(),
            slow: slow.into(),
        }
    }

    fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.failed += other.failed;
        self.slow += other.slow;
    }

    fn remove(&mut self, other: Self) {
        self.calls -= other.calls;
        self.failed -= other.failed;
        self.slow -= other.slow;
    }
}

/// A running total of a window. Both kinds reserve their memory up front.
#[derive(Debug)]
pub(crate) struct Recent {
    total: Tally,
    entries: Entries,
}

#[derive(Debug)]
enum Entries {
    Calls {
        length: usize,
        calls: VecDeque<(bool, bool)>,
    },
    Time {
        length: Duration,
        steps: VecDeque<(Instant, Tally)>,
    },
}

impl Recent {
    pub(crate) fn new(window: Window) -> Self {
        let entries = match window {
            Window::Calls(length) => {
                let length = length as usize;
                Entries::Calls {
                    length,
                    calls: VecDeque::with_capacity(length),
                }
            }
            Window::Time(length) => Entries::Time {
                length,
                steps: VecDeque::with_capacity(STEPS as usize + 1),
            },
        };
        Self {
            total: Tally::default(),
            entries,
        }
    }

    /// Adds a call and returns what the window then holds.
    pub(crate) fn record(&mut self, now: Instant, failed: bool, slow: bool) -> Tally {
        let call = Tally::of(failed, slow);
        match &mut self.entries {
            Entries::Calls { length, calls } => {
                if calls.len() == *length
                    && let Some((failed, slow)) = calls.pop_front()
                {
                    self.total.remove(Tally::of(failed, slow));
                }
                calls.push_back((failed, slow));
            }
            Entries::Time { length, steps } => {
                while let Some(&(start, tally)) = steps.front()
                    && now - start >= *length
                {
                    self.total.remove(tally);
                    steps.pop_front();
                }
                match steps.back_mut() {
                    Some((start, tally)) if now - *start < *length / STEPS => tally.add(call),
                    _ => steps.push_back((now, call)),
                }
            }
        }
        self.total.add(call);
        self.total
    }

    pub(crate) fn clear(&mut self) {
        self.total = Tally::default();
        match &mut self.entries {
            Entries::Calls { calls, .. } => calls.clear(),
            Entries::Time { steps, .. } => steps.clear(),
        }
    }
}
