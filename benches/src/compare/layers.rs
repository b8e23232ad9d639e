//! The layers and their peers, each guarding a future that is ready at once.

use std::future::{Ready, ready};
use std::hint::black_box;
use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use crate::layers::{self as ours, AMPLE, Leaf, Stack, work};
use crate::{OURS, RESILIENCE};
use anyhow::Result;
use backon::{ExponentialBuilder, Retryable};
use failsafe::CircuitBreaker;
use failsafe::backoff::Constant;
use failsafe::failure_policy::{
    ConsecutiveFailures, consecutive_failures, success_rate_over_time_window,
};
use recloser::{AsyncRecloser, Recloser};
use tower::retry::budget::{Budget, TpsBudget};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_ai::breaker::{Breaker, BreakerLayer};
use tower_resilience::circuitbreaker::CircuitBreakerLayer;
use tower_resilience::fallback::FallbackLayer;
use tower_resilience::ratelimiter::RateLimiterLayer;
use tower_resilience::retry::{RetryBudgetBuilder, RetryLayer};

use super::timing::{Subject, runtime, two_workers};

const HOUR: Duration = Duration::from_secs(3600);

async fn call(service: &mut impl Service<u64>, request: u64) -> bool {
    match service.ready().await {
        Ok(service) => black_box(service.call(request).await).is_ok(),
        Err(_) => panic!("the service is dead"),
    }
}

/// Calls to `service`, one after another.
pub fn succeeding(name: &'static str, mut service: impl Service<u64> + 'static) -> Subject {
    Subject::new(name, async move |request| {
        assert!(call(&mut service, request).await)
    })
}

fn failing(name: &'static str, mut service: impl Stack) -> Subject {
    Subject::new(name, async move |request| {
        assert!(!call(&mut service, request).await)
    })
}

/// Calls to clones of `service`, on two threads at once.
pub fn contending(name: &'static str, service: impl Stack) -> Subject {
    Subject::on_two_threads(two_workers(), name, move |calls| {
        let mut service = service.clone();
        async move {
            for request in 0..calls {
                assert!(call(&mut service, request).await);
            }
        }
    })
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

type Failsafe = failsafe::StateMachine<ConsecutiveFailures<Constant>, ()>;

fn failsafe() -> Failsafe {
    let policy = consecutive_failures(5, failsafe::backoff::constant(HOUR));
    failsafe::Config::new().failure_policy(policy).build()
}

fn recloser() -> Recloser {
    Recloser::custom().open_wait(HOUR).build()
}

fn failsafe_service(breaker: Failsafe) -> impl Stack {
    service_fn(move |request| {
        failsafe::futures::CircuitBreaker::call(&breaker, ready(work(request)))
    })
}

fn recloser_service(breaker: Recloser) -> impl Stack {
    let breaker = AsyncRecloser::from(breaker);
    service_fn(move |request| breaker.call(ready(work(request))))
}

pub(crate) fn breaker() -> Result<Vec<Subject>> {
    Ok(vec![
        succeeding(OURS, ours::breaker()),
        succeeding(RESILIENCE, their_breaker()?.layer(Leaf)),
        succeeding("failsafe", failsafe_service(failsafe())),
        succeeding("recloser", recloser_service(recloser())),
    ])
}

/// Each opens when half of the last 100 calls have failed. failsafe's rate is over a time instead.
pub(crate) fn rate_breaker() -> Result<Vec<Subject>> {
    let theirs = CircuitBreakerLayer::builder()
        .failure_rate_threshold(0.5)
        .sliding_window_size(100);
    let backoff = failsafe::backoff::constant(HOUR);
    let policy = success_rate_over_time_window(0.5, 20, Duration::from_secs(30), backoff);
    let failsafe = failsafe::Config::new().failure_policy(policy).build();
    let failsafe = service_fn(move |request| {
        failsafe::futures::CircuitBreaker::call(&failsafe, ready(work(request)))
    });
    Ok(vec![
        succeeding(OURS, ours::rate_breaker()),
        succeeding(RESILIENCE, theirs.build()?.layer(Leaf)),
        succeeding("failsafe", failsafe),
        succeeding("recloser", recloser_service(recloser())),
    ])
}

/// Two peers can also guard a plain closure, which spares them a future. Ours is still a service.
pub(crate) fn blocking_breaker() -> Result<Vec<Subject>> {
    let (failsafe, recloser) = (failsafe(), recloser());
    Ok(vec![
        succeeding(OURS, ours::breaker()),
        Subject::new("failsafe", async move |request| {
            assert!(black_box(failsafe.call(|| work(request))).is_ok())
        }),
        Subject::new("recloser", async move |request| {
            assert!(black_box(recloser.call(|| work(request))).is_ok())
        }),
    ])
}

pub(crate) fn breaker_on_two_threads() -> Result<Vec<Subject>> {
    Ok(vec![
        contending(OURS, ours::breaker()),
        contending(RESILIENCE, their_breaker()?.layer(Leaf)),
        contending("failsafe", failsafe_service(failsafe())),
        contending("recloser", recloser_service(recloser())),
    ])
}

pub(crate) fn open_breaker() -> Result<Vec<Subject>> {
    let breaker = Breaker::new("bench");
    breaker.trip(HOUR);
    let theirs = their_breaker()?.layer(Leaf);
    runtime().block_on(theirs.force_open());
    let (failsafe, recloser) = (failsafe(), recloser());
    for _ in 0..1000 {
        let _ = failsafe.call(|| Err::<(), _>(()));
        let _ = recloser.call(|| Err::<(), _>(()));
    }
    Ok(vec![
        failing(OURS, BreakerLayer::new(breaker).layer(Leaf)),
        failing(RESILIENCE, theirs),
        failing("failsafe", failsafe_service(failsafe)),
        failing("recloser", recloser_service(recloser)),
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
    let mut tower = runtime.block_on(async { rate.layer(Leaf) });
    Ok(vec![
        succeeding(OURS, ours::limiter()),
        succeeding(RESILIENCE, their_limiter()?.layer(Leaf)),
        Subject::on(runtime, "tower", async move |request| {
            assert!(call(&mut tower, request).await)
        }),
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
