//! Readies a call for one provider.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll};

use futures_util::TryFutureExt;
use tower::Service;
use tower_ai_core::{Context, Error, Outcome, Rejection};
use tower_ai_health::{Reason, StepKind};

use super::deployment::Deployment;
use super::request::{ClientCall, Layers, ReplyFuture};
use crate::client::billing::turn::Turn;
use crate::client::operation::Operation;

/// The first step of each call to a deployment. It refuses the call if the provider is out of service,
/// and otherwise gives it its terms, its turn and its caller.
#[derive(Clone)]
pub(crate) struct Prepare<S> {
    inner: S,
    provider: Arc<str>,
    /// With the version of its key that was last seen.
    deployment: Arc<(Deployment, AtomicU64)>,
}

impl<S> Prepare<S> {
    pub(crate) fn new(deployment: &Deployment, inner: S) -> Self {
        let key_version = deployment.endpoint.key_version().into();
        Self {
            inner,
            provider: deployment.provider().into(),
            deployment: Arc::new((deployment.clone(), key_version)),
        }
    }
}

impl<S: Layers<R>, R: Operation> Service<ClientCall<R>> for Prepare<S> {
    type Response = S::Response;
    type Error = Error;
    type Future = ReplyFuture<R>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        // A new key gets its chance here, since the breaker decides when it is asked whether it is ready.
        let (deployment, known_key) = &*self.deployment;
        let key = deployment.endpoint.key_version();
        if known_key.load(Relaxed) != key {
            known_key.store(key, Relaxed);
            deployment.circuit.breaker.reset_if_unusable();
        }
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut call: ClientCall<R>) -> Self::Future {
        let (deployment, _) = &*self.deployment;
        if let Some(why) = deployment.why_out_of_service() {
            let reason = match deployment.maintenance().is_on() {
                true => Reason::Maintenance,
                false => Reason::CircuitOpen,
            };
            call.record.skip(&self.provider, reason);
            let refusal = Error::new(Outcome::rejected(Rejection::CircuitOpen), why);
            return Box::pin(ready(Err(refusal)));
        }
        let terms = deployment.terms(&call).map(Arc::new);
        let reason = terms
            .as_ref()
            .map_or(Reason::Quota, |_| Reason::TenantBudget);
        let wait = StepKind::Wait { reason };
        let turn = Arc::new(Turn::new(&call.record, Some(&self.provider), wait));
        (call.terms, call.turn) = (terms, Some(Arc::clone(&turn)));
        let caller = deployment.circuit.tenant_events.caller(call.tenant_id);
        let context = caller
            .into_iter()
            .fold(Context::current(), Context::with_caller);
        let reply = context.enter(|| self.inner.call(call));
        Box::pin(reply.inspect_err(move |error| turn.fail(error)))
    }
}

/// Says that a call which has to be paid for has come to its next wait.
pub(crate) fn waiting_for<R>(reason: Reason) -> impl Fn(ClientCall<R>) -> ClientCall<R> + Clone {
    move |call| {
        if let (Some(turn), Some(_)) = (&call.turn, &call.terms) {
            turn.wait_for(reason);
        }
        call
    }
}
