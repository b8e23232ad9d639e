use tokio::time::Instant;
use tower_ai_core::kit::Local;
use tower_ai_core::{Allowances, Completion, Outcome, Verdict};

use crate::admission::{AdmissionRecord, Ending, Settlement, tokens_used};
use crate::machine::QuotaMachine;
use crate::state::{LimiterInner, update};
use crate::store::{Reservation, Tokens};

/// One call's share of the quotas. Dropping it frees the place in flight and keeps the charge.
#[must_use = "the place in flight is freed when this is dropped"]
pub struct Permit {
    pub(crate) core: Local<LimiterInner>,
    pub(crate) receipt: AdmissionRecord,
    /// Boxed again to be one word. A permit of over 128 bytes takes a call to `memcpy` to move.
    share: Option<Box<FleetShare>>,
    stage: Stage,
}

struct FleetShare(Box<dyn Reservation>);

/// What dropping a permit means.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unsent,
    Sent,
    /// It waited in line and was sent by the layer, so a drop before any outcome is a caller leaving.
    Awaited,
    Closed,
}

tower_ai_core::opaque_debug!(Permit);

impl Permit {
    #[inline]
    pub(crate) fn new(core: Local<LimiterInner>, receipt: AdmissionRecord) -> Self {
        core.admitted.increment();
        Self::uncounted(core, receipt)
    }

    #[inline]
    pub(crate) fn uncounted(core: Local<LimiterInner>, receipt: AdmissionRecord) -> Self {
        Self {
            core,
            receipt,
            share: None,
            stage: Stage::Sent,
        }
    }

    /// Has the store's share settled along with this one.
    pub(crate) fn sharing(mut self, reservation: Option<Box<dyn Reservation>>) -> Self {
        self.share = reservation.map(|reservation| Box::new(FleetShare(reservation)));
        self
    }

    /// Settles the charge by how the call went, and learns from it.
    ///
    /// Tokens are set to the real usage on success. For a request that the service refused outright
    /// they are refunded, but for any usage that it states. A call that was never sent gets everything back.
    pub fn record(mut self, outcome: impl Into<Outcome>) {
        self.finish(&outcome.into());
    }

    /// As [`record`](Self::record), but the permit stays where it is, since moving it takes time.
    pub(crate) fn finish(&mut self, outcome: &Outcome) {
        if outcome.is_relayed() {
            // It tells of another service, and whatever called that one has used the quota.
            self.stage = Stage::Sent;
            return self.close(Settlement::Keep, None);
        }
        // First, or the place that this call frees would go to a call that the pause should stop.
        self.update_pause(outcome);
        self.close(self.settlement(outcome), Some(outcome));
    }

    /// Whether recording `outcome` would do more than dropping the permit does.
    #[inline]
    pub(crate) fn has_use_for(&self, outcome: &Outcome) -> bool {
        self.receipt.is_watched()
            || states_figures(outcome)
            || !outcome.is_success()
            || !outcome.was_sent()
    }

    /// Learns from a stream's headers now, and settles when its body ends.
    pub(crate) fn record_on(mut self, head: &Outcome, completion: &Completion) {
        self.note_head(head);
        completion.on_end(move |outcome| {
            if let Some(outcome) = outcome {
                if outcome.verdict() == Verdict::Throttled {
                    self.update_pause(outcome);
                }
                self.close(self.settlement(outcome), None);
            }
        });
    }

    /// The same, for a body that has no verdict of its own.
    pub(crate) fn hold_until(mut self, head: Outcome, end: &Completion) {
        self.note_head(&head);
        end.on_end(move |_| self.close(self.settlement(&head), None));
    }

    /// Whether it counts among the calls in flight.
    pub(crate) fn holds_place(&self) -> bool {
        self.receipt.tracked
    }

    fn note_head(&mut self, head: &Outcome) {
        self.stage = Stage::Sent;
        if self.has_use_for(head) {
            update(&self.core, |state, now| {
                learn(&self.core, &mut state.machine, now, &mut self.receipt, head);
            });
        }
        if head.is_success() {
            self.update_pause(head);
        }
    }

    #[inline]
    fn settlement(&self, outcome: &Outcome) -> Settlement {
        let used = || (outcome.usage()).map(|usage| tokens_used(&self.receipt.cost, &usage));
        match outcome.verdict() {
            _ if !outcome.was_sent() => Settlement::Cancel,
            Verdict::Success => used().map_or(Settlement::Keep, Settlement::Used),
            Verdict::Unusable | Verdict::Unfit | Verdict::Invalid => {
                Settlement::Used(used().unwrap_or(Tokens::from(0)))
            }
            _ => Settlement::Keep,
        }
    }

    /// Starts or ends a pause, if the outcome calls for it.
    #[inline]
    fn update_pause(&self, outcome: &Outcome) {
        if (self.receipt.is_scout || outcome.verdict() == Verdict::Throttled) && self.core.learns()
        {
            self.change_pause(outcome);
        }
    }

    #[cold]
    fn change_pause(&self, outcome: &Outcome) {
        let receipt = &self.receipt;
        let change = update(&self.core, |state, now| {
            state
                .machine
                .branch(receipt.branch)
                .update_pause(now, receipt, outcome)
        });
        let store = self.core.pause_store(receipt.branch);
        let (limiter, store) = (&*self.core.name, store.as_ref());
        if change.resumed {
            tracing::info!(limiter, "a scout has ended the pause");
            store.inspect(|store| store.resume());
        }
        if let Some(time) = change.paused_for {
            tracing::warn!(limiter, ?time, "throttled; pausing all callers");
            store.inspect(|store| store.pause(time));
        }
    }

    /// While the call is not yet sent, dropping the permit gives everything back.
    pub(crate) fn set_sent(&mut self, sent: bool) {
        self.stage = if sent { Stage::Awaited } else { Stage::Unsent };
    }

    /// Moves the charge to now, for a call that was held up. False if it no longer fits.
    pub(crate) fn renew(&mut self) -> bool {
        update(&self.core, |state, now| {
            state.machine.renew(now, &mut self.receipt)
        })
    }

    #[inline(never)]
    fn close_unrecorded(&mut self) {
        match self.stage {
            Stage::Unsent => self.close(Settlement::Cancel, None),
            _ => self.close(Settlement::Keep, None),
        }
    }

    fn close(&mut self, settlement: Settlement, outcome: Option<&Outcome>) {
        let stage = std::mem::replace(&mut self.stage, Stage::Closed);
        match (self.share.take(), settlement) {
            (Some(share), Settlement::Used(used)) => share.0.settle(used),
            (Some(share), Settlement::Cancel) => share.0.cancel(),
            _ => {}
        }
        update(&self.core, |state, now| {
            match outcome {
                Some(outcome) => learn(
                    &self.core,
                    &mut state.machine,
                    now,
                    &mut self.receipt,
                    outcome,
                ),
                None if stage != Stage::Unsent && state.queued() > 0 => {
                    (state.dispatcher(now)).dropped(&self.receipt, stage == Stage::Awaited);
                }
                None => {}
            }
            state.machine.settle(now, &self.receipt, settlement);
        });
    }
}

#[inline]
fn states_figures(outcome: &Outcome) -> bool {
    outcome.allowances() != Allowances::default()
}

#[inline]
fn learn(
    core: &LimiterInner,
    machine: &mut QuotaMachine,
    now: Instant,
    receipt: &mut AdmissionRecord,
    outcome: &Outcome,
) {
    let branch = machine.branch(receipt.branch);
    if outcome.is_success() && (receipt.tracked || states_figures(outcome)) {
        branch.note_latency(now, receipt);
    } else if !outcome.is_success() {
        receipt.ending = Ending::Failed;
    }
    if core.learns() {
        branch.learn(now, receipt, outcome);
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        // A permit is only ever unsent after a wait in line, and so it is tracked.
        if self.receipt.tracked && self.stage != Stage::Closed {
            self.close_unrecorded();
        }
    }
}
