//! Sends a plan's callers through its stack, and then sees what they left behind.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tower::BoxError;
use tower_ai::Verdict;

use crate::Findings;
use crate::log::Records;
use crate::plan::{Caller, Plan};
use crate::stacks::Built;
use crate::user::send;

/// Longer than any request can take, with every hang and wait on its way.
const DAY: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct History {
    pub(crate) records: Records,
    /// How many failures each node's breaker counted.
    pub(crate) failures: BTreeMap<usize, u64>,
}

impl History {
    pub(crate) fn of(built: &Built) -> Self {
        let failures = built
            .breakers
            .iter()
            .map(|(&node, breaker)| (node, breaker.status().failed));
        Self {
            records: built.log.records().clone(),
            failures: failures.collect(),
        }
    }
}

pub(crate) async fn run(plan: &Plan, findings: &mut Findings) -> History {
    let built = Built::new(plan, 0);
    let call = |&Caller {
                    request,
                    arrives,
                    leaves_after,
                }| {
        let reply = send(built.stacks[&0].clone(), request);
        built.log.spawn(async move {
            sleep(arrives).await;
            match leaves_after {
                Some(time) => drop(timeout(time, reply).await),
                None => drop(reply.await),
            }
        })
    };
    let tasks: Vec<_> = plan.callers.iter().map(call).collect();
    sleep(DAY).await;
    let history = History::of(&built);
    let waiting = tasks.iter().position(|task| !task.is_finished());
    findings.check("each request ends", waiting.is_none(), || {
        format!("request {waiting:?} still waits")
    });
    findings.check("nothing panics", !history.records.has_panicked, String::new);
    try_each_guard(plan, &built, findings).await;
    history
}

/// Now that all is quiet, each breaker and limiter must let through all that a new one would.
async fn try_each_guard(plan: &Plan, built: &Built, findings: &mut Findings) {
    let mut check = |node, refusal: Option<tower_ai::Error>| {
        findings.check("permits come back", refusal.is_none(), || {
            format!("node {node} says {refusal:?}")
        });
    };
    for (node, breaker) in &built.breakers {
        check(
            node,
            breaker.run(async { Ok::<_, BoxError>(()) }).await.err(),
        );
    }
    for (node, limiter) in &built.limiters {
        // After a pause, one call goes alone until it has succeeded.
        check(
            node,
            limiter
                .try_acquire(0)
                .map(|permit| permit.record(Verdict::Success))
                .err(),
        );
        let mut held = Vec::new();
        for _ in 0..plan.nodes[*node]
            .kind
            .limit()
            .unwrap()
            .in_flight
            .unwrap_or(0)
        {
            // Long enough for any quota or learned pace to allow the next.
            sleep(DAY).await;
            check(
                node,
                limiter.try_acquire(0).map(|permit| held.push(permit)).err(),
            );
        }
    }
}
