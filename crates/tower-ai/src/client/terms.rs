//! What one call to one provider is allowed: its output, its cost and who pays it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{self, Poll};

use ai_http_service::CallLimits;
use tower::Service;
use tower_ai_budget::Purse;
use tower_ai_core::Context;

use super::call::{CallTerms, ClientCall, RequestState};
use super::deployment::Deployment;
use super::operation::{Operation, holds_caps_in_full};
use super::reserve::tightest;
use super::tab::Bill;

impl Deployment {
    /// The terms of a call that is made now, unless no money and no tenant's tokens bound it.
    pub(super) fn terms<R: Operation>(&self, state: &RequestState<R>) -> Option<CallTerms<R>> {
        let (endpoint, limiter) = (&self.endpoint, &self.share.limiter);
        let left = state.purses().map(Purse::left).reduce(f64::min);
        // A cap that the provider's quota holds in full must fit in the tenant's.
        let tenant_quota = (state.tenant.room_beside(state.prompt_tokens))
            .filter(|_| holds_caps_in_full(endpoint) && limiter.status().tokens_left.is_some());
        if left.is_none() && tenant_quota.is_none() {
            return None;
        }
        let prompt = left.map_or(0, |_| state.request.most_prompt_tokens(endpoint));
        let most = |output| {
            endpoint
                .price()
                .map_or(f64::INFINITY, |it| it.most(prompt, output))
        };
        let mut request = state.request.clone();
        request.settings().limits = CallLimits {
            dollars: left.map(|left| left - most(0)),
            provider_quota: Some(tightest(limiter.limits().token_quotas())),
            tenant_quota,
        };
        Some(CallTerms {
            worst: most(request.output_bounds(endpoint).most),
            margin: (request.as_chat()).map_or(0.0, |it| endpoint.attachment_margin(it)),
            bill: Bill::default(),
            request,
        })
    }
}

/// Gives each call to `deployment` its terms and its caller, and a new key its chance.
#[derive(Clone)]
pub(super) struct Prepare<S> {
    inner: S,
    deployment: Arc<(Deployment, AtomicU64)>,
}

impl<S> Prepare<S> {
    pub(super) fn new(deployment: &Deployment, inner: S) -> Self {
        let key_version = deployment.endpoint.key_version().into();
        let deployment = Arc::new((deployment.clone(), key_version));
        Self { inner, deployment }
    }
}

impl<S: Service<ClientCall<R>>, R: Operation> Service<ClientCall<R>> for Prepare<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), S::Error>> {
        // Here, since the breaker decides on a rejection when it is asked whether it is ready.
        let (deployment, known_key) = &*self.deployment;
        let key = deployment.endpoint.key_version();
        if known_key.load(Relaxed) != key {
            known_key.store(key, Relaxed);
            deployment.circuit.breaker.reset_if_unusable();
        }
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut call: ClientCall<R>) -> S::Future {
        let (deployment, _) = &*self.deployment;
        call.terms = deployment.terms(&call).map(Arc::new);
        let caller = deployment.circuit.witnesses.caller(call.tenant_id);
        let context = caller
            .into_iter()
            .fold(Context::current(), Context::with_caller);
        context.enter(|| self.inner.call(call))
    }
}
