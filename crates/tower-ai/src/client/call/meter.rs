//! Adds each call to a provider to its request's record, with its stated cost or an estimate. What the
//! call used also teaches the estimates for later ones.
//!
//! | The call | Input | Output |
//! |---|---|---|
//! | was refused, or never sent | none | none |
//! | is a stream that was dropped or cut, or any reply with no usage or only zeros | as stated, or else estimated | what came, at a token for four bytes and one at least for each piece, and the tenant's mean of hidden reasoning |
//! | is a stream that ended before any content | estimated | none |
//! | is a whole reply that was dropped or timed out | estimated | the request's own cap, or else the tenant's mean, or 256 before it has one |
//! | is a whole reply that lost a race | estimated | as much as the winner wrote |
//! | broke off, or got a gateway's timeout | estimated | the tenant's mean if it ran for half the usual time, or else none |
//!
//! Input is estimated from the prompt's length, scaled by how about the tenant's last 50 prompts were
//! counted and cached. A stream that is dropped after its finish reason is read on for up to 2 s, for
//! its usage.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use ai_http_service::{ChatReply, ContentFiltered, Endpoint, OutputBounds, ProviderError};
use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tower::Service;
use tower_ai_core::kit::Loss;
use tower_ai_core::latency::Latency;
use tower_ai_core::{Error, Outcome, TimedOut, Usage, Verdict};
use tower_ai_health::Monitor;
use tracing::Span;

use super::request::ClientCall;
use crate::client::billing::bill::Bill;
use crate::client::billing::open_record::{OpenRecord, Winner};
use crate::client::billing::reserve::Reserve;
use crate::client::billing::tenant_events::TenantEvents;
use crate::client::billing::tenant_usage::TenantUsage;
use crate::client::billing::turn::Turn;
use crate::client::billing::typical::Typical;
use crate::client::operation::Operation;
use crate::client::record::RecordedAttempt;
use crate::client::reply::AnyReply;

/// A caller who leaves sooner than a provider could have written the reply has met no outage.
const TOKENS_PER_SECOND: u64 = 50;
const SHORTEST_HANG: Duration = Duration::from_secs(5);

/// What is known of the provider whose calls are metered.
pub(crate) struct MeteredProvider {
    pub(crate) endpoint: Endpoint,
    pub(crate) model: String,
    pub(crate) typical: Typical,
    pub(crate) reserve: Reserve,
    pub(crate) seeks_second_opinion: bool,
    pub(crate) latency: Latency,
    pub(crate) monitor: Monitor,
    pub(crate) tenant_events: Arc<TenantEvents>,
}

#[derive(Clone)]
pub(crate) struct MeterService<S> {
    pub(crate) inner: S,
    pub(crate) provider: Arc<MeteredProvider>,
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
        let mut running = MeteredCall::start(&self.provider, &call);
        let reply = self.inner.call(call);
        Box::pin(async move {
            match reply.await {
                Ok(reply) => Ok(running.answered(reply)),
                Err(error) => Err(running.failed(error)),
            }
        })
    }
}

/// A call under way. Dropping it adds the call to the record.
struct MeteredCall<R: Operation> {
    provider: Arc<MeteredProvider>,
    /// Let go at the answer, so that a long stream holds neither the prompt nor the purse.
    unanswered: Option<ClientCall<R>>,
    tenant: Arc<TenantUsage>,
    prompt_tokens: u64,
    bounds: OutputBounds,
    record: OpenRecord,
    turn: Option<Arc<Turn>>,
    bill: Option<Bill>,
    span: Span,
    sent: Instant,
    outcome: Option<Outcome>,
    /// `None` until the call has ended.
    usage: Option<Usage>,
    model: Option<String>,
    request_id: Option<String>,
    lost_to_rival: bool,
}

impl<R: Operation> MeteredCall<R> {
    fn start(provider: &Arc<MeteredProvider>, call: &ClientCall<R>) -> Self {
        // If health's span is filtered out, the current one is the user's own.
        let is_ours = |span: &Span| span.metadata().is_some_and(|it| it.name() == "gen_ai");
        let span = Some(Span::current())
            .filter(is_ours)
            .unwrap_or_else(Span::none);
        span.record("tenant", call.request.options().tenant.as_deref());
        Self {
            provider: Arc::clone(provider),
            unanswered: Some(call.clone()),
            tenant: Arc::clone(&call.tenant.usage),
            prompt_tokens: call.request.likely_prompt_tokens(),
            bounds: call.to_send().output_bounds(&provider.endpoint),
            record: call.record.clone(),
            turn: call.turn.clone().inspect(|turn| turn.send()),
            bill: call.terms.as_ref().map(|it| it.bill.clone()),
            span,
            sent: Instant::now(),
            outcome: None,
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
        if let Some(call) = self.unanswered.take() {
            self.provider.tenant_events.note_answer(call.tenant_id);
        }
        let written = || {
            reply
                .as_chat()
                .map_or(0, ChatReply::estimated_output_tokens)
        };
        let usage = (reply.usage()).unwrap_or_else(|| self.estimate(written()));
        self.record.note_winner(Winner {
            sent: self.sent,
            answered: Instant::now(),
            output_tokens: usage.output_tokens,
        });
        if R::IS_STREAM {
            let mut expected = self.likely_prompt();
            expected.reasoning_tokens = self.tenant.typical.now().reasoning();
            reply.assume(expected, self.provider.typical.now().price());
        }
        match reply.completion() {
            Some(stream) => {
                self.turn.as_ref().inspect(|turn| turn.begin_stream());
                let ended = stream.clone();
                stream.on_billed(move |outcome, usage| {
                    self.end(outcome.copied(), usage, ended.failure())
                });
            }
            None => {
                if reply.usage().is_none() {
                    self.provider.monitor.add_usage(usage);
                }
                let outcome = Outcome::new(Verdict::Success).with_usage(reply.usage());
                self.end(Some(outcome), Some(usage), None);
            }
        }
        reply
    }

    fn end(&mut self, outcome: Option<Outcome>, usage: Option<Usage>, failure: Option<String>) {
        (self.outcome, self.usage) = (outcome, usage);
        if let Some(turn) = &self.turn {
            turn.end_call(outcome.map(|it| it.verdict()), failure);
        }
        if let Some(used) = outcome.and_then(|it| it.usage()) {
            self.provider.reserve.learn(used);
        }
        let is_whole = outcome.is_some_and(|it| it.is_success());
        let Some(mut usage) = usage.filter(|it| is_whole && !it.is_estimate) else {
            return;
        };
        self.provider.typical.learn(self.prompt_tokens, &usage);
        // Embeddings have no choices, and say nothing of a tenant's chats.
        if let Some(each) = usage.output_tokens.checked_div(self.bounds.choices) {
            usage.output_tokens = each;
            self.tenant.typical.learn(self.prompt_tokens, &usage);
        }
    }

    fn failed(&mut self, mut error: Error) -> Error {
        if !self.provider.seeks_second_opinion {
            error = final_if_filtered(error);
        }
        let (outcome, complaint) = (error.outcome(), error.downcast_ref::<ProviderError>());
        self.identify(complaint.and_then(ProviderError::request_id));
        let status = complaint.and_then(ProviderError::status);
        self.outcome = Some(outcome);
        self.lost_to_rival = error.downcast_ref::<Loss>().is_some();
        if let Some(call) = &self.unanswered {
            call.demands
                .note_refusal(self.provider.endpoint.name(), &error);
            if outcome.verdict() == Verdict::Throttled
                && self.provider.tenant_events.note_throttle(call.tenant_id)
            {
                error = error.tentative();
            }
        }
        // A gateway's timeout says nothing of the model behind it, which may have run on.
        let is_refusal = |status| status >= 400 && !matches!(status, 408 | 504 | 524);
        let is_free = !outcome.was_sent()
            || outcome.verdict() != Verdict::Transient
            || status.is_some_and(|status| is_refusal(status.as_u16()));
        if is_free || outcome.usage().is_some() {
            self.usage = Some(outcome.usage().unwrap_or_default());
            return error;
        }
        // A call that we ended runs on without us. One that broke early was not being answered.
        let is_cut = error.downcast_ref::<TimedOut>().is_some();
        let usual_time = self.provider.latency.quantile(0.5);
        let has_run = usual_time.is_some_and(|it| self.sent.elapsed() >= it / 2);
        let usage = match is_cut || self.lost_to_rival || has_run {
            true => self.estimate_unseen(is_cut),
            false => self.estimate(0),
        };
        self.usage = Some(usage);
        error.with_usage(usage)
    }

    fn identify(&mut self, request_id: Option<&str>) {
        self.span.record("request_id", request_id);
        self.request_id = request_id.map(String::from);
    }

    /// For a call of which nothing came. Closing a stream stops the model, unlike closing any other.
    ///
    /// Whoever cuts a reply could otherwise have long ones for the price of its usual short ones.
    fn estimate_unseen(&self, is_cut: bool) -> Usage {
        let (bounds, mean) = (self.bounds, self.tenant.typical.now().output());
        let cap = bounds.cap.unwrap_or(u64::MAX);
        self.estimate(cap.min(match self.winner() {
            _ if R::IS_STREAM => 0,
            Some(winner) => winner.output_tokens,
            _ if is_cut && bounds.is_callers => bounds.most,
            _ => mean.saturating_mul(bounds.choices),
        }))
    }

    /// The call that answered the request while this one ran.
    fn winner(&self) -> Option<Winner> {
        self.record.winner().filter(|it| it.answered > self.sent)
    }

    fn likely_prompt(&self) -> Usage {
        match self.bounds.choices {
            0 => Usage::new(self.prompt_tokens, 0),
            _ => self.tenant.typical.now().prompt(self.prompt_tokens),
        }
    }

    fn estimate(&self, output_tokens: u64) -> Usage {
        let mut usage = self.likely_prompt();
        (usage.output_tokens, usage.is_estimate) = (output_tokens, true);
        let price = (self.provider.endpoint.price()).or(self.provider.typical.now().price());
        usage.cost = price.map(|price| price.cost(&usage));
        usage
    }

    /// Whether it got nothing from a provider that answered nobody meanwhile, though it had the time.
    fn met_outage(&self, usage: &Usage) -> bool {
        let writing = Duration::from_secs(usage.output_tokens / TOKENS_PER_SECOND);
        let had_time = || match (self.outcome, self.winner()) {
            (Some(outcome), _) if outcome.verdict() != Verdict::Transient => false,
            (Some(outcome), _) if outcome.is_fault() => true,
            (_, Some(winner)) => self.sent < winner.sent,
            _ => self.sent.elapsed() >= writing.max(SHORTEST_HANG),
        };
        self.unanswered.is_some()
            && had_time()
            && !self.provider.tenant_events.has_answered_since(self.sent)
    }
}

impl<R: Operation> Drop for MeteredCall<R> {
    fn drop(&mut self) {
        let usage = self.usage.unwrap_or_else(|| self.estimate_unseen(true));
        // The health layer above only saw it dropped.
        if self.usage.is_none() {
            self.provider.monitor.add_usage(usage);
        }
        let is_waived = self.met_outage(&usage);
        if let Some(bill) = &self.bill {
            bill.set(usage, is_waived);
        }
        let attempt = RecordedAttempt {
            provider: self.provider.endpoint.name().to_owned(),
            model: (self.model.take()).unwrap_or_else(|| self.provider.model.clone()),
            verdict: self.outcome.map(|it| it.verdict()),
            lost_to_rival: self.lost_to_rival,
            request_id: self.request_id.take(),
            usage,
        };
        self.record.add(attempt, is_waived);
    }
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
