//! What the layers promise, checked against what the services and functions really did.

use std::time::Duration;

use crate::Findings;
use crate::log::{Call, End};
use crate::plan::{Kind, Plan};
use crate::traffic::History;
use crate::tree::Tree;
use crate::user::{Act, Safety};

pub(crate) fn check(plan: &Plan, history: &History, findings: &mut Findings) {
    let tree = Tree {
        plan,
        calls: &history.records.calls,
    };
    for call in tree.calls {
        let mut check = |promise, holds| findings.check(promise, holds, || tree.describe(call, 1));
        check("each request ends", call.ended.is_some());
        if let Some(End::Answered(answer)) = call.end() {
            check(
                "an answer is the request's own",
                answer == call.request.answer(),
            );
        }
        // A wrong refund overruns a quota only when that is spent, so its cause is checked too.
        if matches!(tree.kind(call), Kind::Limiter(_)) && call.is_called_unsent {
            check("only what was never sent is refunded", !tree.was_sent(call));
        }
        attempts(&tree, call, &mut check);
        repeats(&tree, call, &mut check);
        time_limits(&tree, call, &mut check);
    }
    for node in 0..plan.nodes.len() {
        limits(&tree, node, findings);
        if let Kind::Breaker(_) = plan.nodes[node].kind {
            let failed = |call: &&Call| {
                call.end() == Some(End::Failed) && !tree.was_rejected_beyond_a_boundary(call)
            };
            let (counted, real) = (
                history.failures[&node],
                tree.sent_by(node).filter(failed).count(),
            );
            findings.check(
                "a breaker counts no rejection or dropped call",
                counted <= real as u64,
                || format!("node {node} counted {counted} failures of {real}"),
            );
        }
    }
}

type Check<'a> = &'a mut dyn FnMut(&'static str, bool);

fn attempts(tree: &Tree, call: &Call, check: Check) {
    let (kind, made) = (tree.kind(call), tree.attempts(call));
    if let Some(allowed) = kind
        .attempts()
        .or(matches!(kind, Kind::Hedge(_)).then_some(2))
    {
        check("attempts are kept", made <= allowed);
    }
    for child in tree.children(call).filter(|_| kind.attempts().is_some()) {
        if tree.ran_out(child, false) {
            check(
                "nested retries do not multiply",
                !tree.is_called_again(call, child),
            );
        }
    }
    // The other promises would all be kept by never retrying.
    if let Kind::Retry(retries) = kind
        && !retries.has_budget
        && !tree.plan.is_under_deadline(call.node)
        && tree.failed_with(call, &|child| tree.is_worth_retrying(child))
    {
        check(
            "what is safe to retry is retried",
            call.children.len() == retries.attempts as usize,
        );
    }
}

fn repeats(tree: &Tree, call: &Call, check: Check) {
    let safety = call.request.safety;
    if safety == Safety::Write {
        let has_effect = |act| matches!(act, Act::Work | Act::Fail | Act::Hang);
        let effects = tree
            .children(call)
            .filter(|child| tree.led_to(child, &has_effect));
        check("a write has its effect once", effects.count() <= 1);
    }
    for child in tree.children(call) {
        if tree.was_rejected_beyond_a_boundary(child) {
            check(
                "a rejection from across a boundary is final",
                !tree.is_called_again(call, child),
            );
        }
        if tree.kind(call).shield().is_some()
            && safety != Safety::Read
            && child.end() == Some(End::Dropped)
        {
            check(
                "a shield repeats a call that it cut only if told",
                !tree.is_called_again(call, child),
            );
        }
    }
}

fn time_limits(tree: &Tree, call: &Call, check: Check) {
    let ends_by =
        |call: &Call, limit: Duration| call.ended.is_some_and(|(moment, _)| moment.0 <= limit);
    // A spawned task outlives its caller, and has no deadline in scope.
    let in_task = || {
        tree.lineage(call)
            .enumerate()
            .take_while(|(up, it)| *up == 0 || !tree.kind(it).spawns())
    };
    for (_, outer) in in_task() {
        if let Some(length) = tree.kind(outer).deadline() {
            let limit = outer.began.0 + length;
            check("nothing runs past a deadline", ends_by(call, limit));
            if call.act.is_some() {
                check(
                    "a deadline is seen beneath it",
                    call.deadline.is_some_and(|seen| seen <= limit),
                );
            }
        }
    }
    if let Some(length) = tree.kind(call).timeout() {
        for child in tree.children(call) {
            check(
                "nothing runs past a timeout",
                ends_by(child, child.began.0 + length),
            );
        }
    }
}

fn limits(tree: &Tree, node: usize, findings: &mut Findings) {
    let Some(limit) = tree.plan.nodes[node].kind.limit() else {
        return;
    };
    if let Some((quota, window)) = limit.quota {
        let charged = tree.sent_by(node).filter(|call| tree.was_sent(call));
        for run in charged
            .map(|call| call.began.0)
            .collect::<Vec<_>>()
            .windows(quota as usize + 1)
        {
            findings.check(
                "a quota is kept",
                run[quota as usize] - run[0] >= window,
                || format!("node {node} sent calls at {run:?}"),
            );
        }
    }
    if let Some(most) = limit.in_flight {
        for Call { began, .. } in tree.sent_by(node) {
            let runs = |call: &&Call| {
                call.began <= *began && call.ended.is_none_or(|(ended, _)| ended >= *began)
            };
            let running = tree.sent_by(node).filter(runs).count();
            findings.check("in_flight is kept", running as u64 <= most, || {
                format!("node {node} had {running} in flight at {:?}", began.0)
            });
        }
    }
    let mut throttled = tree
        .calls
        .iter()
        .filter(|call| matches!(call.act, Some(Act::Throttle(_))));
    if !throttled.any(|call| tree.speaks_to(call, node)) {
        for call in tree.calls.iter().filter(|call| call.node == node) {
            findings.check(
                "a hint from across a boundary pauses no limiter",
                !call.left_a_pause,
                || tree.describe(call, 1),
            );
        }
    }
}
