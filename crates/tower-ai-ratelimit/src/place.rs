//! The wait in line of a call that cannot go at once.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use tokio::time::Instant;
use tower_ai_core::kit::{Local, Within, lock};
use tower_ai_core::{Deadline, Error, Patience};

use crate::admission::{AdmissionRecord, BranchId, TRUNK};
use crate::queue::waiter::{Waiter, WaiterId};
use crate::refusal::TurnedAway;
use crate::state::{LimiterInner, update};
use crate::store::{Claim, Refusal, Reservation, Store, Tokens};
use crate::{Cost, Limits, Permit};

/// A place in line, given up on drop. It is counted at once, and can be served from its first poll.
pub(crate) struct PlaceInLine {
    core: Local<LimiterInner>,
    ticket: WaiterId,
    waiter: Waiter,
    expiry: Instant,
    /// This process's share, while the store is asked for the fleet's.
    unconfirmed: Option<AdmissionRecord>,
    has_left: bool,
    /// The call was admitted once before, and then held up until it had to queue again.
    pub(crate) is_counted: bool,
}

impl PlaceInLine {
    pub(crate) fn take(
        core: Local<LimiterInner>,
        branch: BranchId,
        cost: Cost,
        deadline: Option<Deadline>,
        patience: Patience,
    ) -> Result<Self, Error> {
        core.follow_stores();
        let joined = update(&core, |state, now| {
            let mut dispatcher = state.dispatcher(now);
            let (ticket, waiter) = dispatcher.join(branch, cost, deadline, patience)?;
            Ok((ticket, dispatcher.expiry(&waiter), waiter))
        });
        let (ticket, expiry, waiter) =
            joined.map_err(|refused: TurnedAway| core.refuse(refused))?;
        Ok(Self {
            core,
            ticket,
            waiter,
            expiry,
            unconfirmed: None,
            has_left: false,
            is_counted: false,
        })
    }

    pub(crate) async fn wait(mut self) -> Result<Permit, Error> {
        loop {
            let turn = self.turn().await;
            let mut receipt = turn.map_err(|refused| self.core.refuse(refused))?;
            self.unconfirmed = Some(receipt);
            let answer = match &self.core.store {
                Some(store) => ask(&self.core, &**store, &receipt).await.map(Some),
                None => Ok(None),
            };
            self.unconfirmed = None;
            self.has_left = update(&self.core, |state, now| match answer {
                Ok(_) => {
                    let goes =
                        (state.dispatcher(now)).confirm(self.ticket, &self.waiter, &mut receipt);
                    state.admitted += u64::from(goes && !self.is_counted);
                    goes
                }
                Err(refusal) => {
                    (state.dispatcher(now)).store_refused(
                        self.ticket,
                        &self.waiter,
                        &receipt,
                        refusal,
                    );
                    false
                }
            });
            let reservation = answer.ok().flatten();
            if self.has_left {
                let permit = match self.is_counted {
                    true => Permit::uncounted(self.core.clone(), receipt),
                    false => Permit::new(self.core.clone(), receipt),
                };
                return Ok(permit.sharing(reservation));
            } else if let Some(reservation) = reservation {
                reservation.cancel();
            }
        }
    }

    /// Waits until this process's own quotas allow the call.
    async fn turn(&self) -> Result<AdmissionRecord, TurnedAway> {
        let (ticket, waiter) = (self.ticket, &self.waiter);
        let mut timer = pin!(Within::new(Some(self.expiry), std::future::pending::<()>()));
        poll_fn(|cx| {
            let decision = update(&self.core, |state, now| {
                (state.dispatcher(now)).poll(ticket, waiter, cx.waker())
            });
            if decision.is_pending() && timer.as_mut().poll(cx).is_ready() {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            decision
        })
        .await
    }
}

async fn ask(
    core: &LimiterInner,
    store: &dyn Store,
    receipt: &AdmissionRecord,
) -> Result<Box<dyn Reservation>, Refusal> {
    let AdmissionRecord {
        cost,
        branch,
        is_scout,
        ..
    } = *receipt;
    let mut claim = Claim {
        is_scout,
        ..Claim::default()
    };
    if branch != TRUNK {
        if let Some(own) = core
            .pause_store(branch)
            .filter(|own| is_scout || !own.has_resumed())
        {
            own.claim(&Limits::new(), claim).await?;
        }
        (claim.is_scout, claim.ignores_pause) = (false, true);
    }
    claim.tokens = Tokens {
        total: cost.tokens,
        input: cost.input.into(),
        output: cost.output.into(),
    };
    let limits = Arc::clone(&lock(&core.state).rules.limits);
    store.claim(&limits, claim).await
}

impl Drop for PlaceInLine {
    fn drop(&mut self) {
        if !self.has_left {
            update(&self.core, |state, now| match &self.unconfirmed {
                Some(receipt) => state.dispatcher(now).give_back(self.ticket, receipt),
                None => state.dispatcher(now).leave(self.ticket, &self.waiter),
            });
        }
    }
}
