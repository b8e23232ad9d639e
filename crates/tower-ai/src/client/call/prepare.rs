//! Readies a call for one provider.

use std::future::{Ready, ready};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll};

use futures_util::future::Either;
use tower::Service;
use tower_ai_core::{Context, Error, Outcome, Rejection};

use super::deployment::Deployment;
use super::request::ClientCall;
use crate::client::operation::Operation;

/// The first step of each call to a deployment. It refuses the call if the provider is out of service,
/// and otherwise gives it its terms and its caller.
#[derive(Clone)]
pub(crate) struct Prepare<S> {
    inner: S,
    /// With the version of its key that was last seen.
    deployment: Arc<(Deployment, AtomicU64)>,
}

impl<S> Prepare<S> {
    pub(crate) fn new(deployment: &Deployment, inner: S) -> Self {
        let key_version = deployment.endpoint.key_version().into();
        let deployment = Arc::new((deployment.clone(), key_version));
        Self { inner, deployment }
    }
}

impl<S: Service<ClientCall<R>, Error = Error>, R: Operation> Service<ClientCall<R>> for Prepare<S> {
    type Response = S::Response;
    type Error = Error;
    type Future = Either<S::Future, Ready<Result<S::Response, Error>>>;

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
        if let Some(reason) = deployment.why_out_of_service() {
            let refusal = Error::new(Outcome::rejected(Rejection::CircuitOpen), reason);
            return Either::Right(ready(Err(refusal)));
        }
        call.terms = deployment.terms(&call).map(Arc::new);
        let caller = deployment.circuit.tenant_events.caller(call.tenant_id);
        let context = caller
            .into_iter()
            .fold(Context::current(), Context::with_caller);
        Either::Left(context.enter(|| self.inner.call(call)))
    }
}
