//! One pass down the chain, and a second for the members that only asked the request to wait.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tower_ai_core::kit::{Bounded, Judged, Past, Situation};
use tower_ai_core::{Deadline, Error, Outcome, Patience, Rejection, Verdict};

use super::{Inner, Member, Route};
use crate::erased::IfUnready;
use crate::tour::Tour;

struct Walk<'a, Req, Res> {
    chain: &'a Inner<Req, Res>,
    request: Req,
    route: Option<Route>,
    preferred: Option<&'a Arc<str>>,
    tour: Tour<Res>,
    /// A member has just failed for the first time, and the retry layer may well have more luck.
    worth_a_retry: bool,
    past: Past,
}

pub(super) async fn walk<Req: Clone, Res>(
    chain: &Inner<Req, Res>,
    request: Req,
    deadline: Option<Deadline>,
) -> Result<Res, Error> {
    let route = chain.route.as_ref().and_then(|route| route(&request));
    let mut order = chain.order(route.as_ref().and_then(|route| route.preferred.as_deref()));
    let preferred = order.first().map(|member| &member.name);
    if let Some(route) = &route {
        order.sort_by_key(|member| route.is_busy(&member.name));
    }
    let objection = |member: &Member<Req, Res>| route.as_ref()?.objection(&member.name);
    let objections: Vec<_> = order.iter().map(|member| objection(member)).collect();
    let mut untried = objections
        .iter()
        .filter(|objection| objection.is_none())
        .count();

    let mut walk = Walk {
        chain,
        request,
        route,
        preferred,
        tour: Tour::new(),
        worth_a_retry: false,
        past: Past::Clean,
    };
    let mut queues = Vec::new();
    for (member, objection) in order.into_iter().zip(objections) {
        if let Some((error, at)) = objection {
            walk.tour.note(&member.name, error, at);
            continue;
        }
        untried -= 1;
        let has_choice = untried > 0 || !queues.is_empty() || walk.worth_a_retry;
        let deadline = deadline.map(|deadline| {
            if untried > 0 {
                deadline.share()
            } else {
                deadline
            }
        });
        let outcome = match walk.ask(member, deadline, has_choice).await {
            ControlFlow::Break(result) => return result,
            ControlFlow::Continue(outcome) => outcome,
        };
        match outcome.rejection().filter(|_| has_choice) {
            // It may let through a request that has nobody else to ask, and says so at once.
            Some(Rejection::CircuitOpen) if outcome.is_tentative() => queues.push((None, member)),
            Some(Rejection::CircuitOpen) | None => {}
            Some(_) => queues.push((outcome.retry_after(), member)),
        }
    }

    if !walk.worth_a_retry && deadline.is_none_or(|deadline| deadline.patience() == Patience::Full)
    {
        queues.sort_by_key(|&(wait, _)| wait);
        for (wait, member) in queues {
            if deadline.is_none_or(|deadline| wait < Some(deadline.remaining()))
                && let ControlFlow::Break(result) = walk.ask(member, deadline, false).await
            {
                return result;
            }
        }
    }
    walk.tour.end(&*chain.classifier)
}

impl<Req: Clone, Res> Walk<'_, Req, Res> {
    async fn ask(
        &mut self,
        member: &Member<Req, Res>,
        deadline: Option<Deadline>,
        has_choice: bool,
    ) -> ControlFlow<Result<Res, Error>, Outcome> {
        let (classifier, name) = (&*self.chain.classifier, &member.name);
        if let Some(deadline) = deadline.filter(|deadline| deadline.remaining().is_zero()) {
            // With no time to give, the member is not asked, and must not be blamed.
            let error = Deadline::after(deadline.length()).error();
            let outcome = error.outcome();
            self.tour.note(name, error, deadline.instant());
            return ControlFlow::Continue(outcome);
        }

        let mut scope = deadline;
        if has_choice {
            let unlimited = || Deadline::after(Duration::MAX);
            scope = Some(
                deadline
                    .unwrap_or_else(unlimited)
                    .with_patience(Patience::Brief),
            );
        }
        let mut request = self.request.clone();
        if let Some(scope) = scope {
            classifier.set_deadline(&mut request, scope);
        }
        let waits = scope.is_none_or(|scope| scope.patience() == Patience::Full);
        let call = member.service.call(
            request,
            if waits {
                IfUnready::Wait
            } else {
                IfUnready::Skip
            },
        );
        let (mut call, past) = (pin!(Bounded::new(deadline, call)), self.past);
        let call =
            poll_fn(|cx| (Situation::current().after(past)).enter(|| call.as_mut().poll(cx)));
        let busy = self.route.as_ref().map(|route| route.occupy(name));
        let result = match scope {
            Some(scope) => scope.scope(call).await,
            None => call.await,
        };
        drop(busy);

        let unready = || Error::rejected(Arc::clone(name), Rejection::QueueFull, None);
        let judged = Judged::new(
            classifier,
            result.and_then(|reply| reply.ok_or_else(unready)),
        );
        let outcome = judged.outcome;
        if outcome.is_fault() {
            self.past = Past::FailedElsewhere;
        }
        if let Some(route) = &self.route
            && !matches!(outcome.verdict(), Verdict::Success | Verdict::Rejected)
        {
            let is_first = route.remember(name, outcome, judged.describe(classifier));
            let is_blip =
                outcome.is_fault() && outcome.is_retryable() && outcome.retry_after().is_none();
            self.worth_a_retry |= is_first && is_blip && Situation::current().retry_follows;
        }
        let is_preferred = self.preferred == Some(name);
        let result = self
            .tour
            .visit(classifier, &self.request, name, is_preferred, judged);
        result.map_or(ControlFlow::Continue(outcome), ControlFlow::Break)
    }
}
