//! What calls are getting now.
//!
//! A window of so many calls hides an outage: an open circuit lets few through, and old successes
//! fill the rest. So "now" is ten seconds. Where those hold under ten calls it reaches back for more,
//! up to a minute. Once calls have gone well for three seconds it forgets the trouble before that,
//! so that a recovery shows as promptly as a failure.
//!
//! Take ten calls a second, which all fail in seconds 20 to 27. At the end of second 27, "now" holds
//! 20 answers and 80 failures. From second 31 it begins at second 28, and holds only answers.
//!
//! A *miss* is a call that got no live answer. A *run* is misses in a row, which shows an outage. A
//! *spell* is seconds that have too many misses among their answers, which dates a partial one.

use std::ops::{AddAssign, Index, IndexMut};

use tokio::time::Instant;

use crate::call::Got;
use crate::epoch::Epoch;

const USUAL_SECONDS: u64 = 10;
const MOST_SECONDS: u64 = 60;
const ENOUGH_CALLS: u64 = 10;

/// A recovery needs both: busy traffic has five answers between two errors, and thin traffic has
/// three seconds.
const RECOVERY_SECONDS: u64 = 3;
const RECOVERY_ANSWERS: u64 = 5;

/// How many calls got each thing.
#[derive(Clone, Copy, Default)]
pub(crate) struct ServedCounts([u64; Got::ALL.len()]);

impl ServedCounts {
    pub(crate) fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    pub(crate) fn unserved(&self) -> u64 {
        self.total() - self[Got::Answer]
    }

    pub(crate) fn without(mut self, got: Got) -> Self {
        self[got] = 0;
        self
    }

    /// What most of the unserved got.
    pub(crate) fn commonest_miss(&self) -> Option<Got> {
        let misses = self.without(Got::Answer);
        let seen = Got::ALL.into_iter().filter(|&got| misses[got] > 0);
        seen.max_by_key(|&got| misses[got])
    }
}

impl Index<Got> for ServedCounts {
    type Output = u64;

    fn index(&self, got: Got) -> &u64 {
        &self.0[got as usize]
    }
}

impl IndexMut<Got> for ServedCounts {
    fn index_mut(&mut self, got: Got) -> &mut u64 {
        &mut self.0[got as usize]
    }
}

impl AddAssign for ServedCounts {
    fn add_assign(&mut self, other: Self) {
        Got::ALL.into_iter().for_each(|got| self[got] += other[got]);
    }
}

/// One call that has ended, or several that were turned away together.
#[derive(Clone, Copy)]
pub(crate) struct RecentEnding {
    pub(crate) got: Got,
    pub(crate) calls: u64,
    pub(crate) began: Instant,
    pub(crate) at: Instant,
    pub(crate) was_stream: bool,
}

impl RecentEnding {
    /// Calls that took no time.
    pub(crate) fn at(at: Instant, got: Got, calls: u64) -> Self {
        let (began, was_stream) = (at, false);
        Self {
            got,
            calls,
            began,
            at,
            was_stream,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Present {
    epoch: Epoch,
    /// A ring of seconds, each with its number, so that stale ones need no clearing.
    seconds: Box<[(u64, ServedCounts)]>,
    /// The run of misses, and when its first call began. An answer to a call begun since then ends it.
    pub(crate) run: ServedCounts,
    pub(crate) run_began: Option<Instant>,
    pub(crate) answers_in_a_row: u64,
    pub(crate) last_answer: Option<Instant>,
    /// When the newest of the answered calls began. Older ones may go on ending well in an outage.
    pub(crate) answered_up_to: Option<Instant>,
    pub(crate) last_miss: Option<RecentEnding>,
    /// How many calls have gone unserved since monitoring began.
    pub(crate) misses: u64,
}

impl Present {
    pub(crate) fn new(epoch: Epoch) -> Self {
        Self {
            epoch,
            seconds: vec![Default::default(); MOST_SECONDS as usize].into(),
            run: ServedCounts::default(),
            run_began: None,
            answers_in_a_row: 0,
            last_answer: None,
            answered_up_to: None,
            last_miss: None,
            misses: 0,
        }
    }

    pub(crate) fn push(&mut self, second: u64, ending: RecentEnding) {
        let slot = &mut self.seconds[(second % MOST_SECONDS) as usize];
        if slot.0 < second {
            *slot = (second, ServedCounts::default());
        }
        slot.1[ending.got] += ending.calls;
        if ending.got == Got::Answer {
            // A call that began before the run may end well in the midst of an outage.
            if self.run_began <= Some(ending.began) {
                self.end_run();
            }
            self.answers_in_a_row += 1;
            self.last_answer = Some(ending.at);
            self.answered_up_to = self.answered_up_to.max(Some(ending.began));
        } else {
            self.run[ending.got] += ending.calls;
            self.run_began.get_or_insert(ending.began);
            self.answers_in_a_row = 0;
            self.last_miss = Some(ending);
            self.misses += ending.calls;
        }
    }

    pub(crate) fn end_run(&mut self) {
        (self.run, self.run_began) = (ServedCounts::default(), None);
    }

    /// The last minute's seconds, from `second` back.
    fn backwards(&self, second: u64) -> impl Iterator<Item = (u64, ServedCounts)> {
        let numbers = (0..=second).rev().take(MOST_SECONDS as usize);
        numbers.map(
            |number| match self.seconds[(number % MOST_SECONDS) as usize] {
                (held, counts) if held == number => (number, counts),
                _ => (number, ServedCounts::default()),
            },
        )
    }

    /// The calls of "now", and how many seconds that covers.
    ///
    /// `waiting` calls count towards having enough, or a hang would reach back for old answers.
    pub(crate) fn window(&self, second: u64, waiting: u64) -> (ServedCounts, u64) {
        let last_miss = self.last_miss.map(|miss| self.epoch.second(miss.at));
        let forgiven = last_miss.filter(|missed| {
            self.answers_in_a_row >= RECOVERY_ANSWERS && second > missed + RECOVERY_SECONDS
        });
        let (mut sum, mut length) = (ServedCounts::default(), 0);
        for (number, counts) in self.backwards(second) {
            let is_enough = length >= USUAL_SECONDS && sum.total() + waiting >= ENOUGH_CALLS;
            if is_enough || Some(number) == forgiven {
                break;
            }
            sum += counts;
            length += 1;
        }
        (sum, length)
    }

    /// The second in which the latest spell of misses began, and how many it has had.
    ///
    /// A second belongs to it if over 5% of its calls missed. Going back, it stops at two seconds in
    /// a row that had calls and did better, so that an earlier stray miss does not date the trouble.
    pub(crate) fn spell(&self, second: u64) -> Option<(u64, u64)> {
        let busy = self.backwards(second).filter(|(_, it)| it.total() > 0);
        let (mut spell, mut good_seconds) = (None, 0);
        for (number, counts) in busy {
            if counts.unserved() * 20 > counts.total() {
                let later = spell.map_or(0, |(_, misses)| misses);
                (spell, good_seconds) = (Some((number, later + counts.unserved())), 0);
            } else if spell.is_some() {
                good_seconds += 1;
                if good_seconds == 2 {
                    break;
                }
            }
        }
        spell
    }
}
