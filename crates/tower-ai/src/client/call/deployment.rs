//! One model on an account, and what a call to it is allowed.

use std::sync::Arc;

use ai_http_service::{CallLimits, Endpoint};
use tower_ai_breaker::{Breaker, State};
use tower_ai_budget::Purse;
use tower_ai_core::latency::Latency;
use tower_ai_fallback::Rivals;
use tower_ai_health::Monitor;
use tower_ai_ratelimit::Limiter;
use tower_ai_retry::RetryPolicy;

use super::maintenance::Maintenance;
use super::request::{CallTerms, RequestState};
use crate::client::billing::bill::Bill;
use crate::client::billing::reserve::{Reserve, tightest};
use crate::client::billing::tenant_events::TenantEvents;
use crate::client::billing::typical::Typical;
use crate::client::operation::{Operation, holds_caps_in_full};
use crate::client::settings::waits::Waits;

/// One kind of work at one provider, with its circuit and all that is learned of it.
#[derive(Clone)]
pub(crate) struct Deployment {
    pub(crate) endpoint: Endpoint,
    pub(crate) model: String,
    pub(crate) circuit: DeploymentCircuit,
    /// For embeddings or rerank, the same provider's circuit for chat.
    pub(crate) chat_circuit: Option<DeploymentCircuit>,
    pub(crate) share: AccountShare,
    pub(crate) retry: Option<RetryPolicy>,
    pub(crate) monitor: Monitor,
    pub(crate) seeks_second_opinion: bool,
    pub(crate) waits: Waits,
    pub(crate) weight: Option<u32>,
    pub(crate) tenants_may_store: bool,
}

impl Deployment {
    /// The provider's name, with `/embeddings` or `/rerank` after it for those.
    pub(crate) fn name(&self) -> &str {
        &self.circuit.name
    }

    pub(crate) fn provider(&self) -> &str {
        self.endpoint.name()
    }

    /// The circuit for chat, which holds what all of the provider's work shares.
    fn main_circuit(&self) -> &DeploymentCircuit {
        self.chat_circuit.as_ref().unwrap_or(&self.circuit)
    }

    pub(crate) fn maintenance(&self) -> &Arc<Maintenance> {
        &self.main_circuit().maintenance
    }

    /// Forcing a provider's circuit for chat open stops its other work too.
    pub(crate) fn why_out_of_service(&self) -> Option<&'static str> {
        let is_forced_open = |it: &DeploymentCircuit| {
            it.breaker.state() == State::Open && it.breaker.status().forced
        };
        if self.maintenance().is_on() {
            return Some("it is out for maintenance");
        }
        (self.chat_circuit.as_ref().is_some_and(is_forced_open))
            .then_some("its circuit is forced open")
    }

    pub(crate) fn latency<R: Operation>(&self) -> Latency {
        match R::IS_STREAM {
            true => self.circuit.to_first_content.clone(),
            false => self.circuit.to_reply.clone(),
        }
    }

    pub(crate) fn rivals<R: Operation>(&self) -> Rivals {
        let shared = &self.main_circuit().rivals;
        (self.waits).rivals(R::IS_STREAM, shared.for_latency(self.latency::<R>()))
    }

    /// The terms of a call that is made now, unless no money and no tenant's tokens bound it.
    pub(crate) fn terms<R: Operation>(&self, state: &RequestState<R>) -> Option<CallTerms<R>> {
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

pub(crate) fn named<'a>(deployments: &'a [Deployment], name: &str) -> Option<&'a Deployment> {
    deployments.iter().find(|it| it.provider() == name)
}

/// A deployment's breaker, with the latencies from which it learns of silence.
#[derive(Clone)]
pub(crate) struct DeploymentCircuit {
    pub(crate) name: String,
    pub(crate) breaker: Breaker,
    pub(crate) to_reply: Latency,
    pub(crate) to_first_content: Latency,
    /// It holds what rivals have shown, for all of the provider's work.
    pub(crate) rivals: Rivals,
    pub(crate) tenant_events: Arc<TenantEvents>,
    pub(crate) maintenance: Arc<Maintenance>,
}

/// A deployment's use of its account's quota.
#[derive(Clone)]
pub(crate) struct AccountShare {
    pub(crate) deployment: String,
    pub(crate) limiter: Limiter,
    pub(crate) reserve: Reserve,
    /// It gives the rate of a provider that has no price and states its costs.
    pub(crate) typical: Typical,
}
