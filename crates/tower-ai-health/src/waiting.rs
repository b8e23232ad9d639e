//! The calls under way, and how long they have had nothing.
//!
//! A hung service ends no calls, so figures made of ended calls stay perfect. A call waits from the second
//! in which it began until its answer, and a stream that has stalled waits again.

use std::collections::BTreeMap;
use std::sync::Mutex;

use tower_ai_core::Completion;
use tower_ai_core::kit::lock;

use crate::call::STALL;

#[derive(Default)]
pub(crate) struct Waiting(Mutex<RunningCalls>);

#[derive(Default)]
struct RunningCalls {
    by_number: BTreeMap<u64, Progress>,
    begun: u64,
    last_content: u64,
}

enum Progress {
    BeganIn(u64),
    Streaming(Completion),
}

/// The calls under way at one moment.
#[derive(Clone, Default)]
pub(crate) struct Census {
    /// For how many seconds each waiting call has waited.
    waits: Vec<u64>,
    /// The streams among those, and the other streams.
    pub(crate) stalled: u64,
    pub(crate) streaming: u64,
    /// The second in which a stream last began.
    pub(crate) last_content: u64,
}

impl Waiting {
    /// Gives the call a number, with which it must `leave`.
    pub(crate) fn join(&self, second: u64) -> u64 {
        let calls = &mut *lock(&self.0);
        calls.begun += 1;
        calls
            .by_number
            .insert(calls.begun, Progress::BeganIn(second));
        calls.begun
    }

    pub(crate) fn begin_stream(&self, number: u64, second: u64, stream: &Completion) {
        let calls = &mut *lock(&self.0);
        calls
            .by_number
            .insert(number, Progress::Streaming(stream.clone()));
        calls.last_content = second;
    }

    pub(crate) fn leave(&self, number: u64) {
        lock(&self.0).by_number.remove(&number);
    }

    /// Adds its calls to `census`.
    pub(crate) fn count(&self, second: u64, mut census: Census) -> Census {
        let calls = lock(&self.0);
        census.last_content = census.last_content.max(calls.last_content);
        for progress in calls.by_number.values() {
            match progress {
                Progress::BeganIn(began) => census.waits.push(second.saturating_sub(*began)),
                Progress::Streaming(stream) => match stream.silent_for() {
                    silence if silence < STALL => census.streaming += 1,
                    silence => {
                        census.waits.push(silence.as_secs());
                        census.stalled += 1;
                    }
                },
            }
        }
        census
    }
}

impl Census {
    pub(crate) fn waiting(&self) -> u64 {
        self.waits.len() as u64
    }

    pub(crate) fn older_than(&self, seconds: u64) -> u64 {
        self.waits.iter().filter(|&&wait| wait > seconds).count() as u64
    }

    /// The longest wait that is no longer than `seconds`.
    pub(crate) fn longest_within(&self, seconds: u64) -> Option<u64> {
        self.waits
            .iter()
            .copied()
            .filter(|&wait| wait <= seconds)
            .max()
    }

    pub(crate) fn longest_seconds(&self) -> Option<u64> {
        self.longest_within(u64::MAX)
    }
}
