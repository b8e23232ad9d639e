//! Our layers as they are measured: default settings, over a service that does nothing.

use std::future::{Ready, ready};
use std::hint::black_box;
use std::io;
use std::task::{Context, Poll};

use tower::{Layer, Service, ServiceBuilder};
use tower_ai::breaker::{Breaker, BreakerLayer};
use tower_ai::fallback::FallbackLayer;
use tower_ai::ratelimit::{Quota, RateLimitLayer};
use tower_ai::retry::RetryLayer;

/// A quota for each second that no run can reach.
pub const AMPLE: u32 = 1_000_000_000;

/// The work behind every subject.
#[inline]
pub fn work(request: u64) -> io::Result<u64> {
    Ok(black_box(request))
}

/// [`work`] as a service.
#[derive(Clone, Copy, Debug)]
pub struct Leaf;

impl Service<u64> for Leaf {
    type Response = u64;
    type Error = io::Error;
    type Future = Ready<io::Result<u64>>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: u64) -> Self::Future {
        ready(work(request))
    }
}

/// Layers over [`Leaf`].
pub trait Stack:
    Service<u64, Response = u64, Error: Send, Future: Send> + Clone + Send + 'static
{
}

impl<S: Service<u64, Response = u64, Error: Send, Future: Send> + Clone + Send + 'static> Stack
    for S
{
}

/// A closed circuit.
pub fn breaker() -> impl Stack {
    BreakerLayer::new(Breaker::new("bench")).layer(Leaf)
}

/// A closed circuit that watches a rate of failure.
pub fn rate_breaker() -> impl Stack {
    let breaker = Breaker::builder("bench").failure_rate(0.5).build();
    BreakerLayer::new(breaker.expect("a valid rate")).layer(Leaf)
}

/// Retry with its budget.
pub fn retry() -> impl Stack {
    RetryLayer::new().layer(Leaf)
}

/// A limiter that is under its quota.
pub fn limiter() -> impl Stack {
    RateLimitLayer::new(Quota::per_second(AMPLE.into())).layer(Leaf)
}

/// Fallback, retry, breaker and limiter.
pub fn stack() -> impl Stack {
    ServiceBuilder::new()
        .layer(FallbackLayer::new(Leaf))
        .layer(RetryLayer::new())
        .layer(BreakerLayer::new(Breaker::new("bench")))
        .layer(RateLimitLayer::new(Quota::per_second(AMPLE.into())))
        .service(Leaf)
}
