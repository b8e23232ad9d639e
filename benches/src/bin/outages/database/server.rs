//! The simulated database.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep_until};

use crate::load::secs;

const QUICK: Duration = Duration::from_millis(1);

/// Under [`Fault::Overload`], it works on this many queries at once, each for this long.
pub(super) const WORKERS: usize = 8;
const HEAVY: Duration = Duration::from_millis(100);
/// In queries a second.
pub(super) const CAPACITY: f64 = WORKERS as f64 / HEAVY.as_secs_f64();

#[derive(Clone, Copy)]
pub(crate) enum Fault {
    /// Every call fails at once, for this long.
    Restart(Duration),
    /// This share of calls fail at once.
    Errors(f64),
    /// The driver gives up on this share of calls after 1 s, and the rest take 0.1 to 0.9 s.
    Timeouts(f64),
    /// More callers come than it can serve, and each leaves after this long. It works first in,
    /// first out, and finishes the queries of those who have left.
    Overload(Duration),
}

#[derive(Clone)]
pub(super) struct Server(Arc<Mutex<State>>);

struct State {
    fault: Fault,
    fault_began: Option<Instant>,
    calls: u32,
    random: Rng,
    /// When each worker is next free, soonest first.
    free_at: VecDeque<Instant>,
}

impl Server {
    pub(super) fn new(fault: Fault, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            fault,
            fault_began: None,
            calls: 0,
            random: Rng::with_seed(seed),
            free_at: [Instant::now(); WORKERS].into(),
        })))
    }

    pub(super) fn start_fault(&self) {
        let mut state = self.0.lock().expect("no panic");
        (state.fault_began, state.calls) = (Some(Instant::now()), 0);
    }

    pub(super) fn calls_since_fault(&self) -> u32 {
        self.0.lock().expect("no panic").calls
    }

    pub(super) async fn query(self) -> io::Result<()> {
        let (ends, is_answered) = self.0.lock().expect("no panic").take_query();
        sleep_until(ends).await;
        match is_answered {
            true => Ok(()),
            false => Err(io::Error::other("the query failed")),
        }
    }
}

impl State {
    /// When a query that arrives now will end, and whether with an answer.
    fn take_query(&mut self) -> (Instant, bool) {
        self.calls += 1;
        let (now, chance) = (Instant::now(), self.random.f64());
        match (self.fault, self.fault_began) {
            (Fault::Overload(_), _) => {
                let ends = self.free_at.pop_front().expect("a worker").max(now) + HEAVY;
                self.free_at.push_back(ends);
                (ends, true)
            }
            (_, None) => (now + QUICK, true),
            (Fault::Restart(takes), Some(began)) => (now + QUICK, now >= began + takes),
            (Fault::Errors(share), _) => (now + QUICK, chance >= share),
            (Fault::Timeouts(share), _) if chance < share => (now + secs(1), false),
            (Fault::Timeouts(_), _) => (
                now + Duration::from_millis(self.random.u64(100..=900)),
                true,
            ),
        }
    }
}
