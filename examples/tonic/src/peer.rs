//! `client.rs` on tower-resilience, to compare their lengths.
//!
//! It cannot send a body twice, so this guards one unary method and not the channel. A reload
//! forgets the circuits.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use serde::Deserialize;
use tonic::{Code, Response, Status, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_client::HealthClient};
use tower::{BoxError, ServiceBuilder, ServiceExt, util::BoxCloneService};
use tower_resilience::circuitbreaker::{CircuitBreakerError, CircuitBreakerLayer};
use tower_resilience::fallback::{FallbackError, FallbackLayer};
use tower_resilience::retry::{ExponentialBackoff, RetryLayer};

type Reply = Response<HealthCheckResponse>;
type Stack = BoxCloneService<HealthCheckRequest, Reply, Status>;

#[derive(Deserialize)]
struct Settings {
    retry: Retry,
    breaker: Breaker,
}

#[derive(Deserialize)]
struct Retry {
    max_attempts: usize,
    #[serde(with = "humantime_serde")]
    base_delay: Duration,
    #[serde(with = "humantime_serde")]
    max_delay: Duration,
}

#[derive(Deserialize)]
struct Breaker {
    consecutive_failures: usize,
    #[serde(with = "humantime_serde")]
    open_for: Duration,
}

pub(crate) struct Backends {
    channels: Vec<(&'static str, Channel)>,
    stack: Mutex<Stack>,
}

fn is_unavailable(status: &Status) -> bool {
    status.code() == Code::Unavailable
}

fn is_fault(result: &Result<Reply, Status>) -> bool {
    use Code::*;
    let faults = [
        Unknown,
        DeadlineExceeded,
        Aborted,
        Internal,
        Unavailable,
        DataLoss,
    ];
    result.as_ref().is_err_and(|it| faults.contains(&it.code()))
}

fn stack(channels: &[(&str, Channel)], file: &Path) -> Result<Stack, BoxError> {
    let it: Settings = toml::from_str(&std::fs::read_to_string(file)?)?;
    let mut rest: Option<Stack> = None;
    for (name, channel) in channels.iter().rev().cloned() {
        let breaker = CircuitBreakerLayer::builder()
            .name(name)
            .consecutive_failures(it.breaker.consecutive_failures)
            .wait_duration_in_open(it.breaker.open_for)
            .failure_classifier(is_fault);
        let backend = ServiceBuilder::new()
            .map_err(|error| match error {
                CircuitBreakerError::Inner(status) => status,
                CircuitBreakerError::OpenCircuit => Status::unavailable("circuit is open"),
            })
            .layer(breaker.build()?)
            .service_fn(move |request: HealthCheckRequest| {
                let mut client = HealthClient::new(channel.clone());
                async move { client.check(request).await }
            });
        rest = Some(match rest {
            None => Stack::new(backend),
            Some(rest) => ServiceBuilder::new()
                .boxed_clone()
                .map_err(|(FallbackError::Inner(it) | FallbackError::FallbackFailed(it))| it)
                .layer(FallbackLayer::tower_service(rest).handle(is_unavailable))
                .service(backend),
        });
    }
    let retry = RetryLayer::builder()
        .name("health")
        .max_attempts(it.retry.max_attempts)
        .backoff(ExponentialBackoff::new(it.retry.base_delay).max_interval(it.retry.max_delay))
        .retry_on(is_unavailable);
    let retry = ServiceBuilder::new().boxed_clone().layer(retry.build());
    Ok(retry.service(rest.ok_or("there is no backend")?))
}

impl Backends {
    pub(crate) fn new(
        channels: Vec<(&'static str, Channel)>,
        file: &Path,
    ) -> Result<Self, BoxError> {
        let stack = Mutex::new(stack(&channels, file)?);
        Ok(Self { channels, stack })
    }

    pub(crate) fn load(&self, file: &Path) -> Result<(), BoxError> {
        *self.stack.lock().unwrap() = stack(&self.channels, file)?;
        Ok(())
    }

    pub(crate) async fn check(&self, request: HealthCheckRequest) -> Result<Reply, Status> {
        let stack = self.stack.lock().unwrap().clone();
        stack.oneshot(request).await
    }
}
