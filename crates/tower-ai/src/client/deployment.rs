//! One model on an account, and its part of the stack:
//! maintenance → validation → terms → cap and budgets → breaker → limiter → health → meter → latency → endpoint.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use ai_http_service::{Ai, Api, ContentFiltered, Endpoint, ProviderError};
use tower::util::Either;
use tower::{Layer, Service, ServiceBuilder};
use tower_ai_breaker::BreakerLayer;
use tower_ai_budget::{Charge, Purse, SpendLayer};
use tower_ai_core::latency::{Latency, LatencyLayer};
use tower_ai_core::{Classify, Deadline, Error, Usage};
use tower_ai_fallback::{Rivals, ValidateLayer};
use tower_ai_health::{HealthLayer, Monitor};
use tower_ai_ratelimit::RateLimitLayer;
use tower_ai_retry::{RetryLayer, RetryPolicy};

use super::call::{ClientCall, Layers, ReplyFuture, Stack};
use super::lasting::{AccountShare, DeploymentCircuit};
use super::maintenance::{InService, Maintenance};
use super::meter::{MeterService, Tariff};
use super::operation::Operation;
use super::tab::Bill;
use super::terms::Prepare;
use super::waits::Waits;

/// A chat model or an embedding model at one provider, with its circuit and all that is learned of it.
#[derive(Clone)]
pub(super) struct Deployment {
    pub(super) endpoint: Endpoint,
    pub(super) model: String,
    pub(super) circuit: DeploymentCircuit,
    /// For embeddings, the same provider's circuit for chat.
    pub(super) chat_circuit: Option<DeploymentCircuit>,
    pub(super) share: AccountShare,
    pub(super) retry: Option<RetryPolicy>,
    pub(super) monitor: Monitor,
    pub(super) seeks_second_opinion: bool,
    pub(super) waits: Waits,
}

impl Deployment {
    /// The provider's name, with `/embeddings` after it for those.
    pub(super) fn name(&self) -> &str {
        &self.circuit.name
    }

    pub(super) fn provider(&self) -> &str {
        self.endpoint.name()
    }

    /// The circuit for chat, which holds what all of the provider's work shares.
    fn main_circuit(&self) -> &DeploymentCircuit {
        self.chat_circuit.as_ref().unwrap_or(&self.circuit)
    }

    pub(super) fn maintenance(&self) -> &Arc<Maintenance> {
        &self.main_circuit().maintenance
    }

    /// OpenTelemetry's name for who runs it. A host that we do not know goes by the API it speaks.
    fn vendor(&self) -> &str {
        match (self.endpoint.host(), self.endpoint.api()) {
            (_, Api::Anthropic) => "anthropic",
            (Some("google"), _) | (_, Api::Gemini) => "gcp.gemini",
            (Some("azure"), _) => "azure.ai.openai",
            (Some("mistral"), _) => "mistral_ai",
            (host, _) => host.unwrap_or("openai"),
        }
    }

    pub(super) fn latency<R: Operation>(&self) -> Latency {
        match R::IS_STREAM {
            true => self.circuit.to_first_content.clone(),
            false => self.circuit.to_reply.clone(),
        }
    }

    pub(super) fn rivals<R: Operation>(&self) -> Rivals {
        let shared = &self.main_circuit().rivals;
        (self.waits).rivals(R::IS_STREAM, shared.for_latency(self.latency::<R>()))
    }

    pub(super) fn stack<R: Operation>(&self) -> impl Layers<R> + use<R>
    where
        Endpoint: Service<R, Response = R::Reply, Error = Error, Future = ReplyFuture<R>>,
        Ai: Classify<ClientCall<R>, R::Reply> + Classify<(), R::Reply>,
    {
        let (reserve, endpoint) = (self.share.reserve.clone(), self.endpoint.clone());
        let cost = move |call: &ClientCall<R>| {
            let (request, prompt) = (call.to_send(), call.prompt_tokens);
            reserve.cost(
                request,
                prompt,
                call.tenant.likely_output(prompt),
                &endpoint,
            )
        };
        let (reserve, asks_others) = (self.share.reserve.clone(), self.seeks_second_opinion);
        let to_tenant =
            |call: &ClientCall<R>| charge(call, call.tenant_purse.as_ref()?, Bill::tenants_part);
        let to_client = |call: &ClientCall<R>| charge(call, call.purse.as_ref()?, Bill::total);
        let tariff = Arc::new(Tariff {
            endpoint: self.endpoint.clone(),
            model: self.model.clone(),
            typical: self.share.typical.clone(),
            latency: self.latency::<R>(),
            witnesses: Arc::clone(&self.circuit.witnesses),
        });
        let inner = ServiceBuilder::new()
            .layer_fn(|inner| Prepare::new(self, inner))
            .layer(SpendLayer::new(to_tenant).classifier(Ai))
            .layer(SpendLayer::new(to_client).classifier(Ai))
            .layer(BreakerLayer::new(self.circuit.breaker.clone()).classifier(Ai))
            .layer(
                RateLimitLayer::new(self.share.limiter.clone())
                    .classifier(Ai)
                    .cost(cost),
            )
            .layer(
                HealthLayer::new(self.monitor.clone())
                    .classifier(Ai)
                    .gen_ai(R::NAME, self.vendor(), &self.model),
            )
            .layer_fn(|inner| MeterService {
                inner,
                tariff: Arc::clone(&tariff),
            })
            .layer(LatencyLayer::new(self.latency::<R>()).classifier(Ai))
            .map_response(move |reply: R::Reply| {
                reserve.observe(&reply);
                reply
            })
            .map_err(move |error| {
                if asks_others {
                    error
                } else {
                    final_if_filtered(error)
                }
            })
            .map_future(blamed_at_deadline::<R>)
            .map_request(|call: ClientCall<R>| call.to_send().clone())
            .service(self.endpoint.clone());
        let vet = ValidateLayer::new(move |call: &ClientCall<R>, reply: R::Reply| {
            call.demands.vet(reply, asks_others)
        });
        let inner = vet.classifier(Ai).layer(inner);
        let stack = InService {
            inner,
            maintenance: self.maintenance().clone(),
            follows: self.chat_circuit.as_ref().map(|it| it.breaker.clone()),
        };
        match self.retry.clone() {
            Some(policy) => {
                let retry = RetryLayer::new().policy(policy).classifier(Ai);
                Either::Left(Stack::new(retry.layer(Stack::new(stack))))
            }
            None => Either::Right(stack),
        }
    }
}

fn charge<R>(call: &ClientCall<R>, purse: &Purse, part: fn(&Bill) -> Usage) -> Option<Charge> {
    let terms = call.terms.as_ref()?;
    let (charge, bill) = (purse.charge(terms.worst), terms.bill.clone());
    Some((charge.with_margin(terms.margin)).billed_by(move || part(&bill)))
}

/// Keeps what a content filter refused from any other provider.
fn final_if_filtered(error: Error) -> Error {
    if error.downcast_ref::<ContentFiltered>().is_none() {
        return error;
    }
    let outcome = error.outcome().unsafe_to_repeat();
    let cause = error.downcast::<ProviderError>();
    cause.map_or_else(|error| error, |cause| Error::new(outcome, cause))
}

/// Fails `call` at the deadline, so that the layers above count the miss and do not just see a drop.
///
/// It needs no timer. The chain has one for the same instant, and polls the call before it gives up.
fn blamed_at_deadline<R: Operation>(
    mut call: ReplyFuture<R>,
) -> impl Future<Output = Result<R::Reply, Error>> + Send {
    let deadline = Deadline::current().map(Deadline::for_call);
    poll_fn(move |cx| match (call.as_mut().poll(cx), deadline) {
        (Poll::Pending, Some(it)) if it.remaining().is_zero() => Poll::Ready(Err(it.error())),
        (polled, _) => polled,
    })
}
