//! A call that stands in one member's queue moves when a member that gave no answer is back.
//!
//! Say A is down for 8 s and B takes ten calls a minute. Callers who join B's queue in those 8 s would
//! wait there for minutes beside a healthy A. So each keeps its place, and asks A again whenever A
//! said to come back. Only one of the two calls is ever sent.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::pin;
use std::task::Poll;

use tokio::time::{Instant, sleep};
use tower_ai_core::{Error, Past};

use super::call::MemberCall;
use super::member::ChainMember;
use super::walk::{ASK_AGAIN_AFTER, Walk, WalkStep};

/// How a wait in a member's queue ended.
pub(super) enum Waited<'a, Req, Res> {
    /// The call was sent, or has waited long enough to be overdue.
    Stayed(MemberCall<'a, Req, Res>),
    /// Another member took the call.
    Moved(MemberCall<'a, Req, Res>),
    Ended(WalkStep<Res>),
}

enum QueueEvent<Res> {
    Ended(Result<Res, Error>),
    OtherEnded(Result<Res, Error>),
    Sent,
    OtherSent,
    TimeToLook,
}

impl<'a, Req: Clone + Send, Res: Send> Walk<'a, Req, Res> {
    pub(super) async fn wait_or_move(
        &mut self,
        mut queued: MemberCall<'a, Req, Res>,
    ) -> Waited<'a, Req, Res> {
        let mut other = None::<MemberCall<'a, Req, Res>>;
        while queued
            .half_of_deadline()
            .is_none_or(|it| Instant::now() < it)
        {
            let mut timer = pin!(sleep(ASK_AGAIN_AFTER / 2));
            let event = poll_fn(|cx| match (queued.poll(cx), &mut other) {
                (Poll::Ready(result), _) => Poll::Ready(QueueEvent::Ended(result)),
                _ if queued.signs.sent.is_some() => Poll::Ready(QueueEvent::Sent),
                (_, Some(other)) => match other.poll(cx) {
                    Poll::Pending if other.signs.sent.is_some() => {
                        Poll::Ready(QueueEvent::OtherSent)
                    }
                    polled => polled.map(QueueEvent::OtherEnded),
                },
                (_, None) => timer.as_mut().poll(cx).map(|()| QueueEvent::TimeToLook),
            });
            match (event.await, other.take()) {
                (QueueEvent::Ended(result), _) => {
                    return Waited::Ended(self.take_result(queued, result));
                }
                (QueueEvent::Sent, _) => break,
                (QueueEvent::OtherSent, Some(other)) => return Waited::Moved(other),
                // Listing a refusal each second would bury the real attempts.
                (QueueEvent::OtherEnded(Err(error)), Some(other))
                    if !error.outcome().was_sent() =>
                {
                    self.note_unanswered(other.member, error.retry_after(), false);
                }
                (QueueEvent::OtherEnded(result), Some(other)) => {
                    if let step @ ControlFlow::Break(_) = self.take_result(other, result) {
                        return Waited::Ended(step);
                    }
                }
                _ => other = self.start_recovered(queued.member),
            }
        }
        Waited::Stayed(queued)
    }

    /// Asks a member that refused the call and whose wait is over, or that failed it and has
    /// answered someone else since.
    fn start_recovered(&mut self, own: &ChainMember<Req, Res>) -> Option<MemberCall<'a, Req, Res>> {
        let now = Instant::now();
        let at = self.unanswered.iter().position(|it| {
            let is_back = it.failed.is_none_or(|at| it.member.has_answered_since(at));
            it.member.name != own.name && it.until <= now && is_back
        })?;
        let unanswered = self.unanswered.remove(at);
        let past = match unanswered.failed {
            None => self.past,
            Some(_) => (self.pay_for_repeat(unanswered.member)).then_some(Past::Retried)?,
        };
        Some(self.start(unanswered.member, true, past))
    }
}
