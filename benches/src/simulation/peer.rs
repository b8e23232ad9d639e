//! tower-resilience, with the settings that its users might choose.
//!
//! No one set suits every case: a short timeout escapes a hang and cuts a slow answer, and a quick
//! breaker leaves a dead provider and shuts out a flaky one. So each case is run with them all.

use std::time::Duration;

use anyhow::Result;
use tower::ServiceBuilder;
use tower_ai_testkit::MockProvider;
use tower_resilience::circuitbreaker::{CircuitBreakerLayer, SlidingWindowType};
use tower_resilience::fallback::FallbackLayer;
use tower_resilience::ratelimiter::{RateLimiterLayer, WindowType};
use tower_resilience::retry::{ExponentialBackoff, RetryLayer};
use tower_resilience::timelimiter::TimeLimiterLayer;

use super::subjects::{Failed, Plain, PlainReply, boxed, plain};
use super::work::Prompt;
use super::{Fault, seconds};

/// The peer's breaker reads the system's clock, which tokio cannot pause. So its runs are paced at
/// this many times real time, and its open period is shortened to match.
pub(super) const SPEED: u32 = 100;

/// One way to set up tower-resilience. Retries have no budget, which only ever costs answers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PeerSettings {
    opens_at: OpensAt,
    open_for: Duration,
    timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum OpensAt {
    FailuresInARow(usize),
    /// Over ten seconds. The peer's window of calls never slides, so old successes would dilute it.
    FailureRate(f64),
    Never,
}

impl PeerSettings {
    /// Every set that is tried: two quick breakers with three short timeouts, and two patient ones.
    pub fn all() -> impl Iterator<Item = Self> {
        let patient = [OpensAt::FailureRate(0.9), OpensAt::Never].map(|opens_at| Self {
            opens_at,
            open_for: seconds(5),
            // `Client`'s deadline.
            timeout: seconds(600),
        });
        let quick = |timeout| {
            [OpensAt::FailuresInARow(5), OpensAt::FailureRate(0.5)].map(|opens_at| Self {
                opens_at,
                open_for: seconds(30),
                timeout: seconds(timeout),
            })
        };
        [5, 10, 20].into_iter().flat_map(quick).chain(patient)
    }

    /// The shape of our `Client`: retry → fallbacks → limiter → breaker → timeout.
    pub(super) fn stack(
        self,
        fault: Fault,
        mocks: Vec<MockProvider>,
        streams: bool,
    ) -> Result<Plain> {
        let mut chain = None;
        for mock in mocks.into_iter().rev() {
            let breaker = CircuitBreakerLayer::builder();
            let breaker = match self.opens_at {
                OpensAt::FailuresInARow(failures) => breaker.consecutive_failures(failures),
                OpensAt::Never => breaker.consecutive_failures(usize::MAX),
                OpensAt::FailureRate(rate) => breaker
                    .failure_rate_threshold(rate)
                    .sliding_window_type(SlidingWindowType::TimeBased)
                    .sliding_window_duration(seconds(10) / SPEED)
                    .minimum_number_of_calls(20),
            };
            let breaker = breaker
                .wait_duration_in_open(self.open_for / SPEED)
                .permitted_calls_in_half_open(2);
            let timeout = TimeLimiterLayer::builder().timeout_duration(self.timeout);
            let guards = ServiceBuilder::new()
                .layer(breaker.build()?)
                .layer(timeout.build());
            let mut member = boxed(guards.service(plain(mock, streams)));
            // Outside the breaker, which would count its rejections as failures.
            if let Some(quota) = fault.known_quota() {
                let limiter = RateLimiterLayer::per_minute(quota as usize)
                    .window_type(WindowType::SlidingLog);
                member = boxed(
                    ServiceBuilder::new()
                        .layer(limiter.build()?)
                        .service(member),
                );
            }
            chain = Some(match chain {
                Some(rest) => {
                    let fallback =
                        FallbackLayer::<Prompt, PlainReply, Failed>::tower_service::<Plain>(rest);
                    boxed(ServiceBuilder::new().layer(fallback).service(member))
                }
                None => member,
            });
        }
        let retry = RetryLayer::<Prompt, PlainReply, Failed>::builder()
            .max_attempts(3)
            .backoff(ExponentialBackoff::new(Duration::from_secs(1)));
        let chain = chain.expect("a provider");
        Ok(boxed(
            ServiceBuilder::new().layer(retry.build()).service(chain),
        ))
    }
}
