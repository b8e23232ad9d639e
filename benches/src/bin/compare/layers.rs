//! The layers and their peers. Peers that are not tower services are called in their cheapest way.

use std::future::{Ready, ready};
use std::hint::black_box;
use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use backon::{ExponentialBuilder, Retryable};
use benches::layers::{self as ours, AMPLE, Leaf, Stack, work};
use benches::{OURS, RESILIENCE};
use failsafe::CircuitBreaker;
use recloser::Recloser;
use tower::retry::budget::{Budget, TpsBudget};
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_ai::breaker::{Breaker, BreakerLayer};
use tower_resilience::circuitbreaker::CircuitBreakerLayer;
use tower_resilience::fallback::FallbackLayer;
use tower_resilience::ratelimiter::RateLimiterLayer;
use tower_resilience::retry::{RetryBudgetBuilder, RetryLayer};

use crate::timing::{Subject, runtime};

const HOUR: Duration = Duration::from_secs(3600);

/// Readies and calls a service, which must succeed or fail as `succeeds` says.
macro_rules! caller {
    ($service:expr, succeeds: $succeeds:expr) => {{
        let mut service = $service;
        async move |request| {
            let Ok(service) = service.ready().await else {
                panic!("the service is dead")
            };
            assert_eq!(black_box(service.call(request).await).is_ok(), $succeeds);
        }
    }};
}

fn succeeding(name: &'static str, service: impl Service<u64> + 'static) -> Subject {
    Subject::new(name, caller!(service, succeeds: true))
}

fn contending(name: &'static str, service: impl Stack) -> Subject {
    Subject::on_two_threads(name, caller!(service, succeeds: true))
}

fn failing(name: &'static str, service: impl Stack) -> Subject {
    Subject::new(name, caller!(service, succeeds: false))
}

fn their_breaker() -> Result<CircuitBreakerLayer> {
    let breaker = CircuitBreakerLayer::builder().consecutive_failures(5);
    Ok(breaker.wait_duration_in_open(HOUR).build()?)
}

/// Of its two budgets, this one reads no clock.
fn their_retry<E>() -> Result<RetryLayer<u64, u64, E>> {
    let budget = RetryBudgetBuilder::new().aimd().build()?;
    Ok(RetryLayer::builder().max_attempts(3).budget(budget).build())
}

/// A fixed window, which is its cheapest.
fn their_limiter() -> Result<RateLimiterLayer> {
    Ok(RateLimiterLayer::per_second(AMPLE as usize).build()?)
}

fn their_stack() -> Result<impl Stack> {
    Ok(ServiceBuilder::new()
        .layer(FallbackLayer::tower_service(Leaf))
        .layer(their_retry()?)
        .layer(their_breaker()?)
        .layer(their_limiter()?)
        .service(Leaf))
}

fn failsafe() -> impl CircuitBreaker + Clone + Send {
    let policy =
        failsafe::failure_policy::consecutive_failures(5, failsafe::backoff::constant(HOUR));
    failsafe::Config::new().failure_policy(policy).build()
}

fn recloser() -> Arc<Recloser> {
    Arc::new(Recloser::custom().open_wait(HOUR).build())
}

/// Calls a breaker that wraps a closure.
macro_rules! closure_caller {
    ($breaker:expr, succeeds: $succeeds:expr) => {{
        let breaker = $breaker;
        async move |request| {
            assert_eq!(black_box(breaker.call(|| work(request))).is_ok(), $succeeds)
        }
    }};
}

pub(crate) fn breaker() -> Result<Vec<Subject>> {
    Ok(vec![
        succeeding(OURS, ours::breaker()),
        succeeding(RESILIENCE, their_breaker()?.layer(Leaf)),
        Subject::new("failsafe", closure_caller!(failsafe(), succeeds: true)),
        Subject::new("recloser", closure_caller!(recloser(), succeeds: true)),
    ])
}

pub(crate) fn breaker_on_two_threads() -> Result<Vec<Subject>> {
    Ok(vec![
        contending(OURS, ours::breaker()),
        contending(RESILIENCE, their_breaker()?.layer(Leaf)),
        Subject::on_two_threads("failsafe", closure_caller!(failsafe(), succeeds: true)),
        Subject::on_two_threads("recloser", closure_caller!(recloser(), succeeds: true)),
    ])
}

pub(crate) fn open_breaker() -> Result<Vec<Subject>> {
    let breaker = Breaker::new("bench");
    breaker.trip(HOUR);
    let theirs = their_breaker()?.layer(Leaf);
    runtime().block_on(theirs.force_open());
    let (failsafe, recloser) = (failsafe(), recloser());
    for _ in 0..1000 {
        let _ = (
            failsafe.call(|| Err::<(), _>(())),
            recloser.call(|| Err::<(), _>(())),
        );
    }
    Ok(vec![
        failing(OURS, BreakerLayer::new(breaker).layer(Leaf)),
        failing(RESILIENCE, theirs),
        Subject::new("failsafe", closure_caller!(failsafe, succeeds: false)),
        Subject::new("recloser", closure_caller!(recloser, succeeds: false)),
    ])
}

/// The policy that tower's documentation suggests for its budget.
#[derive(Clone)]
struct Budgeted(Arc<TpsBudget>);

impl tower::retry::Policy<u64, u64, io::Error> for Budgeted {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut u64, result: &mut io::Result<u64>) -> Option<Ready<()>> {
        if result.is_ok() {
            self.0.deposit();
            return None;
        }
        self.0.withdraw().then(|| ready(()))
    }

    fn clone_request(&mut self, request: &u64) -> Option<u64> {
        Some(*request)
    }
}

pub(crate) fn retry() -> Result<Vec<Subject>> {
    Ok(vec![
        succeeding(OURS, ours::retry()),
        succeeding(RESILIENCE, their_retry()?.layer(Leaf)),
        succeeding(
            "tower",
            tower::retry::Retry::new(Budgeted(Arc::default()), Leaf),
        ),
        Subject::new("backon", async |request| {
            let attempts = (|| ready(work(request))).retry(ExponentialBuilder::new());
            assert!(black_box(attempts.await).is_ok());
        }),
    ])
}

pub(crate) fn limiter() -> Result<Vec<Subject>> {
    let governor =
        governor::RateLimiter::direct(governor::Quota::per_second(NonZeroU32::try_from(AMPLE)?));
    // tower's limiter makes its timer when it is built.
    let runtime = runtime();
    let rate = tower::limit::RateLimitLayer::new(AMPLE.into(), Duration::from_secs(1));
    let tower = runtime.block_on(async { rate.layer(Leaf) });
    Ok(vec![
        succeeding(OURS, ours::limiter()),
        succeeding(RESILIENCE, their_limiter()?.layer(Leaf)),
        Subject::on(runtime, "tower", caller!(tower, succeeds: true)),
        Subject::new("governor", async move |request| {
            assert!(governor.check().is_ok() && black_box(work(request)).is_ok());
        }),
    ])
}

pub(crate) fn stack() -> Result<Vec<Subject>> {
    Ok(vec![
        succeeding(OURS, ours::stack()),
        succeeding(RESILIENCE, their_stack()?),
    ])
}

pub(crate) fn stack_on_two_threads() -> Result<Vec<Subject>> {
    Ok(vec![
        contending(OURS, ours::stack()),
        contending(RESILIENCE, their_stack()?),
    ])
}
