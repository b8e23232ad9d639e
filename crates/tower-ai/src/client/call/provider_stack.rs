//! One provider's layers:
//! its own retry, if set → prepare → validation → budgets and cap → breaker → limiter → health → meter → latency → endpoint.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use ai_http_service::{Ai, Endpoint};
use tower::util::Either;
use tower::{Layer, Service, ServiceBuilder};
use tower_ai_breaker::BreakerLayer;
use tower_ai_budget::{Charge, Purse, SpendLayer};
use tower_ai_core::latency::LatencyLayer;
use tower_ai_core::{Classify, Deadline, Error, Usage};
use tower_ai_fallback::ValidateLayer;
use tower_ai_health::{HealthLayer, Reason};
use tower_ai_ratelimit::RateLimitLayer;
use tower_ai_retry::RetryLayer;

use super::deployment::Deployment;
use super::meter::{MeterService, MeteredProvider};
use super::prepare::{Prepare, waiting_for};
use super::request::{ClientCall, Layers, ReplyFuture, Stack};
use crate::client::billing::bill::Bill;
use crate::client::operation::Operation;

impl Deployment {
    pub(crate) fn stack<R: Operation>(&self) -> impl Layers<R> + use<R>
    where
        Endpoint: Service<R, Response = R::Reply, Error = Error, Future = ReplyFuture<R>>,
        Ai: Classify<ClientCall<R>, R::Reply>,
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
        let asks_others = self.seeks_second_opinion;
        let vet = move |call: &ClientCall<R>, reply: R::Reply| call.demands.vet(reply, asks_others);
        let to_tenant =
            |call: &ClientCall<R>| charge(call, call.tenant_purse.as_ref()?, Bill::tenants_part);
        let to_client = |call: &ClientCall<R>| charge(call, call.purse.as_ref()?, Bill::total);
        let provider = Arc::new(MeteredProvider {
            endpoint: self.endpoint.clone(),
            model: self.model.clone(),
            typical: self.share.typical.clone(),
            reserve: self.share.reserve.clone(),
            seeks_second_opinion: asks_others,
            latency: self.latency::<R>(),
            monitor: self.monitor.clone(),
            tenant_events: Arc::clone(&self.circuit.tenant_events),
        });
        let stack = ServiceBuilder::new()
            .layer_fn(|inner| Prepare::new(self, inner))
            .layer(ValidateLayer::new(vet).classifier(Ai))
            .layer(SpendLayer::new(to_tenant).classifier(Ai))
            .map_request(waiting_for(Reason::Budget))
            .layer(SpendLayer::new(to_client).classifier(Ai))
            .map_request(waiting_for(Reason::Quota))
            .layer(BreakerLayer::new(self.circuit.breaker.clone()).classifier(Ai))
            .layer(
                RateLimitLayer::new(self.share.limiter.clone())
                    .classifier(Ai)
                    .cost(cost),
            )
            .layer(
                HealthLayer::new(self.monitor.clone())
                    .classifier(Ai)
                    .gen_ai(R::NAME, self.endpoint.vendor(), &self.model),
            )
            .layer_fn(|inner| MeterService {
                inner,
                provider: Arc::clone(&provider),
            })
            .layer(LatencyLayer::new(self.latency::<R>()).classifier(Ai))
            .map_future(blamed_at_deadline::<R>)
            .map_request(|call: ClientCall<R>| call.to_send().clone())
            .service(self.endpoint.clone());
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
