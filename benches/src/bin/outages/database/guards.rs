//! What stands between the callers and the database.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use benches::{OURS, RESILIENCE};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};
use tower_ai::Shield;
use tower_ai::ratelimit::{Limiter, Limits};
use tower_resilience::circuitbreaker::{CircuitBreakerError, CircuitBreakerLayer, CircuitState};
use tower_resilience::retry::RetryLayer;

use super::server::{Server, WORKERS};
use crate::load::secs;

/// Makes one request, and says whether it was answered.
type Call = Box<dyn Fn() -> BoxFuture<'static, bool>>;

#[derive(Clone, Copy)]
pub(super) enum Guard {
    None,
    /// tower-resilience's retry above its breaker, both with their defaults.
    Resilience,
    /// `Shield::new`.
    Shield,
    /// The same with `adaptive_concurrency`.
    Adaptive,
    /// The same with `shed_overload`, and told how many calls the database works on at once.
    Shedding,
}

impl Guard {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Resilience => RESILIENCE,
            Self::Shield => OURS,
            Self::Adaptive => "tower-ai-adaptive",
            Self::Shedding => "tower-ai-shedding",
        }
    }

    pub(super) fn around(self, server: Server) -> Result<Call> {
        let shield = Shield::new("db");
        let limiter = |limits| Limiter::builder("db", limits);
        let shield = match self {
            Self::None => return Ok(unguarded(server)),
            Self::Resilience => return peer(server),
            Self::Shield => shield,
            Self::Adaptive => {
                shield.limiter(limiter(Limits::new()).adaptive_concurrency(true).build()?)
            }
            Self::Shedding => {
                let limits = Limits::new().in_flight(WORKERS as u64);
                shield.limiter(limiter(limits).shed_overload(true).build()?)
            }
        };
        Ok(Box::new(move || {
            let (shield, server) = (shield.clone(), server.clone());
            Box::pin(async move { shield.run(|| server.clone().query()).await.is_ok() })
        }))
    }
}

fn unguarded(server: Server) -> Call {
    Box::new(move || server.clone().query().map(|it| it.is_ok()).boxed())
}

/// The peer's breaker times its open period on the system's clock, which tokio cannot pause. So it
/// is given none, and calls are kept from it here for its default of 30 s after each opening.
fn peer(server: Server) -> Result<Call> {
    let open_until = Arc::new(Mutex::new(Instant::now()));
    let on_opening = Arc::clone(&open_until);
    let breaker = CircuitBreakerLayer::builder()
        .wait_duration_in_open(Duration::ZERO)
        .on_state_transition(move |_, state| {
            if state == CircuitState::Open {
                *on_opening.lock().expect("no panic") = Instant::now() + secs(30);
            }
        });
    let breaker = breaker
        .build()?
        .layer(service_fn(move |()| server.clone().query()));
    let attempt = service_fn(move |()| {
        let is_open = Instant::now() < *open_until.lock().expect("no panic");
        let breaker = breaker.clone();
        async move {
            match is_open {
                true => Err(CircuitBreakerError::OpenCircuit),
                false => breaker.oneshot(()).await,
            }
        }
    });
    let stack = RetryLayer::builder().build().layer(attempt);
    Ok(Box::new(move || {
        stack.clone().oneshot(()).map(|it| it.is_ok()).boxed()
    }))
}
