//! A call, and the rival that it gets if it is overdue.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tower_ai_core::kit::{Judged, Loss};
use tower_ai_core::{Error, Past};

use super::Rivals;
use super::call::MemberCall;
use super::member::ChainMember;
use super::rivals::{Overdue, RivalPermit};
use super::walk::{Walk, WalkStep};
use crate::outcomes::attempts_of;

/// Nothing announces silence, so a waiting call looks for it this often, or for a slow member this
/// many times in its usual latency.
const LOOK_AGAIN: Duration = Duration::from_millis(500);
const LOOKS_PER_ANSWER: u32 = 8;

/// Another member that may be asked again within this time is a better rival than the same one.
const SOON: Duration = Duration::from_secs(2);

/// If each has an even chance, this many calls all lose a race once in a thousand times.
const MANY_CALLS: usize = 10;

/// Nearly all answers come within this many times the median.
const USUAL_SPREAD: u32 = 3;

/// A call that waits for another's rival to win looks this many times before its deadline.
const LOOKS_BEFORE_DEADLINE: u32 = 10;

struct Rival<'a, Req, Res> {
    call: MemberCall<'a, Req, Res>,
    /// The settings of the member that it races, which allowed it.
    source: &'a Rivals,
    reason: Overdue,
    /// The newest call that that member had answered when the race began.
    answered_before: Option<Instant>,
    _permit: RivalPermit,
}

enum RaceEvent<Res> {
    LeaderEnded(Result<Res, Error>),
    RivalEnded(Result<Res, Error>),
    TimeToLook,
}

impl<'a, Req: Clone + Send, Res: Send> Walk<'a, Req, Res> {
    /// Runs `leader` until it or a rival settles the request, or until all of them have failed.
    pub(super) async fn race(&mut self, mut leader: MemberCall<'a, Req, Res>) -> WalkStep<Res> {
        let mut rival = None::<Rival<'a, Req, Res>>;
        let first_look = leader.began + LOOK_AGAIN;
        let first_look = leader
            .half_of_deadline()
            .map_or(first_look, |it| it.min(first_look));
        let mut timer = pin!(sleep_until(first_look));
        loop {
            let event = poll_fn(|cx| {
                if let Poll::Ready(result) = leader.poll(cx) {
                    return Poll::Ready(RaceEvent::LeaderEnded(result));
                }
                if let Some(Poll::Ready(result)) = rival.as_mut().map(|it| it.call.poll(cx)) {
                    return Poll::Ready(RaceEvent::RivalEnded(result));
                }
                // A call in a limiter's queue cannot become overdue until it is sent.
                if leader.signs.sent.is_none() && !leader.terms.has_backup {
                    return Poll::Pending;
                }
                timer.as_mut().poll(cx).map(|()| RaceEvent::TimeToLook)
            });
            match (event.await, rival.take()) {
                (RaceEvent::LeaderEnded(result), None) => return self.take_result(leader, result),
                (RaceEvent::LeaderEnded(result), Some(rival)) => {
                    match self.take_result(leader, result) {
                        ControlFlow::Break(result) => {
                            rival.source.note_race(rival.call.began, false);
                            return self.cancel_loser(result, rival.call, Loss::Blameless);
                        }
                        ControlFlow::Continue(()) => leader = rival.call,
                    }
                }
                (RaceEvent::RivalEnded(result), Some(rival)) => {
                    let (began, is_proof) = (rival.call.began, rival.would_be_proof(leader.began));
                    let loss = self.loss(rival.reason);
                    if let ControlFlow::Break(result) = self.take_result(rival.call, result) {
                        rival.source.note_race(began, is_proof);
                        return self.cancel_loser(result, leader, loss);
                    }
                }
                (_, running) => rival = running.and_then(|rival| self.drop_if_hung(rival)),
            }
            let rivals = leader.member.rivals.as_ref();
            let usual = rivals.and_then(|it| it.latency.quantile(0.5));
            let gap = LOOK_AGAIN.max(usual.unwrap_or_default() / LOOKS_PER_ANSWER);
            let mut next_look = Instant::now() + gap;
            if let (None, Some(source)) = (&rival, rivals) {
                match source.judge(&leader.signs, leader.half_of_deadline(), self.deadline) {
                    Ok(reason) => {
                        rival = self.start_rival(&leader, source, reason);
                        let soon = self.deadline.map(|it| it.length() / LOOKS_BEFORE_DEADLINE);
                        next_look = Instant::now() + soon.map_or(gap, |soon| soon.min(gap));
                    }
                    Err(due) => next_look = due.map_or(next_look, |due| due.min(next_look)),
                }
            }
            timer.as_mut().reset(next_look);
        }
    }

    /// Starts a rival for `leader`, if one is allowed and there is anyone to ask.
    fn start_rival(
        &mut self,
        leader: &MemberCall<'a, Req, Res>,
        source: &'a Rivals,
        reason: Overdue,
    ) -> Option<Rival<'a, Req, Res>> {
        let is_hedged = self.route.is_some_and(|route| route.busy_members() > 1);
        let is_safe = (self.context.repeat(&*self.chain.classifier, &self.request)).allows_hedge();
        let has_time = self.deadline.is_none_or(|it| !it.remaining().is_zero());
        if is_hedged || !is_safe || !has_time {
            return None;
        }
        let permit = source.permit(leader.began)?;
        let (member, past) = self.choose_rival(leader.member, reason, source)?;
        let (overdue, rival) = (&*leader.member.name, &*member.name);
        tracing::info!(overdue, rival, ?reason, waited = ?leader.began.elapsed(), "sending a rival");
        self.chain.journal.rival_sent(&member.name);
        Some(Rival {
            call: self.start(member, true, past),
            source,
            reason,
            answered_before: source.latency.last_answered(),
            _permit: permit,
        })
    }

    /// The next untried member, else one that may be asked again, else the leader's own.
    fn choose_rival(
        &mut self,
        own: &'a ChainMember<Req, Res>,
        reason: Overdue,
        source: &Rivals,
    ) -> Option<(&'a ChainMember<Req, Res>, Past)> {
        if let Some(member) = self.untried.pop_front() {
            return Some((member, self.past));
        }
        let now = Instant::now();
        self.unanswered.retain(|it| it.member.name != own.name);
        if let Some(at) = self.unanswered.iter().position(|it| it.until <= now) {
            let unanswered = self.unanswered.remove(at);
            if unanswered.failed.is_none() {
                return Some((unanswered.member, self.past));
            }
            if self.pay_for_repeat(unanswered.member) {
                return Some((unanswered.member, Past::Retried));
            }
        }
        // A silent member's reason is `Silent`, never `TooLong`, so it is not sent a second call.
        let is_alone = self.unanswered.iter().all(|it| it.until > now + SOON);
        // With nothing learned, the call may be no slower than any other, and so would the second be.
        let is_unusual = reason == Overdue::TooLong && source.latency.quantile(0.5).is_some();
        let route = self.route.filter(|route| !route.has_been_own_rival())?;
        (is_unusual && is_alone && self.pay_for_repeat(own)).then(|| {
            route.note_own_rival();
            (own, Past::Retried)
        })
    }

    /// Gives a rival's place up if it seems hung too and another member is untried.
    fn drop_if_hung(&mut self, rival: Rival<'a, Req, Res>) -> Option<Rival<'a, Req, Res>> {
        let MemberCall { member, signs, .. } = &rival.call;
        let overdue = |it: &Rivals| it.judge(signs, None, self.deadline).ok();
        let reason = member.rivals.as_ref().and_then(overdue);
        if self.untried.is_empty() || reason.is_none() {
            return Some(rival);
        }
        let mut call = rival.call;
        let error = call.cancel(Loss::Overdue);
        // A cancelled call of a request that is safe to repeat never ends the walk.
        let _ = self.take_result(call, Err(error));
        None
    }

    /// One caller's short deadline must not open a circuit for all.
    fn loss(&self, reason: Overdue) -> Loss {
        let is_hurried = self.deadline.is_some_and(|it| it.is_callers_own());
        match reason {
            Overdue::HalfOfDeadline if is_hurried => Loss::Blameless,
            _ => Loss::Overdue,
        }
    }

    /// Cancels `loser`, and lists it just before the attempt that settled the request.
    fn cancel_loser(
        &mut self,
        mut result: Result<Res, Error>,
        mut loser: MemberCall<'a, Req, Res>,
        loss: Loss,
    ) -> WalkStep<Res> {
        let classifier = &*self.chain.classifier;
        let mut lost = Judged::new(classifier, Err::<Res, _>(loser.cancel(loss)));
        let attempts = attempts_of(classifier, &loser.member.name, &mut lost);
        let report = match &mut result {
            Ok(response) => classifier.report(response),
            Err(error) => Some(error.report_mut()),
        };
        if let Some(report) = report {
            let last = report.attempts.len().saturating_sub(1);
            report.attempts.splice(last..last, attempts);
        }
        ControlFlow::Break(result)
    }
}

impl<Req, Res> Rival<'_, Req, Res> {
    /// Whether a win now would show that the member is at fault, and not that the rival was lucky.
    fn would_be_proof(&self, leader_began: Instant) -> bool {
        let (latency, took) = (&self.source.latency, self.call.began.elapsed());
        // By the median, since a few long answers raise a high quantile while the rest still look late.
        let is_quick = latency.quantile(0.5) >= Some(took / USUAL_SPREAD);
        // A member that has only a probe or two answers nobody in most races, however well it is.
        let had_chances = took < leader_began.elapsed() / 2
            || latency.silence().is_some_and(|it| it.calls >= MANY_CALLS);
        is_quick || had_chances && latency.last_answered() == self.answered_before
    }
}
