//! One request's way down the chain.
//!
//! Waiting for a busy member is wrong while another could answer, and failing is wrong while one
//! only asked the request to wait. So the walk has two passes. The first asks each member in order
//! and waits for none. If nobody answers, the second goes back to those that were busy, the soonest
//! first, and waits as long as the deadline allows.
//!
//! Say A's quota frees in 3 s and B is down. The first pass is turned away by A and fails at B. The
//! second waits the 3 s, and A answers. A retry might bring B back sooner, so the second pass is
//! skipped after a member's first failure, if a retry layer can afford to try again.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_ai_core::kit::after;
use tower_ai_core::{Context, Deadline, Error, Outcome, Past, Patience, Rejection, Verdict};

use super::moving::Waited;
use super::runner::{CallTerms, Runner};
use super::{ChainInner, ChainMember, Route};
use crate::outcomes::Outcomes;

/// The least time before a member that gave no answer is asked again in the same pass.
pub(super) const BENCH_TIME: Duration = Duration::from_secs(1);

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
    pub(super) benched: Vec<Benched<'a, Req, Res>>,
    /// Members for the second pass, with the wait that each stated.
    busy: Vec<(Option<Duration>, &'a ChainMember<Req, Res>)>,
    preferred: Option<&'a Arc<str>>,
    pub(super) outcomes: Outcomes<Res>,
    /// A member for each time that it was asked again.
    pub(super) repeated: Vec<&'a ChainMember<Req, Res>>,
    /// The member that failed last, if it should be tried again before any other, and how soon.
    second_try: Option<(&'a ChainMember<Req, Res>, Duration)>,
    pub(super) outage_left: Option<Duration>,
    /// A member has just failed for the first time, and the retry layer may well have more luck.
    met_new_failure: bool,
}

pub(super) struct Benched<'a, Req, Res> {
    pub(super) member: &'a ChainMember<Req, Res>,
    pub(super) until: Instant,
    /// When it took the request and failed, if it did. Asking it again is then a retry.
    pub(super) failed: Option<Instant>,
}

pub(super) async fn walk<Req: Clone + Send, Res: Send>(
    chain: &ChainInner<Req, Res>,
    request: Req,
    context: Context,
    deadline: Option<Deadline>,
) -> Result<Res, Error> {
    let route = chain.route.as_ref().and_then(|route| route(&request));
    let route = route.as_ref();
    let mut order = chain.order(route);
    order.retain(|member| route.is_none_or(|route| route.allows(&member.name)));
    if order.is_empty() {
        let outcome = Outcome::new(Verdict::Invalid).unsent();
        return Err(context.stamp(Error::new(outcome, "the request's route allows no member")));
    }
    let preferred = order.first().map(|member| &member.name);
    let doubted = preferred.filter(|_| chain.seeks_second_opinion);
    let mut outcomes = match doubted {
        Some(name) => Outcomes::with_second_opinion(context, name),
        None => Outcomes::new(context),
    };
    if let Some(route) = route {
        order.sort_by_key(|member| route.is_busy(&member.name));
        order.retain(|member| match route.objection(&member.name) {
            Some((error, at)) => {
                outcomes.note(&member.name, error, at);
                false
            }
            None => true,
        });
    }
    let mut walk = Walk {
        chain,
        request,
        route,
        context,
        deadline,
        past: Past::Clean,
        untried: order.into(),
        benched: Vec::new(),
        busy: Vec::new(),
        preferred,
        outcomes,
        repeated: Vec::new(),
        second_try: None,
        outage_left: None,
        met_new_failure: false,
    };
    match walk.run().await {
        ControlFlow::Break(result) => result,
        ControlFlow::Continue(()) => {
            let place = |name: &str| chain.members.iter().position(|it| *it.name == *name);
            walk.outcomes
                .sort_by_key(|name| (preferred.is_none_or(|it| **it != *name), place(name)));
            chain.journal.went_unanswered();
            let mut result = walk.outcomes.end(&*chain.classifier);
            if let Err(error) = &mut result {
                error.report_mut().pass = walk.pass();
            }
            result
        }
    }
}

impl<'a, Req: Clone + Send, Res: Send> Walk<'a, Req, Res> {
    async fn run(&mut self) -> WalkStep<Res> {
        while let Some(member) = self.untried.pop_front() {
            let has_choice =
                !self.untried.is_empty() || !self.busy.is_empty() || self.is_worth_a_retry();
            self.ask(member, has_choice, self.past).await?;
            if let Some((member, wait)) = self.second_try.take()
                && self.pay_for_repeat(member)
            {
                if !wait.is_zero() {
                    sleep(wait).await;
                }
                self.ask(member, true, Past::Retried).await?;
            }
        }
        let deadline = self.deadline;
        if !self.is_worth_a_retry() && self.context.patience() == Patience::Full {
            let mut busy = std::mem::take(&mut self.busy);
            busy.sort_by_key(|&(wait, _)| wait);
            for (wait, member) in busy {
                if deadline.is_none_or(|deadline| wait < Some(deadline.remaining())) {
                    self.ask(member, false, self.past).await?;
                }
            }
        }
        ControlFlow::Continue(())
    }

    fn is_worth_a_retry(&self) -> bool {
        self.met_new_failure && self.attempts_spent() < self.context.retries_left()
    }

    async fn ask(
        &mut self,
        member: &'a ChainMember<Req, Res>,
        has_choice: bool,
        past: Past,
    ) -> WalkStep<Res> {
        if let Some(deadline) = self.deadline.filter(|it| it.remaining().is_zero()) {
            // With no time to give, the member is not asked, and must not be blamed.
            let error = Deadline::after(deadline.length()).error();
            self.outcomes.note(&member.name, error, deadline.instant());
            return ControlFlow::Continue(());
        }
        loop {
            self.benched.retain(|it| it.member.name != member.name);
            let runner = self.start(member, has_choice, past);
            // Only a member that is timed says when its call has left the queue.
            if self.benched.is_empty() || member.repeats.is_none() {
                return self.follow(runner).await;
            }
            match Box::pin(self.wait_or_move(runner)).await {
                Waited::Ended(step) => return step,
                Waited::Stayed(runner) => return self.follow(runner).await,
                Waited::Moved(runner) => {
                    self.bench(member, None, false);
                    self.follow(runner).await?;
                }
            }
            // It goes back to the queue that it left, unless that member has been a rival meanwhile.
            let is_unasked =
                |it: &Benched<_, _>| it.member.name == member.name && it.failed.is_none();
            if !self.benched.iter().any(is_unasked) {
                return ControlFlow::Continue(());
            }
        }
    }

    async fn follow(&mut self, mut runner: Runner<'a, Req, Res>) -> WalkStep<Res> {
        if runner.member.rivals.is_some() {
            return self.race(runner).await;
        }
        let result = poll_fn(|cx| runner.poll(cx)).await;
        self.land(runner, result)
    }

    pub(super) fn start(
        &self,
        member: &'a ChainMember<Req, Res>,
        has_choice: bool,
        past: Past,
    ) -> Runner<'a, Req, Res> {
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
        Runner::start(
            member,
            classifier,
            self.route,
            self.request.clone(),
            context,
            terms,
        )
    }

    /// Takes in a member's result.
    pub(super) fn land(
        &mut self,
        runner: Runner<'a, Req, Res>,
        result: Result<Res, Error>,
    ) -> WalkStep<Res> {
        let (member, terms) = (runner.member, runner.terms);
        let (classifier, name) = (&*self.chain.classifier, &member.name);
        let judged = runner.context.judge(classifier, result);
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
                    .second_try_after(&runner, &outcome, earlier.is_none())
                    .map(|wait| (member, wait));
                let first_failed = earlier.unwrap_or_else(Instant::now);
                let left = self.outage_left_after(&runner, &outcome, first_failed);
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
            self.bench(member, wait, has_failed);
        }
    }

    pub(super) fn bench(
        &mut self,
        member: &'a ChainMember<Req, Res>,
        wait: Option<Duration>,
        has_failed: bool,
    ) {
        let now = Instant::now();
        self.benched.push(Benched {
            member,
            until: after(now, wait.unwrap_or_default().max(BENCH_TIME)),
            failed: has_failed.then_some(now),
        });
    }
}
