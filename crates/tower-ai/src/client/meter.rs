//! Puts each call to a provider on its request's tab, with its stated cost or an estimate.

use std::sync::Arc;
use std::task::{Context, Poll};

use ai_http_service::{Endpoint, ProviderError};
use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tower::Service;
use tower_ai_core::kit::{Loss, lock};
use tower_ai_core::latency::Latency;
use tower_ai_core::{Error, Outcome, TimedOut, Usage, Verdict};
use tracing::Span;

use super::call::ClientCall;
use super::operation::Operation;
use super::record::RecordedAttempt;
use super::reply::Metered;
use super::tab::{Bill, Tab};
use super::typical::{Sums, Typical};

/// What is known of the provider whose calls are metered.
pub(super) struct Tariff {
    pub(super) endpoint: Endpoint,
    pub(super) model: String,
    pub(super) typical: Typical,
    pub(super) latency: Latency,
}

#[derive(Clone)]
pub(super) struct MeterService<S> {
    pub(super) inner: S,
    pub(super) tariff: Arc<Tariff>,
}

impl<S, R> Service<ClientCall<R>> for MeterService<S>
where
    S: Service<ClientCall<R>, Response = R::Reply, Error = Error, Future: Send + 'static>,
    R: Operation,
{
    type Response = R::Reply;
    type Error = Error;
    type Future = BoxFuture<'static, Result<R::Reply, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, call: ClientCall<R>) -> Self::Future {
        let mut running = MeteredCall::start(&self.tariff, &call);
        let reply = self.inner.call(call);
        Box::pin(async move {
            match reply.await {
                Ok(reply) => Ok(running.answered(reply)),
                Err(error) => Err(running.failed(error)),
            }
        })
    }
}

/// A call under way. Dropping it puts the call on the tab.
struct MeteredCall<R: Operation> {
    tariff: Arc<Tariff>,
    /// Let go at the answer, so that a long stream holds neither the prompt nor the purse.
    unanswered: Option<ClientCall<R>>,
    prompt_tokens: u64,
    tab: Tab,
    bill: Option<Bill>,
    span: Span,
    sent: Instant,
    verdict: Option<Verdict>,
    /// `None` until the call has ended.
    usage: Option<Usage>,
    model: Option<String>,
    request_id: Option<String>,
    lost_to_rival: bool,
}

impl<R: Operation> MeteredCall<R> {
    fn start(tariff: &Arc<Tariff>, call: &ClientCall<R>) -> Self {
        // If health's span is filtered out, the current one is the user's own.
        let is_ours = |span: &Span| span.metadata().is_some_and(|it| it.name() == "gen_ai");
        let span = Some(Span::current())
            .filter(is_ours)
            .unwrap_or_else(Span::none);
        span.record("tenant", call.request.standing().1);
        Self {
            tariff: Arc::clone(tariff),
            unanswered: Some(call.clone()),
            prompt_tokens: call.prompt_tokens,
            tab: call.tab.clone(),
            bill: call.bill.clone(),
            span,
            sent: Instant::now(),
            verdict: None,
            usage: None,
            model: None,
            request_id: None,
            lost_to_rival: false,
        }
    }

    fn answered(mut self, mut reply: R::Reply) -> R::Reply {
        self.span.record("gen_ai.response.model", reply.model());
        self.model = Some(reply.model().to_owned());
        self.identify(reply.request_id());
        self.unanswered = None;
        if R::IS_STREAM {
            let typical = self.tariff.typical.now();
            reply.assume(typical.prompt(self.prompt_tokens), typical.price());
        }
        match reply.completion() {
            Some(stream) => stream.on_billed(move |outcome, usage| {
                self.end(outcome.map(Outcome::verdict), usage);
            }),
            None => {
                let estimate = || self.estimate(|_| reply.tokens_written());
                let usage = reply.usage().unwrap_or_else(estimate);
                self.end(Some(Verdict::Success), Some(usage));
            }
        }
        reply
    }

    fn end(&mut self, verdict: Option<Verdict>, usage: Option<Usage>) {
        (self.verdict, self.usage) = (verdict, usage);
        if let Some(usage) = usage.filter(|it| verdict == Some(Verdict::Success) && !it.is_estimate)
        {
            self.tariff.typical.learn(self.prompt_tokens, &usage);
        }
    }

    fn failed(&mut self, error: Error) -> Error {
        let (outcome, complaint) = (error.outcome(), error.downcast_ref::<ProviderError>());
        self.identify(complaint.and_then(ProviderError::request_id));
        self.verdict = Some(outcome.verdict());
        self.lost_to_rival = error.downcast_ref::<Loss>().is_some();
        // A gateway's timeout says nothing of the model behind it, which may have run on.
        let is_refusal = |status| status >= 400 && !matches!(status, 408 | 504 | 524);
        let status = complaint.and_then(ProviderError::status);
        let is_free = !outcome.was_sent()
            || outcome.verdict() != Verdict::Transient
            || status.is_some_and(|status| is_refusal(status.as_u16()));
        if is_free || outcome.usage().is_some() {
            self.usage = Some(outcome.usage().unwrap_or_default());
            return error;
        }
        // A call that we ended runs on without us. One that broke early was not being answered.
        let is_ours = self.lost_to_rival || error.downcast_ref::<TimedOut>().is_some();
        let usual_time = self.tariff.latency.quantile(0.5);
        let usage = match is_ours || usual_time.is_some_and(|it| self.sent.elapsed() >= it / 2) {
            true => self.estimate_unseen(),
            false => self.estimate(|_| 0),
        };
        self.usage = Some(usage);
        error.with_usage(usage)
    }

    fn identify(&mut self, request_id: Option<&str>) {
        self.span.record("request_id", request_id);
        self.request_id = request_id.map(String::from);
    }

    /// For a call of which nothing came. Closing a stream stops the model, unlike closing any other.
    fn estimate_unseen(&self) -> Usage {
        self.estimate(|typical| match &self.unanswered {
            Some(call) if !R::IS_STREAM => {
                (typical.output()).min(call.request.most_output(&self.tariff.endpoint))
            }
            _ => 0,
        })
    }

    fn estimate(&self, output: impl FnOnce(&Sums) -> u64) -> Usage {
        let typical = self.tariff.typical.now();
        let mut usage = typical.prompt(self.prompt_tokens);
        (usage.output_tokens, usage.is_estimate) = (output(&typical), true);
        let price = self.tariff.endpoint.price().or(typical.price());
        usage.cost = price.map(|price| price.cost(&usage));
        usage
    }
}

impl<R: Operation> Drop for MeteredCall<R> {
    fn drop(&mut self) {
        let usage = self.usage.unwrap_or_else(|| self.estimate_unseen());
        if let Some(bill) = &self.bill {
            *lock(&bill.0) = usage;
        }
        self.tab.add(RecordedAttempt {
            provider: self.tariff.endpoint.name().to_owned(),
            model: self
                .model
                .take()
                .unwrap_or_else(|| self.tariff.model.clone()),
            verdict: self.verdict,
            lost_to_rival: self.lost_to_rival,
            request_id: self.request_id.take(),
            usage,
        });
    }
}
