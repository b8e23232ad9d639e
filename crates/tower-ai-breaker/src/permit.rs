use tokio::time::Instant;
use tower_ai_core::kit::Local;
use tower_ai_core::{Completion, Outcome, Verdict};

use crate::circuit::Circuit;
use crate::machine::{Ending, Ticket};

/// Leave for one call. Dropping it unrecorded is neutral, and frees a probe's slot.
#[must_use = "record how the call went"]
pub struct Permit {
    /// Taken when the call is recorded.
    circuit: Option<Local<Circuit>>,
    ticket: Ticket,
    /// Kept only where slowness matters, since reading the clock costs more than all the rest.
    started: Option<Instant>,
}

tower_ai_core::opaque_debug!(Permit);

impl Permit {
    #[inline]
    pub(crate) fn new(circuit: Local<Circuit>, ticket: Ticket) -> Self {
        Self {
            started: circuit.slow_after.map(|_| Instant::now()),
            circuit: Some(circuit),
            ticket,
        }
    }

    /// Records how the call went.
    #[inline]
    pub fn record(mut self, outcome: impl Into<Outcome>) {
        self.end(Some(&outcome.into()));
    }

    /// Records the call in place, since moving a permit out of its future costs as much again.
    #[inline(always)]
    pub(crate) fn end(&mut self, outcome: Option<&Outcome>) {
        if let Some(circuit) = self.circuit.take() {
            let slow = self.was_slow(&circuit);
            circuit.record(self.ticket, ending(&circuit, outcome), slow);
        }
    }

    /// Records the call when its body ends. A long stream is not a slow call, so timing stops now.
    pub(crate) fn end_on(&mut self, completion: &Completion) {
        if let Some(circuit) = self.circuit.take() {
            let (ticket, slow) = (self.ticket, self.was_slow(&circuit));
            completion
                .on_end(move |outcome| circuit.record(ticket, ending(&circuit, outcome), slow));
        }
    }

    #[cold]
    fn abandon(&mut self) {
        self.end(None);
    }

    #[inline]
    fn was_slow(&self, circuit: &Circuit) -> bool {
        self.started
            .is_some_and(|started| Some(started.elapsed()) >= circuit.slow_after)
    }
}

#[inline]
fn ending(circuit: &Circuit, outcome: Option<&Outcome>) -> Ending {
    let Some(outcome) = outcome else {
        return Ending::Dropped;
    };
    match outcome.verdict() {
        Verdict::Success => Ending::Succeeded,
        Verdict::Transient if outcome.is_fault() => Ending::Failed,
        Verdict::Transient => Ending::Dropped,
        Verdict::Unusable if circuit.open_on_unusable => Ending::Unusable,
        _ => Ending::Neutral,
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        if self.circuit.is_some() {
            self.abandon();
        }
    }
}
