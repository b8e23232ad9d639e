//! A service that does what it is told, and notes when it was called.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt};
use tower_ai_retry::{Error, Outcome, Rejection, Verdict};

/// How one call ends, and after how long.
#[derive(Clone, Copy)]
pub(crate) struct Step(Outcome, Duration);

pub(crate) const OK: Step = Step::new(Outcome::new(Verdict::Success));
pub(crate) const DOWN: Step = Step::new(Outcome::new(Verdict::Transient));
pub(crate) const HANG: Step = OK.after(Duration::MAX);

impl Step {
    pub(crate) const fn new(outcome: Outcome) -> Self {
        Self(outcome, Duration::ZERO)
    }

    pub(crate) const fn after(self, latency: Duration) -> Self {
        Self(self.0, latency)
    }
}

pub(crate) fn throttled(hint: Duration) -> Step {
    Step::new(Outcome::new(Verdict::Throttled).with_retry_after(hint))
}

pub(crate) fn rejected(rejection: Rejection, hint: impl Into<Option<Duration>>) -> Step {
    Step::new(Outcome::rejected(rejection).with_retry_after(hint))
}

/// Takes its steps in order and repeats the last. It answers `Ok(2)` or fails with "call 2".
#[derive(Clone)]
pub(crate) struct Script {
    steps: Arc<[Step]>,
    start: Instant,
    times: Arc<Mutex<Vec<Duration>>>,
    in_flight: Arc<()>,
}

impl Script {
    pub(crate) fn new(steps: impl Into<Arc<[Step]>>) -> Self {
        Self {
            steps: steps.into(),
            start: Instant::now(),
            times: Arc::default(),
            in_flight: Arc::default(),
        }
    }

    /// Sends one request through `layer`.
    pub(crate) async fn through<L>(&self, layer: L) -> Result<usize, Error>
    where
        L: Layer<Self, Service: Service<(), Response = usize, Error = Error>>,
    {
        layer.layer(self.clone()).oneshot(()).await
    }

    pub(crate) fn times(&self) -> Vec<Duration> {
        self.times.lock().unwrap().clone()
    }

    pub(crate) fn calls(&self) -> usize {
        self.times.lock().unwrap().len()
    }

    pub(crate) fn in_flight(&self) -> usize {
        // Each clone of the script holds one of each, and a call holds only `in_flight`.
        Arc::strong_count(&self.in_flight) - Arc::strong_count(&self.times)
    }
}

impl<Req> Service<Req> for Script {
    type Response = usize;
    type Error = Error;
    type Future = BoxFuture<'static, Result<usize, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Req) -> Self::Future {
        let mut times = self.times.lock().unwrap();
        times.push(self.start.elapsed());
        let call = times.len();
        let Step(outcome, latency) = self.steps[call.min(self.steps.len()) - 1];
        let in_flight = Arc::clone(&self.in_flight);
        Box::pin(async move {
            let _in_flight = in_flight;
            if !latency.is_zero() {
                sleep(latency).await;
            }
            if outcome.is_success() {
                Ok(call)
            } else {
                Err(Error::new(outcome, format!("call {call}")))
            }
        })
    }
}
