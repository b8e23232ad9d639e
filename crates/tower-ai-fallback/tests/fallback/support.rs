use std::fmt;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};
use tower::{Service, ServiceExt};
use tower_ai_core::Context;
use tower_ai_core::parts::ReadyCall;
use tower_ai_fallback::{
    Attempt, Chain, ChainBuilder, Classify, Error, Outcome, Verdict, on_error,
};

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn hinted(verdict: impl Into<Outcome>, seconds: u64) -> Outcome {
    verdict.into().with_retry_after(secs(seconds))
}

/// A service's own error, which means nothing to a layer without [`faults`].
#[derive(Debug)]
pub(crate) struct Fault(pub(crate) &'static str, pub(crate) Outcome);

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} broke", self.0)
    }
}

impl std::error::Error for Fault {}

pub(crate) fn faults<Req, Res>() -> impl Classify<Req, Res> + Clone + Send + Sync + 'static {
    on_error(|fault: &Fault| fault.1)
}

/// A service that answers with its name, or fails as it was last told to.
#[derive(Clone)]
pub(crate) struct Mock {
    pub(crate) name: &'static str,
    made: Instant,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    fault: Option<Outcome>,
    latency: Duration,
    calls: Vec<u64>,
}

impl Mock {
    pub(crate) fn new(name: &'static str) -> Self {
        Self {
            name,
            made: Instant::now(),
            state: Arc::default(),
        }
    }

    pub(crate) fn failing(name: &'static str, fault: impl Into<Outcome>) -> Self {
        let mock = Self::new(name);
        mock.fail(fault);
        mock
    }

    pub(crate) fn fail(&self, fault: impl Into<Outcome>) {
        self.state.lock().unwrap().fault = Some(fault.into());
    }

    pub(crate) fn heal(&self) {
        self.state.lock().unwrap().fault = None;
    }

    pub(crate) fn take(&self, latency: Duration) {
        self.state.lock().unwrap().latency = latency;
    }

    /// The second in which each call came.
    pub(crate) fn calls(&self) -> Vec<u64> {
        self.state.lock().unwrap().calls.clone()
    }
}

impl<Req> Service<Req> for Mock {
    type Response = &'static str;
    type Error = Fault;
    type Future = BoxFuture<'static, Result<&'static str, Fault>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Fault>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Req) -> Self::Future {
        let mut state = self.state.lock().unwrap();
        state.calls.push(self.made.elapsed().as_secs());
        let (name, fault, latency) = (self.name, state.fault, state.latency);
        Box::pin(async move {
            if !latency.is_zero() {
                sleep(latency).await;
            }
            match fault {
                Some(fault) => Err(Fault(name, fault)),
                None => Ok(name),
            }
        })
    }
}

/// A service whose `poll_ready` fails.
#[derive(Clone)]
pub(crate) struct Dead;

impl<Req> Service<Req> for Dead {
    type Response = &'static str;
    type Error = Fault;
    type Future = std::future::Ready<Result<&'static str, Fault>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Fault>> {
        Poll::Ready(Err(Fault("dead", Verdict::Transient.into())))
    }

    fn call(&mut self, _: Req) -> Self::Future {
        panic!("called without being ready")
    }
}

pub(crate) fn members<Req: Send + 'static>(mocks: &[&Mock]) -> ChainBuilder<Req, &'static str> {
    let builder = Chain::builder().classifier(faults());
    mocks.iter().fold(builder, |builder, &mock| {
        builder.member(mock.name, mock.clone())
    })
}

pub(crate) fn chain(mocks: &[&Mock]) -> Chain<(), &'static str> {
    members(mocks).build().unwrap()
}

pub(crate) async fn ask<S, Req>(service: &S, request: Req) -> Result<S::Response, Error>
where
    S: Service<Req, Error = Error> + Clone,
{
    service.clone().oneshot(request).await
}

/// As [`ask`], from a layer that has entered `context`.
pub(crate) async fn ask_in<S, Req>(
    context: Context,
    service: &S,
    request: Req,
) -> Result<S::Response, Error>
where
    S: Service<Req, Error = Error> + Clone,
{
    context
        .enter(|| ReadyCall::new(service.clone(), request))
        .await
}

/// Attempts as `"a transient, b success"`.
pub(crate) fn story(attempts: &[Attempt]) -> String {
    let line = |attempt: &Attempt| match &attempt.provider {
        Some(name) => format!("{name} {}", attempt.verdict),
        None => attempt.verdict.to_string(),
    };
    attempts.iter().map(line).collect::<Vec<_>>().join(", ")
}
