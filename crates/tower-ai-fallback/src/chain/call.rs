//! One member's work on a request.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll, Waker};

use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tower_ai_core::kit::{Bounded, Loss, Signs};
use tower_ai_core::{Context, Deadline, Error, Rejection, Scoped};

use super::Route;
use super::member::ChainMember;
use crate::erased::DynClassifier;

/// The terms on which a member is asked.
#[derive(Clone, Copy)]
pub(super) struct CallTerms {
    pub(super) deadline: Option<Deadline>,
    /// Another member has not been asked yet, so half of the time left is kept for it.
    pub(super) has_backup: bool,
    /// Someone else could answer, so the request waits only briefly for this member.
    pub(super) has_choice: bool,
}

pub(super) struct MemberCall<'a, Req, Res> {
    pub(super) member: &'a ChainMember<Req, Res>,
    pub(super) terms: CallTerms,
    pub(super) context: Context,
    pub(super) began: Instant,
    pub(super) signs: Signs,
    call: BoxFuture<'a, Result<Res, Error>>,
}

/// One among a member's calls in flight.
struct Counted<'a>(&'a AtomicU64);

impl<'a> Counted<'a> {
    fn new(calls: &'a AtomicU64) -> Self {
        calls.fetch_add(1, Relaxed);
        Self(calls)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl<'a, Req: Send, Res: Send> MemberCall<'a, Req, Res> {
    pub(super) fn start(
        member: &'a ChainMember<Req, Res>,
        classifier: &DynClassifier<Req, Res>,
        route: Option<&'a Route>,
        mut request: Req,
        context: Context,
        terms: CallTerms,
    ) -> Self {
        // A member with rivals is raced at that time, and any other is cut.
        let is_cut = terms.has_backup && member.rivals.is_none();
        let limit = terms
            .deadline
            .map(|it| if is_cut { it.share() } else { it });
        if let Some(limit) = limit {
            classifier.set_deadline(&mut request, limit);
        }
        let call = member.service.call(request, context);
        let (name, busy) = (&member.name, route.map(|it| it.occupy(&member.name)));
        let counted = member.calls.as_ref().map(Counted::new);
        let call = async move {
            let (_busy, _counted, call) = (busy, counted, Bounded::new(limit, call));
            let unready = || Error::rejected(Arc::clone(name), Rejection::QueueFull, None);
            Scoped::new(limit, call).await?.ok_or_else(unready)
        };
        Self {
            member,
            terms,
            context,
            began: Instant::now(),
            signs: Signs::NONE,
            call: Box::pin(call),
        }
    }

    pub(super) fn poll(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<Res, Error>> {
        let call = Pin::as_mut(&mut self.call);
        self.signs.watch(|| self.context.watch(|| call.poll(cx)))
    }

    /// When half of the time that was left at its start has gone, if that half is kept for a backup.
    pub(super) fn half_of_deadline(&self) -> Option<Instant> {
        let end = self.terms.deadline?.instant();
        let half = || self.began + (end - self.began) / 2;
        self.terms.has_backup.then(half)
    }

    /// Ends the call, with one last poll in which the member's own layers can count the loss.
    pub(super) fn cancel(&mut self, loss: Loss) -> Error {
        self.signs.lost = Some(loss);
        match self.poll(&mut task::Context::from_waker(Waker::noop())) {
            Poll::Ready(Err(error)) => error,
            _ => loss.error(),
        }
    }
}
