//! Rates over recent calls, read in the order that the calls began.
//!
//! When a call ends, every call begun before it is read too, and those still running count as not
//! failed until they end. The rate is then taken over the window that leads up to that call. So
//! quick errors are weighed against the slow answers that began beside them, and slow timeouts are
//! not diluted by the calls that began after them.
//!
//! With calls 1 to 10 in flight, let 3, 6 and 9 fail at once. The window holds nine calls and three
//! failures: a third, where the order of ending would say all.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// A time window slides in steps of its length divided by this.
const STEPS: u32 = 100;

/// The length of a window that nobody set, and the most that it stretches to cover running calls.
pub(crate) const DEFAULT_CALLS: u32 = 100;
const MOST_STRETCHED: usize = 1000;

/// A call that outlasts this many later steps is no longer counted.
const MOST_STEPS_WAITING: usize = 1 << 16;

/// The recent calls over which a breaker's rates are measured, in the order that they began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Window {
    /// The last so many calls, up to a million.
    Calls(u32),
    /// The calls that ended within this time, with any begun before them that were still running.
    /// It slides in steps of 1% of its length.
    Time(Duration),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CallCounts {
    pub(crate) ended: u32,
    pub(crate) running: u32,
    pub(crate) failed: u32,
    pub(crate) slow: u32,
}

impl CallCounts {
    const RUNNING: Self = Self {
        ended: 0,
        running: 1,
        failed: 0,
        slow: 0,
    };

    pub(crate) fn of(failed: bool, slow: bool) -> Self {
        Self {
            ended: 1,
            running: 0,
            failed: failed.into(),
            slow: slow.into(),
        }
    }

    fn combine(&mut self, other: Self, how: fn(u32, u32) -> u32) {
        self.ended = how(self.ended, other.ended);
        self.running = how(self.running, other.running);
        self.failed = how(self.failed, other.failed);
        self.slow = how(self.slow, other.slow);
    }

    fn add(&mut self, other: Self) {
        self.combine(other, u32::saturating_add);
    }

    fn remove(&mut self, other: Self) {
        self.combine(other, u32::saturating_sub);
    }
}

/// One call, or in a time window all that were read within one step.
#[derive(Debug)]
struct WindowStep {
    first: u64,
    read_at: Instant,
    tally: CallCounts,
}

#[derive(Debug)]
pub(crate) struct RecentCalls {
    window: Option<Window>,
    steps: VecDeque<WindowStep>,
    total: CallCounts,
    next_unread: u64,
    /// How many of the oldest steps have no call running.
    settled: usize,
}

impl RecentCalls {
    /// It reserves room for the window and as much again, so that healthy calls allocate nothing.
    pub(crate) fn new(window: Option<Window>) -> Self {
        let steps = match window {
            Some(Window::Calls(calls)) => calls,
            _ => STEPS.max(DEFAULT_CALLS),
        };
        Self {
            window,
            steps: VecDeque::with_capacity((steps + steps.min(1000)) as usize),
            total: CallCounts::default(),
            next_unread: 0,
            settled: 0,
        }
    }

    /// Forgets every call before the one numbered `next`.
    pub(crate) fn clear(&mut self, next: u64) {
        self.steps.clear();
        (self.total, self.next_unread, self.settled) = (CallCounts::default(), next, 0);
    }

    /// Counts a call, with an empty tally if it is neutral, and asks `judge` about its window.
    ///
    /// `judge` gives a verdict for a tally whose rate is too high.
    pub(crate) fn record<T>(
        &mut self,
        now: Instant,
        number: u64,
        call: CallCounts,
        judge: impl Fn(CallCounts) -> Option<T>,
    ) -> Option<T> {
        self.read_up_to(now, number);
        let at = self.steps.partition_point(|step| step.first <= number);
        let at = at.checked_sub(1)?;
        for tally in [&mut self.steps[at].tally, &mut self.total] {
            tally.remove(CallCounts::RUNNING);
            tally.add(call);
        }
        let mut verdict = None;
        if self.steps[at].tally == CallCounts::default() && self.length().is_some() {
            self.steps.remove(at);
            self.settled -= usize::from(at < self.settled);
        } else if call.ended > 0 && self.total.failed + self.total.slow > 0 {
            verdict = self.judge_window_at(at, judge);
        }
        self.forget_old();
        verdict
    }

    /// The window's length in calls, unless it is a time.
    fn length(&self) -> Option<usize> {
        match self.window {
            Some(Window::Calls(calls)) => Some(calls as usize),
            Some(Window::Time(_)) => None,
            // With 400 in flight, 100 calls are a moment, in which 30% errors can look like 50%.
            None => Some((self.total.running as usize).clamp(DEFAULT_CALLS as _, MOST_STRETCHED)),
        }
    }

    /// Whether the window that ends with step `last` holds step `first`.
    fn spans(&self, first: usize, last: usize) -> bool {
        match self.window {
            Some(Window::Time(time)) => self.steps[last].read_at - self.steps[first].read_at < time,
            _ => Some(last - first) < self.length(),
        }
    }

    fn read_up_to(&mut self, now: Instant, number: u64) {
        for first in self.next_unread..=number {
            self.total.add(CallCounts::RUNNING);
            match (self.window, self.steps.back_mut()) {
                (Some(Window::Time(time)), Some(step)) if now - step.read_at < time / STEPS => {
                    step.tally.add(CallCounts::RUNNING);
                    self.settled = self.settled.min(self.steps.len() - 1);
                }
                _ => self.steps.push_back(WindowStep {
                    first,
                    read_at: now,
                    tally: CallCounts::RUNNING,
                }),
            }
        }
        self.next_unread = self.next_unread.max(number + 1);
    }

    fn judge_window_at<T>(&self, at: usize, judge: impl Fn(CallCounts) -> Option<T>) -> Option<T> {
        // A long window is costly to add up, and seldom trips even if given every failure known.
        if let Some(length) = self.length().filter(|length| *length <= at + 1) {
            judge(CallCounts {
                ended: length as u32,
                running: 0,
                ..self.total
            })?;
        }
        // Later calls that have ended are read with it, so that the order of ending changes nothing.
        let has_ended = |&next: &usize| self.steps[next].tally.running == 0 && self.spans(at, next);
        let last = (at + 1..self.steps.len()).take_while(has_ended).last();
        let last = last.unwrap_or(at);
        let mut tally = CallCounts::default();
        for step in (0..=last).rev().take_while(|&step| self.spans(step, last)) {
            tally.add(self.steps[step].tally);
        }
        judge(tally)
    }

    /// Keeps the window that leads up to the oldest running call, and all after it.
    fn forget_old(&mut self) {
        while let Some(step) = self.steps.get(self.settled)
            && (step.tally.running == 0 || self.steps.len() - self.settled > MOST_STEPS_WAITING)
        {
            self.settled += 1;
        }
        while self.settled > 1
            && !self.spans(0, self.settled - 1)
            && let Some(oldest) = self.steps.pop_front()
        {
            self.total.remove(oldest.tally);
            self.settled -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn succeed(recent: &mut RecentCalls, calls: Range<usize>) {
        let (now, success) = (Instant::now(), CallCounts::of(false, false));
        for number in calls {
            recent.record(now, number as u64, success, |_| None::<()>);
        }
    }

    #[test]
    fn healthy_calls_fit_in_the_room_that_was_reserved() {
        let mut recent = RecentCalls::new(None);
        let room = recent.steps.capacity();
        succeed(&mut recent, 0..1000);
        assert_eq!(recent.steps.capacity(), room);
    }

    #[test]
    fn a_call_that_never_ends_keeps_only_so_many_later_ones() {
        let mut recent = RecentCalls::new(None);
        succeed(&mut recent, 1..MOST_STEPS_WAITING);
        assert_eq!(recent.total.running, 1);
        succeed(&mut recent, MOST_STEPS_WAITING..MOST_STEPS_WAITING + 1);
        assert_eq!(recent.steps.len(), DEFAULT_CALLS as usize);
    }
}
