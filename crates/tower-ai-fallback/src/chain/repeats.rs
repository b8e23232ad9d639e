//! When a chain asks a member again within one pass, at the cost of one of the request's attempts.
//!
//! Going straight to the backup after one quick error gives up the first choice's price, quality and
//! prompt cache, where a second try would mostly have worked. The retry layer above says how many
//! attempts are left, and is told how many were spent.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::Pass;
use tower_ai_core::{OutageWait, Outcome, Patience, Verdict};

use super::call::MemberCall;
use super::member::ChainMember;
use super::walk::{ASK_AGAIN_AFTER, Walk};

/// A failure that took longer has cost the caller too much to risk another.
const QUICK: Duration = Duration::from_secs(2);

/// About as long as providers keep a prompt cached.
const LATELY: Duration = Duration::from_secs(300);

impl<'a, Req: Clone + Send, Res: Send> Walk<'a, Req, Res> {
    /// Spends an attempt on a member that has had the request, if one is left and can be paid for.
    pub(super) fn pay_for_repeat(&mut self, member: &'a ChainMember<Req, Res>) -> bool {
        let failure = self.outcomes.failure_of(&member.name);
        let is_paid = self.repeats_of(member) < self.context.retries_left()
            && member.repeats.as_ref().is_some_and(|it| (it.pay)(failure));
        self.repeated.extend(is_paid.then_some(member));
        is_paid
    }

    fn repeats_of(&self, member: &ChainMember<Req, Res>) -> u32 {
        (self.repeated.iter().filter(|it| it.name == member.name)).count() as u32
    }

    /// An attempt is one call to each member, so the member that was asked most often decides.
    pub(super) fn attempts_spent(&self) -> u32 {
        let repeats = self.repeated.iter().map(|member| self.repeats_of(member));
        repeats.max().unwrap_or(0)
    }

    /// How soon a member that has just failed should be tried again before any other, if at all.
    pub(super) fn second_try_after(
        &self,
        call: &MemberCall<'a, Req, Res>,
        outcome: &Outcome,
        is_first: bool,
    ) -> Option<Duration> {
        let answered = call.member.repeats.as_ref()?.latency.last_answered();
        let is_unhurried = self.context.outage_wait() == OutageWait::Whole
            && self.context.patience() == Patience::Full;
        match (outcome.verdict(), outcome.retry_after()) {
            _ if !outcome.is_retryable() || self.untried.is_empty() => None,
            // It is in no hurry, so it waits for its first choice as it would in a limiter's queue.
            (Verdict::Throttled, hint) if is_unhurried => {
                let allowed = self
                    .deadline
                    .map(|it| it.longest_wait().min(it.remaining() / 2));
                Some(hint.unwrap_or(ASK_AGAIN_AFTER)).filter(|wait| Some(*wait) <= allowed)
            }
            (_, None) if is_first && outcome.is_fault() && !call.signs.is_probe => {
                (call.began.elapsed() < QUICK && answered?.elapsed() < LATELY)
                    .then_some(Duration::ZERO)
            }
            _ => None,
        }
    }

    /// How much longer the outage that a member's failure shows is worth waiting out.
    ///
    /// It is an outage if the member has answered nobody since it first failed this request, whether
    /// or not enough callers have come to open a circuit. A failure that was billed is not repeated
    /// on such terms.
    pub(super) fn outage_left_after(
        &self,
        call: &MemberCall<'a, Req, Res>,
        outcome: &Outcome,
        first_failed: Instant,
    ) -> Option<Duration> {
        let is_free = outcome.is_fault() && outcome.usage().is_none();
        match self.context.outage_wait() {
            _ if !is_free || self.context.has_stand_in() || call.member.repeats.is_none() => None,
            OutageWait::Whole if call.signs.is_probe => Some(Duration::MAX),
            _ if call.member.has_answered_since(first_failed) => None,
            _ => (OutageWait::YOUNG.checked_sub(first_failed.elapsed())).filter(|it| !it.is_zero()),
        }
    }

    pub(super) fn pass(&self) -> Pass {
        Pass {
            repeats: self.attempts_spent(),
            outage_left: self.outage_left,
        }
    }
}
