//! One model on an account, and its part of the stack:
//! maintenance → validation → cap and budget → breaker → limiter → health → meter → latency → endpoint.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use ai_http_service::{Ai, Api, Endpoint};
use tower::util::Either;
use tower::{Layer, Service, ServiceBuilder};
use tower_ai_breaker::BreakerLayer;
use tower_ai_budget::SpendLayer;
use tower_ai_core::latency::{Latency, LatencyLayer};
use tower_ai_core::{Classify, Deadline, Error};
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
        let cost =
            move |call: &ClientCall<R>| reserve.cost(&call.request, call.prompt_tokens, &endpoint);
        let reserve = self.share.reserve.clone();
        let endpoint = self.endpoint.clone();
        let charge = move |call: &ClientCall<R>| {
            let (purse, bill) = (call.purse.as_ref()?, call.bill.clone()?);
            let worst = call.request.worst_case(&endpoint).cost;
            let charge = purse.charge(worst.unwrap_or(f64::INFINITY));
            Some(charge.billed_by(move || bill.total()))
        };
        let tariff = Arc::new(Tariff {
            endpoint: self.endpoint.clone(),
            model: self.model.clone(),
            typical: self.share.typical.clone(),
            latency: self.latency::<R>(),
        });
        let inner = ServiceBuilder::new()
            .map_request(|call: ClientCall<R>| ClientCall {
                bill: call.purse.as_ref().map(|_| Bill::default()),
                ..call
            })
            .layer(SpendLayer::new(charge).classifier(Ai))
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
            .map_future(blamed_at_deadline::<R>)
            .map_request(|call: ClientCall<R>| call.request.clone())
            .service(self.endpoint.clone());
        let asks_others = self.seeks_second_opinion;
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
