use std::num::NonZeroU16;
use std::sync::{Arc, OnceLock};

use tokio::time::Instant;
use tower_ai_core::kit::Local;
use tower_ai_core::{Completion, Context, Outcome, Past, Verdict};

use crate::call::{CallEnd, Ended, FailureKind};
use crate::circuit::Circuit;

/// Leave for one call. Dropping it unrecorded is neutral, and frees a probe's slot.
#[must_use = "record how the call went"]
pub struct Permit {
    /// Taken when the call is recorded.
    circuit: Option<Local<Circuit>>,
    number: u64,
    past: Past,
    caller: Option<NonZeroU16>,
    /// Kept only for a call that is timed, since reading the clock costs more than all the rest.
    started: Option<Instant>,
}

tower_ai_core::opaque_debug!(Permit);

impl Permit {
    #[inline]
    pub(crate) fn new(circuit: Local<Circuit>, number: u64, context: &Context) -> Self {
        Self {
            started: circuit.is_timed(number).then(Instant::now),
            circuit: Some(circuit),
            number,
            past: context.past(),
            caller: context.caller(),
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
            let ending = outcome.map_or(CallEnd::Dropped, |outcome| {
                ending(&circuit, outcome, self.past)
            });
            if ending != CallEnd::Succeeded || !circuit.record_plain_success() {
                circuit.record(self.ended(ending));
            }
        }
    }

    /// Records a stream's first content, and counts the call when its body ends.
    ///
    /// A long stream is not a slow call, so timing stops now. One whose caller stops reading after
    /// its first content has succeeded, unless its reader says that it had stalled.
    pub(crate) fn end_on(&mut self, completion: &Completion) {
        let Some(circuit) = self.circuit.take() else {
            return;
        };
        let (mut call, past) = (self.ended(CallEnd::Succeeded), self.past);
        // Set at the first content, to whether that counted as a good probe.
        let content = Arc::new(OnceLock::new());
        completion.on_content({
            let (circuit, content) = (circuit.clone(), Arc::clone(&content));
            move || _ = content.set(circuit.record_first_content(call))
        });
        completion.on_end(move |outcome| {
            call.was_credited = content.get() == Some(&true);
            let ending =
                outcome.map_or(CallEnd::Dropped, |outcome| ending(&circuit, outcome, past));
            call.ending = match (ending, content.get()) {
                (CallEnd::Dropped, Some(_)) if outcome.is_none() => CallEnd::Succeeded,
                // It is not tried again, so no other failure stands for this request.
                (CallEnd::Failed(FailureKind::Fault, _), Some(_)) => {
                    CallEnd::Failed(FailureKind::Break, Past::Clean)
                }
                _ => ending,
            };
            circuit.record_end_of_stream(call);
        });
    }

    #[cold]
    fn abandon(&mut self) {
        self.end(None);
    }

    #[inline]
    fn ended(&self, ending: CallEnd) -> Ended {
        Ended {
            number: self.number,
            ending,
            caller: self.caller,
            took: self.started.map(|at| at.elapsed()),
            was_credited: false,
        }
    }
}

#[inline(always)]
fn ending(circuit: &Circuit, outcome: &Outcome, past: Past) -> CallEnd {
    let failure = match outcome.verdict() {
        Verdict::Success => return CallEnd::Succeeded,
        Verdict::Transient if !outcome.is_fault() => return CallEnd::Dropped,
        Verdict::Transient if outcome.was_sent() => FailureKind::Fault,
        Verdict::Transient => FailureKind::Unreachable,
        Verdict::Unusable if circuit.opens_on_unusable() => match outcome.is_tentative() {
            true => FailureKind::MaybeUnusable,
            false => FailureKind::Unusable,
        },
        Verdict::Invalid | Verdict::Unfit if outcome.was_sent() => return CallEnd::Refused,
        _ => return CallEnd::Neutral,
    };
    CallEnd::Failed(failure, past)
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        if self.circuit.is_some() {
            self.abandon();
        }
    }
}
