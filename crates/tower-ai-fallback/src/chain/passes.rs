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

use std::future::poll_fn;
use std::ops::ControlFlow;

use tokio::time::sleep;
use tower_ai_core::{Context, Deadline, Error, Outcome, Past, Patience, Verdict};

use super::call::MemberCall;
use super::member::{ChainInner, ChainMember};
use super::moving::Waited;
use super::walk::{Unanswered, Walk, WalkStep};
use crate::outcomes::Outcomes;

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
        unanswered: Vec::new(),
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
            self.unanswered.retain(|it| it.member.name != member.name);
            let call = self.start(member, has_choice, past);
            // Only a member that is timed says when its call has left the queue.
            if self.unanswered.is_empty() || member.repeats.is_none() {
                return self.follow(call).await;
            }
            match Box::pin(self.wait_or_move(call)).await {
                Waited::Ended(step) => return step,
                Waited::Stayed(call) => return self.follow(call).await,
                Waited::Moved(call) => {
                    self.note_unanswered(member, None, false);
                    self.follow(call).await?;
                }
            }
            // It goes back to the queue that it left, unless that member has been a rival meanwhile.
            let is_unasked =
                |it: &Unanswered<_, _>| it.member.name == member.name && it.failed.is_none();
            if !self.unanswered.iter().any(is_unasked) {
                return ControlFlow::Continue(());
            }
        }
    }

    async fn follow(&mut self, mut call: MemberCall<'a, Req, Res>) -> WalkStep<Res> {
        if call.member.rivals.is_some() {
            return self.race(call).await;
        }
        let result = poll_fn(|cx| call.poll(cx)).await;
        self.take_result(call, result)
    }
}
