//! What happened when: the last minute by the second, and the last day by the minute.
//!
//! A share of calls would hide an outage, since an open circuit lets none through. So availability is
//! a share of time, and a second with no calls takes the last call's result. That holds for five
//! minutes: long enough to cover thin traffic, and too short for one failure to cost a whole night.
//!
//! Say a call succeeds in second 0, a circuit is open from second 100 to 130, and nothing else
//! happens. An hour later 300 s are known and 270 of them were up, so availability is 90%.
//!
//! Times are whole seconds since the [`Health`](crate::Health) was made.

use std::ops::{AddAssign, Range};
use std::time::Duration;

use crate::call::EndedCall;

/// How many seconds without calls the last result stands for.
const RESULT_HOLDS: u64 = 300;

/// The same for a standstill, in which no call fails and none is answered. It is short, since each
/// review renews it while the standstill lasts.
const STANDSTILL_HOLDS: u64 = 10;

/// This many failures in a row are an outage, with or without a breaker.
const OUTAGE_STREAK: u32 = 5;

#[derive(Clone, Copy, Default)]
pub(crate) struct Mean {
    sum: f32,
    count: f32,
}

impl Mean {
    fn add(&mut self, sum: f32, count: f32) {
        self.sum += sum;
        self.count += count;
    }

    pub(crate) fn get(self) -> Option<f32> {
        (self.count > 0.0).then(|| self.sum / self.count)
    }
}

/// A stretch of time. Durations are in seconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct TimeSlot {
    pub(crate) succeeded: f32,
    pub(crate) failed: f32,
    /// Given up on, or refused as invalid. These bear on availability only in a standstill.
    pub(crate) unanswered: f32,
    pub(crate) latency: Mean,
    pub(crate) first_token: Mean,
    pub(crate) slowest: f32,
    pub(crate) outage: bool,
    /// Over the seconds about which anything is known.
    up: Mean,
}

impl AddAssign for TimeSlot {
    fn add_assign(&mut self, other: Self) {
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.unanswered += other.unanswered;
        self.latency.add(other.latency.sum, other.latency.count);
        self.first_token
            .add(other.first_token.sum, other.first_token.count);
        self.slowest = self.slowest.max(other.slowest);
        self.outage |= other.outage;
        self.up.add(other.up.sum, other.up.count);
    }
}

/// The latest slots of one width.
#[derive(Clone)]
struct Ring {
    width: u64,
    newest: u64,
    slots: Box<[TimeSlot]>,
}

impl Ring {
    fn new(width: u64, len: usize) -> Self {
        Self {
            width,
            newest: 0,
            slots: vec![TimeSlot::default(); len].into(),
        }
    }

    fn len(&self) -> u64 {
        self.slots.len() as u64
    }

    /// The slot numbered `number`, which is never older than the last one asked for.
    fn slot(&mut self, number: u64) -> &mut TimeSlot {
        let len = self.len();
        for stale in (self.newest + 1..=number).take(self.slots.len()) {
            self.slots[(stale % len) as usize] = TimeSlot::default();
        }
        self.newest = number;
        &mut self.slots[(number % len) as usize]
    }

    fn get(&self, number: u64) -> TimeSlot {
        match self.newest.checked_sub(number) {
            Some(age) if age < self.len() => self.slots[(number % self.len()) as usize],
            _ => TimeSlot::default(),
        }
    }

    /// Adds `seconds` that had no calls, at a cost that does not grow past the ring's length.
    fn fill(&mut self, seconds: Range<u64>, up: bool, outage: bool) {
        let width = self.width;
        let mut from = (seconds.start).max(seconds.end.saturating_sub(width * self.len()));
        while from < seconds.end {
            let to = seconds.end.min((from / width + 1) * width);
            let time = (to - from) as f32;
            let slot = self.slot(from / width);
            slot.up.add(if up { time } else { 0.0 }, time);
            slot.outage |= outage;
            from = to;
        }
    }
}

#[derive(Clone)]
pub(crate) struct Timeline {
    /// The second that `current` collects. All earlier ones are in the rings.
    pub(crate) second: u64,
    current: TimeSlot,
    seconds: Ring,
    minutes: Ring,
    pub(crate) open: bool,
    failures_in_a_row: u32,
    result_holds_until: u64,
}

impl Timeline {
    pub(crate) fn new() -> Self {
        Self {
            second: 0,
            current: TimeSlot::default(),
            seconds: Ring::new(1, 60),
            minutes: Ring::new(60, 24 * 60),
            open: false,
            failures_in_a_row: 0,
            result_holds_until: 0,
        }
    }

    /// Adds a call that succeeded or failed.
    pub(crate) fn push(&mut self, second: u64, call: &EndedCall) {
        self.advance(second);
        let slot = &mut self.current;
        if !call.is_live_success() {
            slot.failed += 1.0;
            self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        } else {
            slot.succeeded += 1.0;
            self.failures_in_a_row = 0;
        }
        if let Some(latency) = call.latency() {
            slot.latency.add(latency.as_secs_f32(), 1.0);
            slot.slowest = slot.slowest.max(latency.as_secs_f32());
        }
        if let Some(first_token) = call.first_token.filter(|_| !call.degraded) {
            slot.first_token.add(first_token.as_secs_f32(), 1.0);
        }
        self.result_holds_until = self.second + RESULT_HOLDS;
    }

    pub(crate) fn push_unanswered(&mut self, second: u64) {
        self.advance(second);
        self.current.unanswered += 1.0;
    }

    /// Counts the time as down although no call has failed, since none is being answered.
    pub(crate) fn note_standstill(&mut self, second: u64) {
        self.advance(second);
        let until = self.second + STANDSTILL_HOLDS;
        self.result_holds_until = match self.last_call_failed() {
            true => self.result_holds_until.max(until),
            false => until,
        };
        self.failures_in_a_row = self.failures_in_a_row.max(OUTAGE_STREAK);
    }

    /// Leaves out the time from here to the next call.
    pub(crate) fn forget_result(&mut self, second: u64) {
        self.advance(second);
        (self.failures_in_a_row, self.result_holds_until) = (0, 0);
    }

    pub(crate) fn set_open(&mut self, second: u64, open: bool) {
        self.advance(second);
        self.open = open;
    }

    fn last_call_failed(&self) -> bool {
        self.failures_in_a_row > 0
    }

    fn is_outage(&self) -> bool {
        self.open || self.failures_in_a_row >= OUTAGE_STREAK
    }

    /// Moves every second before `second` into the rings.
    pub(crate) fn advance(&mut self, second: u64) {
        if second <= self.second {
            return;
        }
        let ended = self.current_so_far();
        let quiet = self.second + 1..self.known_until().min(second);
        let (up, outage) = (self.is_up_when_quiet(), self.is_outage());
        for ring in [&mut self.seconds, &mut self.minutes] {
            *ring.slot(self.second / ring.width) += ended;
            ring.fill(quiet.clone(), up, outage);
            ring.slot(second / ring.width);
        }
        self.second = second;
        self.current = TimeSlot::default();
    }

    fn known_until(&self) -> u64 {
        if self.open {
            u64::MAX
        } else {
            self.result_holds_until
        }
    }

    fn is_up_when_quiet(&self) -> bool {
        !self.open && !self.last_call_failed()
    }

    /// The current second, as it would stand if it ended now.
    fn current_so_far(&self) -> TimeSlot {
        let mut slot = self.current;
        if self.second < self.known_until() {
            let calls = slot.succeeded + slot.failed;
            let up = if calls > 0.0 && !self.open {
                slot.succeeded / calls
            } else {
                f32::from(self.is_up_when_quiet())
            };
            slot.up.add(up, 1.0);
            slot.outage = self.is_outage();
        }
        slot
    }

    /// The share of the last day's known time that was up, and how much time that is.
    pub(crate) fn availability(&self) -> (Option<f64>, Duration) {
        let (mut up, mut known) = (0.0, 0.0);
        for slot in self.minutes.slots.iter().chain([&self.current_so_far()]) {
            up += f64::from(slot.up.sum);
            known += f64::from(slot.up.count);
        }
        let share = (known > 0.0).then(|| up / known);
        (share, Duration::from_secs(known as u64))
    }

    /// The latest `count` slots of `width` seconds, oldest first. `width` is 1 or whole minutes.
    pub(crate) fn series(&self, width: u64, count: u64) -> Vec<TimeSlot> {
        let ring = [&self.seconds, &self.minutes][usize::from(width > 1)];
        let parts = width / ring.width;
        let merged = |age: u64| {
            let mut slot = TimeSlot::default();
            if let Some(number) = (self.second / width).checked_sub(age) {
                (0..parts).for_each(|part| slot += ring.get(number * parts + part));
            }
            if age == 0 {
                slot += self.current_so_far();
            }
            slot
        };
        (0..count).rev().map(merged).collect()
    }
}
