//! What a seed stands for: a tree of layers, functions and services, and its callers.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

use crate::user::{Passing, Request, Safety};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retries {
    pub(crate) attempts: u32,
    pub(crate) backoff: Duration,
    pub(crate) has_budget: bool,
    pub(crate) waits_for_circuit: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Circuit {
    pub(crate) failures: Option<u32>,
    pub(crate) open_for: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limit {
    pub(crate) quota: Option<(u64, Duration)>,
    pub(crate) in_flight: Option<u64>,
    pub(crate) max_wait: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Parts {
    pub(crate) deadline: Option<Duration>,
    pub(crate) retries: Retries,
    pub(crate) circuit: Circuit,
    pub(crate) limit: Limit,
    pub(crate) timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Retry(Retries),
    Hedge(Duration),
    Breaker(Circuit),
    Limiter(Limit),
    Timeout(Duration),
    Deadline(Duration),
    Shield(Parts),
    Cache,
    Answer,
    Fallback,
    Chain,
    Buffer,
    /// A user's function, which has an effect and then calls its child, perhaps in another task.
    Function {
        spawns: bool,
        passing: Passing,
    },
    /// `Shield::run`. Its parent is a function, and its child a function or a service.
    Run(Parts),
    /// An innermost service, with a weight for each of [`ACTS`](crate::user::ACTS).
    Service([u32; 6]),
}

// A setting is found whether it is a layer's own or a part of a shield.
impl Kind {
    pub(crate) fn attempts(self) -> Option<usize> {
        match self {
            Self::Retry(retries)
            | Self::Shield(Parts { retries, .. })
            | Self::Run(Parts { retries, .. }) => Some(retries.attempts as usize),
            _ => None,
        }
    }

    pub(crate) fn limit(self) -> Option<Limit> {
        match self {
            Self::Limiter(limit) => Some(limit),
            _ => Some(self.shield()?.limit),
        }
    }

    pub(crate) fn deadline(self) -> Option<Duration> {
        match self {
            Self::Deadline(length) => Some(length),
            _ => self.shield()?.deadline,
        }
    }

    pub(crate) fn timeout(self) -> Option<Duration> {
        match self {
            Self::Timeout(length) => Some(length),
            _ => self.shield()?.timeout,
        }
    }

    pub(crate) fn shield(self) -> Option<Parts> {
        match self {
            Self::Shield(parts) | Self::Run(parts) => Some(parts),
            _ => None,
        }
    }

    pub(crate) fn is_boundary(self) -> bool {
        matches!(self, Self::Buffer | Self::Function { .. })
    }

    pub(crate) fn spawns(self) -> bool {
        matches!(self, Self::Function { spawns: true, .. })
    }

    pub(crate) fn changes_task(self) -> bool {
        self.spawns() || matches!(self, Self::Buffer)
    }

    pub(crate) fn hides_errors(self) -> bool {
        matches!(
            self,
            Self::Function {
                passing: Passing::Text,
                ..
            }
        )
    }
}

pub(crate) struct Node {
    pub(crate) kind: Kind,
    pub(crate) seed: u64,
    pub(crate) parent: Option<usize>,
    pub(crate) children: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub(crate) request: Request,
    pub(crate) arrives: Duration,
    pub(crate) leaves_after: Option<Duration>,
}

pub(crate) struct Plan {
    /// The outermost first, and each before its children.
    pub(crate) nodes: Vec<Node>,
    pub(crate) callers: Vec<Caller>,
}

impl Plan {
    pub(crate) fn new(seed: u64, has_boundaries: bool) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let span = rng.u64(100..10_000);
        let callers = (0..rng.u32(10..60)).map(|id| Caller {
            request: Request {
                id,
                safety: [Safety::Read, Safety::Write, Safety::Unsaid][rng.usize(..3)],
                within: None,
            },
            arrives: time(rng, 0, span),
            leaves_after: (rng.u8(..4) == 0).then(|| time(rng, 0, 1500)),
        });
        let mut plan = Self {
            callers: callers.collect(),
            nodes: Vec::new(),
        };
        plan.grow(None, rng.u32(2..8), has_boundaries, rng);
        plan
    }

    fn grow(
        &mut self,
        parent: Option<usize>,
        depth: u32,
        has_boundaries: bool,
        rng: &mut Rng,
    ) -> usize {
        let kind = match parent.map(|parent| self.nodes[parent].kind) {
            _ if depth == 0 => Kind::Service([8, 8, 2, 3, 4, 3].map(|most| rng.u32(..most))),
            Some(Kind::Run(_)) => function(rng),
            Some(Kind::Function { .. }) if rng.u8(..3) == 0 => Kind::Run(parts(rng)),
            Some(_) if has_boundaries && rng.u8(..4) == 0 => function(rng),
            Some(_) if has_boundaries && rng.u8(..12) == 0 => Kind::Buffer,
            _ => layer(rng),
        };
        let (node, seed) = (self.nodes.len(), rng.u64(..));
        self.nodes.push(Node {
            kind,
            seed,
            parent,
            children: Vec::new(),
        });
        let children = match kind {
            Kind::Service(_) => 0,
            Kind::Fallback => 2,
            Kind::Chain => rng.usize(2..4),
            _ => 1,
        };
        for place in 0..children {
            let depth = if place == 0 {
                depth - 1
            } else {
                rng.u32(..depth.min(4))
            };
            let child = self.grow(Some(node), depth, has_boundaries, rng);
            self.nodes[node].children.push(child);
        }
        node
    }

    /// The nodes above `node`, the nearest first.
    pub(crate) fn above(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.nodes[node].parent, |&node| self.nodes[node].parent)
    }

    pub(crate) fn is_within(&self, node: usize, root: usize) -> bool {
        node == root || self.above(node).any(|node| node == root)
    }

    /// Whether the function at `node` calls `Shield::run`, in the task of all the layers above it.
    pub(crate) fn runs_shield_in_sight(&self, node: usize) -> bool {
        let mut lineage = std::iter::once(node).chain(self.above(node));
        let child = self.nodes[node].children.first();
        child.is_some_and(|&child| matches!(self.nodes[child].kind, Kind::Run(_)))
            && !lineage.any(|node| self.nodes[node].kind.changes_task())
    }

    /// Whether a deadline reaches `node` from above. None crosses `spawn`.
    pub(crate) fn is_under_deadline(&self, node: usize) -> bool {
        let kinds = self.above(node).map(|node| self.nodes[node].kind);
        kinds
            .take_while(|kind| !kind.spawns())
            .any(|kind| kind.deadline().is_some())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.nodes
            .iter()
            .enumerate()
            .try_for_each(|(node, Node { kind, .. })| {
                writeln!(
                    f,
                    "{node:4} {}{kind:?}",
                    "  ".repeat(self.above(node).count())
                )
            })
    }
}

/// Half are round numbers, so that timers often fall due together.
pub(crate) fn time(rng: &mut Rng, least: u64, most: u64) -> Duration {
    let step = if rng.bool() { 50 } else { 1 };
    Duration::from_millis(rng.u64(least..most).next_multiple_of(step))
}

fn layer(rng: &mut Rng) -> Kind {
    let parts = parts(rng);
    match rng.u8(..18) {
        0..3 => Kind::Retry(parts.retries),
        3..5 => Kind::Breaker(parts.circuit),
        5..8 => Kind::Limiter(parts.limit),
        8..10 => Kind::Shield(parts),
        10..12 => Kind::Timeout(time(rng, 50, 600)),
        12 => Kind::Deadline(time(rng, 100, 3000)),
        13 => Kind::Hedge(time(rng, 10, 300)),
        14 if rng.bool() => Kind::Cache,
        14 => Kind::Answer,
        15 => Kind::Fallback,
        _ => Kind::Chain,
    }
}

fn function(rng: &mut Rng) -> Kind {
    let passing = [
        Passing::AsItIs,
        Passing::Adopted,
        Passing::Source,
        Passing::Text,
    ][rng.usize(..4)];
    Kind::Function {
        spawns: rng.u8(..4) == 0,
        passing,
    }
}

fn parts(rng: &mut Rng) -> Parts {
    Parts {
        deadline: (rng.u8(..4) == 0).then(|| time(rng, 100, 3000)),
        retries: Retries {
            attempts: rng.u32(1..5),
            backoff: time(rng, 10, 300),
            has_budget: rng.u8(..3) == 0,
            waits_for_circuit: rng.u8(..5) == 0,
        },
        circuit: Circuit {
            failures: rng.bool().then(|| rng.u32(1..5)),
            open_for: rng.bool().then(|| time(rng, 100, 3000)),
        },
        limit: Limit {
            quota: rng.bool().then(|| (rng.u64(1..12), time(rng, 300, 5000))),
            in_flight: rng.bool().then(|| rng.u64(1..5)),
            max_wait: rng.bool().then(|| time(rng, 0, 1000) * rng.u32(..2)),
        },
        timeout: rng.bool().then(|| time(rng, 50, 600)),
    }
}
