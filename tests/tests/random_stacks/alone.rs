//! An inner stack behaves as it would alone.
//!
//! Each call, poll and drop that the stack beneath a boundary got is replayed, at the same time and
//! in the same order, on a twin with nothing above it. Jitter and the services are seeded, so the two
//! differ only if something crossed the boundary. Stacks that a deadline reaches are left out, since
//! that is meant to cross. So are those with tasks of their own, whose order cannot be replayed.

use std::collections::BTreeMap;
use std::task::{Context, Waker};

use futures_util::FutureExt;
use tokio::time::sleep_until;
use tower::Service;

use crate::log::Step;
use crate::plan::{Kind, Plan};
use crate::stacks::Built;
use crate::traffic::History;
use crate::user::Request;
use crate::{Findings, on_paused_time};

pub(crate) fn check(plan: &Plan, history: &History, findings: &mut Findings) {
    for boundary in plan.nodes.iter().filter(|node| node.kind.is_boundary()) {
        let root = boundary.children[0];
        let mut kinds = (root..plan.nodes.len())
            .filter(|&node| plan.is_within(node, root))
            .map(|node| plan.nodes[node].kind);
        if plan.is_under_deadline(root) || kinds.any(Kind::changes_task) {
            continue;
        }
        let nested = describe(plan, root, history);
        let alone = describe(plan, root, &on_paused_time(replay(plan, root, history)));
        findings.check(
            "an inner stack behaves as it would alone",
            nested == alone,
            || {
                let same = nested
                    .iter()
                    .zip(&alone)
                    .take_while(|(a, b)| a == b)
                    .count();
                format!(
                    "from node {root} down\n  nested: {:?}\n  alone:  {:?}",
                    nested.get(same),
                    alone.get(same)
                )
            },
        );
    }
}

async fn replay(plan: &Plan, root: usize, History { records, .. }: &History) -> History {
    let built = Built::new(plan, root);
    let (mut stack, mut replies) = (built.stacks[&root].clone(), BTreeMap::new());
    for &(time, call, step) in records
        .steps
        .iter()
        .filter(|step| records.calls[step.1].node == root)
    {
        sleep_until(built.log.start + time).await;
        let cx = &mut Context::from_waker(Waker::noop());
        match step {
            Step::Call => {
                assert!(stack.poll_ready(cx).is_ready());
                let request = Request {
                    within: None,
                    ..records.calls[call].request
                };
                // Fused, since the twin's call may end sooner than the one that was recorded.
                replies.insert(call, stack.call(request).fuse());
            }
            Step::Poll => drop(replies.get_mut(&call).unwrap().poll_unpin(cx)),
            Step::Drop => drop(replies.remove(&call)),
        }
    }
    History::of(&built)
}

fn describe(plan: &Plan, root: usize, history: &History) -> Vec<String> {
    let calls = history
        .records
        .calls
        .iter()
        .filter(|call| plan.is_within(call.node, root));
    let calls = calls.map(|call| {
        let (node, id, began) = (call.node, call.request.id, call.began.0);
        let ended = call.ended.map(|(moment, end)| (moment.0, end));
        format!("request {id} came to node {node} at {began:?}, and ended {ended:?}")
    });
    let failures = history
        .failures
        .iter()
        .filter(|(node, _)| plan.is_within(**node, root));
    calls
        .chain(failures.map(|(node, failures)| format!("node {node} counted {failures} failures")))
        .collect()
}
