use tower_ai_core::kit::Local;
use tower_ai_core::{Allowances, Completion, Deadline, Error, Outcome, Verdict};

use crate::machine::{Receipt, Settlement, tokens_used};
use crate::queue::Place;
use crate::state::{Core, update};
use crate::store::{Reservation, Tokens};

/// One call's share of the quotas. Dropping it frees the place in flight and keeps the charge.
#[must_use = "the place in flight is freed when this is dropped"]
pub struct Permit {
    core: Local<Core>,
    receipt: Receipt,
    reservation: Option<Box<dyn Reservation>>,
    settlement: Settlement,
    /// It waited in line and was sent by the layer, so a drop before any outcome is a caller leaving.
    is_awaited: bool,
}

tower_ai_core::opaque_debug!(Permit);

impl Permit {
    #[inline]
    pub(crate) fn new(core: Local<Core>, receipt: Receipt) -> Self {
        core.admitted.increment();
        Self {
            core,
            receipt,
            reservation: None,
            settlement: Settlement::Keep,
            is_awaited: false,
        }
    }

    /// Has the store's share settled along with this one.
    pub(crate) fn sharing(mut self, reservation: Option<Box<dyn Reservation>>) -> Self {
        self.reservation = reservation;
        self
    }

    /// Settles the charge by how the call went, and learns from it.
    ///
    /// Tokens are set to the real usage on success. For a request that the service refused outright
    /// they are refunded, but for any usage that it states. A call that was never sent gets everything back.
    pub fn record(mut self, outcome: impl Into<Outcome>) {
        let outcome = outcome.into();
        self.learn(&outcome);
        self.heed(&outcome);
        self.settle(&outcome);
    }

    /// Whether recording `outcome` would do more than dropping the permit does.
    #[inline]
    pub(crate) fn has_use_for(&self, outcome: &Outcome) -> bool {
        self.receipt.is_watched()
            || self.is_timed(outcome)
            || !outcome.is_success()
            || !outcome.was_sent()
    }

    #[inline]
    fn is_timed(&self, outcome: &Outcome) -> bool {
        self.receipt.tracked || outcome.allowances() != Allowances::default()
    }

    /// Learns from a stream's headers now, and settles when its body ends.
    pub(crate) fn record_on(mut self, head: &Outcome, completion: &Completion) {
        self.learn(head);
        if head.is_success() {
            self.heed(head);
        }
        completion.on_end(move |outcome| {
            if let Some(outcome) = outcome {
                if outcome.verdict() == Verdict::Throttled {
                    self.heed(outcome);
                }
                self.settle(outcome);
            }
        });
    }

    fn learn(&mut self, outcome: &Outcome) {
        self.is_awaited = false;
        if self.has_use_for(outcome) {
            let is_timed = outcome.is_success() && self.is_timed(outcome);
            update(&self.core, |state, now| {
                let branch = state.machine.branch(self.receipt.branch);
                if is_timed {
                    branch.time(now, &mut self.receipt);
                }
                if self.core.learns() {
                    branch.learn(now, &self.receipt, outcome);
                }
            });
        }
    }

    fn settle(mut self, outcome: &Outcome) {
        let used = outcome
            .usage()
            .map(|usage| tokens_used(&self.receipt.cost, &usage));
        self.settlement = match (outcome.verdict(), used) {
            _ if !outcome.was_sent() => Settlement::Cancel,
            (Verdict::Success, Some(used)) => Settlement::Used(used),
            (Verdict::Unusable | Verdict::Unfit | Verdict::Invalid, used) => {
                Settlement::Used(used.unwrap_or(Tokens::from(0)))
            }
            _ => Settlement::Keep,
        };
    }

    fn heed(&self, outcome: &Outcome) {
        let receipt = &self.receipt;
        if !self.core.learns() || !(receipt.is_scout || outcome.verdict() == Verdict::Throttled) {
            return;
        }
        let news = update(&self.core, |state, now| {
            state
                .machine
                .branch(receipt.branch)
                .heed(now, receipt, outcome)
        });
        let store = self.core.pause_store(receipt.branch);
        let (limiter, store) = (&*self.core.name, store.as_ref());
        if news.resumed {
            tracing::info!(limiter, "a scout has ended the pause");
            store.inspect(|store| store.resume());
        }
        if let Some(time) = news.paused_for {
            tracing::warn!(limiter, ?time, "throttled; pausing all callers");
            store.inspect(|store| store.pause(time));
        }
    }

    /// While the call is not yet sent, dropping the permit gives everything back.
    pub(crate) fn set_sent(&mut self, sent: bool) {
        self.is_awaited = sent;
        self.settlement = if sent {
            Settlement::Keep
        } else {
            Settlement::Cancel
        };
    }

    /// Moves the charge to now, for a call that was held up. False if it no longer fits.
    pub(crate) fn renew(&mut self) -> bool {
        update(&self.core, |state, now| {
            state.machine.renew(now, &mut self.receipt)
        })
    }

    /// Gives the share back and takes a new place in the queue.
    pub(crate) fn requeue(self, deadline: Option<Deadline>) -> Result<Place, Error> {
        let (core, Receipt { branch, cost, .. }) = (self.core.clone(), self.receipt);
        drop(self);
        Place::take(core, branch, cost, deadline)
    }

    fn close(&mut self) {
        match (self.reservation.take(), self.settlement) {
            (Some(reservation), Settlement::Used(used)) => reservation.settle_each(used),
            (Some(reservation), Settlement::Cancel) => reservation.cancel(),
            _ => {}
        }
        update(&self.core, |state, now| {
            if self.is_awaited {
                state.queue(now).abandoned(&self.receipt);
            }
            state.machine.settle(now, &self.receipt, self.settlement);
        });
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        if self.receipt.tracked || self.settlement == Settlement::Cancel {
            self.close();
        }
    }
}
