//! `orders.rs` on tower-resilience, to compare their lengths. A reload here forgets the circuit.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use rusqlite::{Error, ErrorCode};
use serde::Deserialize;
use tower::util::BoxCloneService;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_resilience::circuitbreaker::{CircuitBreakerError, CircuitBreakerLayer};
use tower_resilience::retry::{ExponentialBackoff, RetryLayer};
use tower_resilience::timelimiter::{TimeLimiterError, TimeLimiterLayer};

use crate::sqlite::Table;

type Timed = TimeLimiterError<Error>;
type Failure = CircuitBreakerError<Timed>;
type Stack = BoxCloneService<u32, (), Failure>;

#[derive(Deserialize)]
struct Settings {
    #[serde(with = "humantime_serde")]
    timeout: Duration,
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

pub(crate) struct Orders {
    table: Table,
    stack: Mutex<Stack>,
}

fn is_worth_retrying(failure: &Failure) -> bool {
    match failure {
        Failure::Inner(Timed::Inner(error)) => matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked)
        ),
        Failure::Inner(Timed::Timeout) => true,
        Failure::OpenCircuit => false,
    }
}

fn is_fault(result: &Result<(), Timed>) -> bool {
    match result {
        Err(Timed::Inner(e)) => e.sqlite_error_code() != Some(ErrorCode::ConstraintViolation),
        other => other.is_err(),
    }
}

fn stack(table: Table, file: &Path) -> Result<Stack, BoxError> {
    let it: Settings = toml::from_str(&std::fs::read_to_string(file)?)?;
    let retry = RetryLayer::builder()
        .name("orders-db")
        .max_attempts(it.retry.max_attempts)
        .backoff(ExponentialBackoff::new(it.retry.base_delay).max_interval(it.retry.max_delay))
        .retry_on(is_worth_retrying);
    let breaker = CircuitBreakerLayer::builder()
        .name("orders-db")
        .consecutive_failures(it.breaker.consecutive_failures)
        .wait_duration_in_open(it.breaker.open_for)
        .failure_classifier(is_fault);
    let timeout = TimeLimiterLayer::builder().timeout_duration(it.timeout);
    let stack = ServiceBuilder::new()
        .layer(retry.build())
        .layer(breaker.build()?)
        .layer(timeout.build())
        .service_fn(move |id| table.clone().insert(id));
    Ok(Stack::new(stack))
}

impl Orders {
    pub(crate) fn new(table: Table, file: &Path) -> Result<Self, BoxError> {
        let stack = Mutex::new(stack(table.clone(), file)?);
        Ok(Self { table, stack })
    }

    pub(crate) fn load(&self, file: &Path) -> Result<(), BoxError> {
        *self.stack.lock().unwrap() = stack(self.table.clone(), file)?;
        Ok(())
    }

    pub(crate) async fn store(&self, id: u32) -> Result<(), Failure> {
        let stack = self.stack.lock().unwrap().clone();
        stack.oneshot(id).await
    }
}
