//! What a chain knows of one request: who is left to ask, and what each has said.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::after;
use tower_ai_core::{Context, Deadline, Error, Outcome, Past, Patience, Rejection};

use super::Route;
use super::call::{CallTerms, MemberCall};
use super::member::{ChainInner, ChainMember};
use crate::outcomes::Outcomes;

/// The least time before a member that gave no answer is asked again in the same pass.
pub(super) const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// `Break` holds the caller's result, and `Continue` means that the next member is to be asked.
pub(super) type WalkStep<Res> = ControlFlow<Result<Res, Error>>;

pub(super) struct Walk<'a, Req, Res> {
    pub(super) chain: &'a ChainInner<Req, Res>,
    pub(super) request: Req,
    pub(super) route: Option<&'a Route>,
    pub(super) context: Context,
    pub(super) deadline: Option<Deadline>,
    pub(super) past: Past,
    pub(super) untried: VecDeque<&'a ChainMember<Req, Res>>,
    /// Members that gave no answer, and might yet as a rival or in place of a queue.
    pub(super) unanswered: Vec<Unanswered<'a, Req, Res>>,
    /// Members for the second pass, with the wait that each stated.
    pub(super) busy: Vec<(Option<Duration>, &'a ChainMember<Req, Res>)>,
    pub(super) preferred: Option<&'a Arc<str>>,
    pub(super) outcomes: Outcomes<Res>,
    /// A member for each time that it was asked again.
    pub(super) repeated: Vec<&'a ChainMember<Req, Res>>,
    /// The member that failed last, if it should be tried again before any other, and how soon.
    pub(super) second_try: Option<(&'a ChainMember<Req, Res>, Duration)>,
    pub(super) outage_left: Option<Duration>,
    /// A member has just failed for the first time, and the retry layer may well have more luck.
    pub(super) met_new_failure: bool,
}

pub(super) struct Unanswered<'a, Req, Res> {
    pub(super) member: &'a ChainMember<Req, Res>,
    pub(super) until: Instant,
    /// When it took the request and failed, if it did. Asking it again is then a retry.
    pub(super) failed: Option<Instant>,
}

impl<'a, Req: Clone + Send, Res: Send> Walk<'a, Req, Res> {
    pub(super) fn start(
        &self,
        member: &'a ChainMember<Req, Res>,
        has_choice: bool,
        past: Past,
    ) -> MemberCall<'a, Req, Res> {
        let terms = CallTerms {
            deadline: self.deadline,
            has_backup: !self.untried.is_empty(),
            has_choice,
        };
        let patience = if has_choice {
            Patience::Brief
        } else {
            Patience::Full
        };
        let context = self.context.after(past).with_patience(patience);
        let classifier = &*self.chain.classifier;
        MemberCall::start(
            member,
            classifier,
            self.route,
            self.request.clone(),
            context,
            terms,
        )
    }

    /// Takes in a member's result.
    pub(super) fn take_result(
        &mut self,
        call: MemberCall<'a, Req, Res>,
        result: Result<Res, Error>,
    ) -> WalkStep<Res> {
        let (member, terms) = (call.member, call.terms);
        let (classifier, name) = (&*self.chain.classifier, &member.name);
        let judged = call.context.judge(classifier, result);
        let outcome = judged.outcome;
        self.second_try = None;
        if !outcome.is_success() {
            let was_busy = self.busy.iter().any(|it| it.1.name == *name);
            self.plan_return(member, &outcome, terms.has_choice);
            if outcome.is_own_rejection() {
                if was_busy {
                    // A rival that a layer refused is tried again each second. Listing each
                    // refusal would bury the real attempts.
                    return ControlFlow::Continue(());
                }
            } else if let Some(route) = self.route {
                let earlier = route.remember(name, outcome, judged.describe(classifier));
                let is_blip =
                    outcome.is_fault() && outcome.is_retryable() && outcome.retry_after().is_none();
                self.met_new_failure |= earlier.is_none() && is_blip;
                self.second_try = self
                    .second_try_after(&call, &outcome, earlier.is_none())
                    .map(|wait| (member, wait));
                let first_failed = earlier.unwrap_or_else(Instant::now);
                let left = self.outage_left_after(&call, &outcome, first_failed);
                self.outage_left = self.outage_left.max(left);
            }
        }
        if outcome.is_fault() {
            self.past = Past::FailedElsewhere;
        }
        let is_preferred = self.preferred == Some(name);
        (self.chain.journal).call_ended(name, outcome.verdict(), is_preferred);
        let result = self
            .outcomes
            .visit(classifier, &self.request, name, is_preferred, judged);
        result.map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }

    /// Notes whether a member that gave no answer may be asked again in this walk.
    fn plan_return(
        &mut self,
        member: &'a ChainMember<Req, Res>,
        outcome: &Outcome,
        has_choice: bool,
    ) {
        let wait = outcome.retry_after();
        self.busy.retain(|it| it.1.name != member.name);
        match outcome
            .rejection()
            .filter(|_| has_choice && !outcome.is_relayed())
        {
            // It may let through a request that has nobody else to ask, and says so at once.
            Some(Rejection::CircuitOpen) if outcome.is_tentative() => {
                self.busy.push((None, member))
            }
            Some(Rejection::CircuitOpen) | None => {}
            Some(_) => self.busy.push((wait, member)),
        }
        let has_failed = !outcome.is_own_rejection();
        if outcome.is_retryable() || !has_failed {
            self.note_unanswered(member, wait, has_failed);
        }
    }

    pub(super) fn note_unanswered(
        &mut self,
        member: &'a ChainMember<Req, Res>,
        wait: Option<Duration>,
        has_failed: bool,
    ) {
        let now = Instant::now();
        self.unanswered.push(Unanswered {
            member,
            until: after(now, wait.unwrap_or_default().max(ASK_AGAIN_AFTER)),
            failed: has_failed.then_some(now),
        });
    }
}
