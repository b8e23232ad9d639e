use tokio::time::Instant;
use tower_ai_core::kit::Local;
use tower_ai_core::{Completion, Outcome, Verdict};

use crate::circuit::Circuit;
use crate::machine::{Ending, Ticket};

/// Leave for one call. Dropping it unrecorded is neutral, and frees a probe's slot.
#[must_use = "record how the call went"]
pub struct Permit {
    circuit: Local<Circuit>,
    ticket: Ticket,
    /// Kept only where slowness matters, since reading the clock costs as much as the rest.
    started: Option<Instant>,
    was_slow: bool,
    ending: Ending,
}

tower_ai_core::opaque_debug!(Permit);

impl Permit {
    #[inline]
    pub(crate) fn new(circuit: Local<Circuit>, ticket: Ticket) -> Self {
        let started = circuit.slow_after.map(|_| Instant::now());
        Self {
            circuit,
            ticket,
            started,
            was_slow: false,
            ending: Ending::Dropped,
        }
    }

    /// Records how the call went.
    #[inline]
    pub fn record(mut self, outcome: impl Into<Outcome>) {
        let outcome = outcome.into();
        self.ending = match outcome.verdict() {
            Verdict::Success => Ending::Succeeded,
            Verdict::Transient if outcome.is_fault() => Ending::Failed,
            Verdict::Transient => Ending::Dropped,
            Verdict::Unusable if self.circuit.open_on_unusable => Ending::Unusable,
            _ => Ending::Neutral,
        };
    }

    /// Records the call when its body ends. A long stream is not a slow call, so timing stops now.
    pub(crate) fn record_on(mut self, completion: &Completion) {
        self.stop_timing();
        completion.on_end(move |outcome| {
            if let Some(outcome) = outcome {
                self.record(*outcome);
            }
        });
    }

    #[inline]
    fn stop_timing(&mut self) {
        if let Some(started) = self.started.take() {
            self.was_slow = Some(started.elapsed()) >= self.circuit.slow_after;
        }
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        self.stop_timing();
        self.circuit.record(self.ticket, self.ending, self.was_slow);
    }
}
