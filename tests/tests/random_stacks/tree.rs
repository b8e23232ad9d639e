//! Reads the log as a tree of calls, to say what happened beneath one and why it failed.

use crate::log::{Call, End};
use crate::plan::{Kind, Plan};
use crate::user::{Act, Safety};

pub(crate) struct Tree<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) calls: &'a [Call],
}

impl Tree<'_> {
    pub(crate) fn kind(&self, call: &Call) -> Kind {
        self.plan.nodes[call.node].kind
    }

    pub(crate) fn children(&self, call: &Call) -> impl Iterator<Item = &Call> {
        call.children.iter().map(|&child| &self.calls[child])
    }

    /// `call`, and then each call that it was made for.
    pub(crate) fn lineage<'a>(&'a self, call: &'a Call) -> impl Iterator<Item = &'a Call> {
        std::iter::successors(Some(call), |call| Some(&self.calls[call.request.within?]))
    }

    /// The calls that `node` made.
    pub(crate) fn sent_by(&self, node: usize) -> impl Iterator<Item = &Call> {
        self.calls
            .iter()
            .filter(move |call| self.plan.nodes[call.node].parent == Some(node))
    }

    pub(crate) fn led_to(&self, call: &Call, is_sought: &dyn Fn(Act) -> bool) -> bool {
        call.act.is_some_and(is_sought)
            || self
                .children(call)
                .any(|child| self.led_to(child, is_sought))
    }

    pub(crate) fn was_sent(&self, call: &Call) -> bool {
        self.led_to(call, &|act| act != Act::RefuseToConnect)
    }

    /// How many of its calls reached a service or a function.
    pub(crate) fn attempts(&self, call: &Call) -> usize {
        self.children(call)
            .filter(|child| self.led_to(child, &|_| true))
            .count()
    }

    pub(crate) fn is_called_again(&self, call: &Call, child: &Call) -> bool {
        let is_later = |other: &Call| child.ended.is_some_and(|(ended, _)| other.began > ended);
        self.children(call)
            .any(|other| other.node == child.node && is_later(other))
    }

    /// Whether it failed after calling each node beneath it, and `cause` is true of all those calls.
    /// A failure of mixed causes may be treated as any of them, so nothing is asserted of it.
    pub(crate) fn failed_with(&self, call: &Call, cause: &dyn Fn(&Call) -> bool) -> bool {
        let beneath = &self.plan.nodes[call.node].children;
        matches!(call.end(), Some(End::Failed | End::Rejected(_)))
            && !beneath.is_empty()
            && beneath
                .iter()
                .all(|&node| self.children(call).any(|child| child.node == node))
            && self.children(call).all(cause)
    }

    /// Whether it failed in a way that may be repeated, and no retry has seen that failure yet.
    pub(crate) fn is_worth_retrying(&self, call: &Call) -> bool {
        let (kind, is_write) = (self.kind(call), call.request.safety == Safety::Write);
        let has_failed = call.end() == Some(End::Failed);
        match kind {
            Kind::Service(_) if call.act == Some(Act::RefuseToConnect) => has_failed,
            Kind::Service(_) => {
                has_failed && !is_write && matches!(call.act, Some(Act::Fail | Act::Hang))
            }
            Kind::Timeout(_)
                if self
                    .children(call)
                    .all(|child| child.end() == Some(End::Dropped)) =>
            {
                has_failed && !is_write
            }
            _ if kind.attempts().is_some() || kind.is_boundary() && is_write => false,
            _ => self.failed_with(call, &|child| self.is_worth_retrying(child)),
        }
    }

    /// Whether it failed since a retry used all its attempts. Across `spawn` only our own error can
    /// say so, and `Shield::run` returns the function's.
    pub(crate) fn ran_out(&self, call: &Call, is_spawned: bool) -> bool {
        let kind = self.kind(call);
        let is_spawned = is_spawned || kind.spawns();
        if is_spawned && (kind.hides_errors() || matches!(kind, Kind::Run(_))) {
            return false;
        }
        kind.attempts() == Some(call.children.len())
            && self.failed_with(call, &|child| self.is_worth_retrying(child))
            || self.failed_with(call, &|child| self.ran_out(child, is_spawned))
    }

    pub(crate) fn was_rejected_beyond_a_boundary(&self, call: &Call) -> bool {
        let kind = self.kind(call);
        !kind.hides_errors()
            && self.failed_with(call, &|child| {
                kind.is_boundary() && matches!(child.end(), Some(End::Rejected(_)))
                    || self.was_rejected_beyond_a_boundary(child)
            })
    }

    /// Whether `node` is to take a service's error at its word: it is above the service, and no
    /// boundary parts it from a layer that has made the error ours. `Shield::run` hands the service's
    /// own error back, so it is such a layer only within one task.
    pub(crate) fn speaks_to(&self, service: &Call, node: usize) -> bool {
        let between = self
            .plan
            .above(service.node)
            .take_while(|&above| above != node);
        let kinds: Vec<_> = between.map(|node| self.plan.nodes[node].kind).collect();
        let is_one_task = !kinds.iter().any(|kind| kind.changes_task());
        let is_layer =
            |kind: &Kind| !kind.is_boundary() && (is_one_task || !matches!(kind, Kind::Run(_)));
        let mut kinds = kinds.into_iter().skip_while(|kind| !is_layer(kind));
        self.plan.is_within(service.node, node) && !kinds.any(Kind::is_boundary)
    }

    pub(crate) fn describe(&self, call: &Call, depth: usize) -> String {
        let Call {
            node,
            request,
            began,
            ..
        } = call;
        let ended = call.ended.map_or("no end".into(), |(moment, end)| {
            format!("{end:?} at {:?}", moment.0)
        });
        let act = call.act.map_or(String::new(), |act| format!("{act}, "));
        let (indent, id, safety) = ("  ".repeat(depth), request.id, request.safety);
        let line = format!(
            "\n{indent}node {node} got {safety:?} {id} at {:?}: {act}{ended}",
            began.0
        );
        self.children(call).fold(line, |lines, child| {
            lines + &self.describe(child, depth + 1)
        })
    }
}
