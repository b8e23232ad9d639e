//! Turns a plan into services. Each is boxed, so that every order has one type.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tower::buffer::Buffer;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_ai::Shield;
use tower_ai::breaker::{Breaker, BreakerLayer};
use tower_ai::fallback::{AnswerLayer, Cache, CacheLayer, Chain, ChainBuilder, FallbackLayer};
use tower_ai::ratelimit::{Limiter, Limits, Quota, RateLimitLayer};
use tower_ai::retry::{Backoff, DeadlineLayer, HedgeLayer, RetryLayer, RetryPolicy, TimeoutLayer};

use crate::log::{Log, Logged};
use crate::plan::{Circuit, Kind, Limit, Node, Parts, Plan, Retries};
use crate::user::{self, Classifier, Request, Stack};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// The stack and the handles of each node, by its number.
pub(crate) struct Built {
    pub(crate) log: Log,
    pub(crate) stacks: BTreeMap<usize, Stack>,
    pub(crate) breakers: BTreeMap<usize, Breaker>,
    pub(crate) limiters: BTreeMap<usize, Limiter>,
}

impl Built {
    /// Builds `root` and all beneath it.
    pub(crate) fn new(plan: &Plan, root: usize) -> Self {
        let mut built = Self {
            log: Log::new(),
            stacks: BTreeMap::new(),
            breakers: BTreeMap::new(),
            limiters: BTreeMap::new(),
        };
        for node in (0..plan.nodes.len())
            .rev()
            .filter(|&node| plan.is_within(node, root))
        {
            let limiter = plan.nodes[node].kind.limit().map(limiter);
            built
                .limiters
                .extend(limiter.clone().map(|limiter| (node, limiter)));
            let inner = built.service(plan, node, limiter.clone());
            let log = built.log.clone();
            built.stacks.insert(
                node,
                Stack::new(Logged {
                    log,
                    node,
                    limiter,
                    inner,
                }),
            );
        }
        built
    }

    fn service(&mut self, plan: &Plan, node: usize, limiter: Option<Limiter>) -> Stack {
        let Node {
            kind,
            seed,
            ref children,
            ..
        } = plan.nodes[node];
        let child = |place: usize| self.stacks[&children[place]].clone();
        let mut breaker = |circuit| {
            self.breakers
                .entry(node)
                .or_insert(breaker(circuit, seed))
                .clone()
        };
        let log = self.log.clone();
        match kind {
            Kind::Retry(retries) => boxed(
                RetryLayer::new()
                    .policy(policy(retries, seed))
                    .classifier(Classifier)
                    .layer(child(0)),
            ),
            Kind::Hedge(delay) => boxed(
                HedgeLayer::new(delay)
                    .classifier(Classifier)
                    .layer(child(0)),
            ),
            Kind::Breaker(circuit) => boxed(
                BreakerLayer::new(breaker(circuit))
                    .classifier(Classifier)
                    .layer(child(0)),
            ),
            Kind::Limiter(_) => boxed(
                RateLimitLayer::new(limiter.unwrap())
                    .classifier(Classifier)
                    .layer(child(0)),
            ),
            Kind::Timeout(length) => boxed(TimeoutLayer::new(length).layer(child(0))),
            Kind::Deadline(length) => boxed(DeadlineLayer::new(length).layer(child(0))),
            Kind::Shield(parts) => {
                let shield = shield(parts, seed)
                    .breaker(breaker(parts.circuit))
                    .limiter(limiter.unwrap());
                boxed(shield.classifier(Classifier).layer(child(0)))
            }
            Kind::Run(parts) => {
                let shield = shield(parts, seed)
                    .breaker(breaker(parts.circuit))
                    .limiter(limiter.unwrap());
                let inner = child(0);
                Stack::new(service_fn(move |request| {
                    user::run(shield.clone(), inner.clone(), request)
                }))
            }
            Kind::Cache => {
                let key = |request: &Request| Some(request.answer());
                let layer = CacheLayer::new(
                    Cache::new(1 << 16, YEAR).unwrap(),
                    key,
                    |_: &u32, _: &u32| 0,
                );
                boxed(layer.classifier(Classifier).layer(child(0)))
            }
            Kind::Answer => {
                let layer = AnswerLayer::new(|request: &Request, _| {
                    (request.id < 20).then(|| request.answer())
                });
                boxed(layer.classifier(Classifier).layer(child(0)))
            }
            Kind::Fallback => boxed(
                FallbackLayer::new(child(1))
                    .classifier(Classifier)
                    .layer(child(0)),
            ),
            Kind::Chain => {
                let add = |chain: ChainBuilder<_, _>, place: usize| {
                    chain.member(place.to_string(), child(place))
                };
                boxed(
                    (0..children.len())
                        .fold(Chain::builder(), add)
                        .classifier(Classifier)
                        .build()
                        .unwrap(),
                )
            }
            Kind::Buffer => boxed(Buffer::new(child(0), 1 + seed as usize % 8)),
            Kind::Function { spawns, passing } => {
                let (inner, is_guarded) = (child(0), plan.runs_shield_in_sight(node));
                Stack::new(service_fn(move |request| {
                    user::function(
                        log.clone(),
                        inner.clone(),
                        spawns,
                        is_guarded,
                        passing,
                        request,
                    )
                }))
            }
            Kind::Service(weights) => {
                let rng = Arc::new(Mutex::new(Rng::with_seed(seed)));
                Stack::new(service_fn(move |request| {
                    user::serve(&log, weights, &rng, request)
                }))
            }
        }
    }
}

fn boxed<S>(service: S) -> Stack
where
    S: Service<Request, Response = u32, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
{
    Stack::new(service.map_err(Into::into))
}

fn policy(retries: Retries, seed: u64) -> RetryPolicy {
    let mut policy = RetryPolicy::builder()
        .max_attempts(retries.attempts)
        .backoff(Backoff::constant(retries.backoff))
        .seed(seed);
    if !retries.has_budget {
        policy = policy.no_budget();
    }
    if retries.waits_for_circuit {
        policy = policy.wait_for_open_circuit();
    }
    policy.build().unwrap()
}

fn breaker(circuit: Circuit, seed: u64) -> Breaker {
    let mut breaker = Breaker::builder("breaker").seed(seed);
    if let Some(failures) = circuit.failures {
        breaker = breaker.consecutive_failures(failures);
    }
    if let Some(time) = circuit.open_for {
        // With one slot that time does not free, a probe that is never given back shuts the circuit.
        breaker = breaker.open_for(time).probes(1).probe_timeout(YEAR);
    }
    breaker.build().unwrap()
}

fn limiter(limit: Limit) -> Limiter {
    let mut limits = Limits::new();
    if let Some((calls, window)) = limit.quota {
        limits = limits.requests(Quota::new(calls, window));
    }
    if let Some(calls) = limit.in_flight {
        limits = limits.in_flight(calls);
    }
    let mut limiter = Limiter::builder("limiter", limits);
    if let Some(wait) = limit.max_wait {
        limiter = limiter.max_wait(wait);
    }
    limiter.build().unwrap()
}

fn shield(parts: Parts, seed: u64) -> Shield {
    let mut shield = Shield::new("shield").retry(policy(parts.retries, seed));
    if let Some(length) = parts.deadline {
        shield = shield.deadline(length);
    }
    if let Some(length) = parts.timeout {
        shield = shield.timeout(length);
    }
    shield
}
