use std::mem::take;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tower_ai_core::{Deadline, Error, Outcome, Report, Usage, Verdict};
use tower_service::Service;

use super::Endpoint;
use super::answerer::Answerer;
use super::cap::Cap;
use super::exchange::OpenResponse;
use crate::chat::ReplyContent;
use crate::error::unsent;
use crate::inspect::{Clock, Watch};
use crate::price::priced;
use crate::read::reader::DocumentKind;
use crate::receipt::Receipt;
use crate::{
    Api, ChatReply, ChatRequest, ChatStream, EmbeddingReply, EmbeddingRequest, FinishReason,
    RerankReply, RerankRequest, StreamRequest,
};

macro_rules! service {
    ($request:ty => $reply:ty, $method:ident) => {
        impl Service<$request> for Endpoint {
            type Response = $reply;
            type Error = Error;
            type Future = BoxFuture<'static, Result<$reply, Error>>;

            fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
                Poll::Ready(Ok(()))
            }

            fn call(&mut self, request: $request) -> Self::Future {
                Box::pin(self.clone().$method(request))
            }
        }
    };
}

service!(ChatRequest => ChatReply, chat);
service!(StreamRequest => ChatStream, stream);
service!(EmbeddingRequest => EmbeddingReply, embed);
service!(RerankRequest => RerankReply, rerank);

impl Endpoint {
    async fn chat(self, request: ChatRequest) -> Result<ChatReply, Error> {
        let clock = self.0.rules.clock(Instant::now(), false);
        if let Some(answerer) = &self.0.answerer {
            return Box::pin(self.ask_service(answerer, request, clock)).await;
        }
        let mut received = self.send_chat(&request, false, clock).await?;
        self.fetch(&mut received, false, clock).await?;
        self.chat_reply(&mut received, clock)
    }

    fn chat_reply(&self, received: &mut OpenResponse, clock: Clock) -> Result<ChatReply, Error> {
        let mut receipt = self.read_whole(received, &self.0.model, clock)?;
        let OpenResponse {
            judge,
            source,
            reader,
            ..
        } = received;
        let body = take(&mut source.held);
        if !reader.vectors.is_empty() {
            return Err(judge.garbled("the reply is not a chat's", &body, None));
        }
        let oddities = [
            (
                reader.shape == DocumentKind::Odd,
                "the reply is not in the API's standard form",
            ),
            (
                reader.has_media && !reader.is_relayed,
                "the reply has content that is not text or a tool call",
            ),
        ];
        for (_, warning) in oddities.into_iter().filter(|(found, _)| *found) {
            tracing::warn!(provider = self.name(), "{warning}");
            receipt.warnings.push(warning.to_owned());
        }
        let mut answer = ReplyContent::default();
        match reader.is_relayed {
            true => answer.native = Some(body.into_boxed_slice().into()),
            false => answer.verbatim = reader.relayable(body),
        }
        answer.conclude(reader);
        reader.pieces.drain(..).for_each(|piece| answer.add(piece));
        Ok(ChatReply {
            answer: Arc::new(answer),
            receipt,
        })
    }

    async fn stream(self, request: StreamRequest) -> Result<ChatStream, Error> {
        let clock = self.0.rules.clock(Instant::now(), true);
        if let Some(answerer) = &self.0.answerer {
            return self
                .ask_service(answerer, request.0, clock)
                .await
                .map(ChatStream::from);
        }
        let OpenResponse {
            judge,
            source,
            mut reader,
            warnings,
            cap,
        } = *self.send_chat(&request, true, clock).await?;
        reader.unbilled.expected = Usage::new(request.likely_tokens(), 0);
        let id_in_headers = judge.request_id(None);
        let (mut watch, completion) = Watch::new(judge, source, reader, Deadline::current());
        let outcome = clock.run(watch.open_pieces()).await??;
        let model = watch.reader.model.as_ref().unwrap_or(&self.0.model);
        let mut receipt = self.receipt(model, outcome, clock);
        receipt.warnings = warnings;
        receipt.request_id = id_in_headers.or_else(|| watch.id_in_body());
        Ok(ChatStream::live(
            watch,
            completion,
            receipt,
            cap.and_then(Cap::warning),
        ))
    }

    async fn embed(self, request: EmbeddingRequest) -> Result<EmbeddingReply, Error> {
        if self.0.answerer.is_some() {
            return Err(unsent(
                Verdict::Unfit,
                "this provider has no embeddings".into(),
            ));
        }
        let clock = self.0.rules.clock(Instant::now(), false);
        let mut received = self.send_embeddings(&request, clock).await?;
        self.fetch(&mut received, true, clock).await?;
        let receipt = self.read_whole(&mut received, &self.0.embedding_model, clock)?;
        let OpenResponse {
            judge,
            source,
            reader,
            ..
        } = *received;
        let body = source.held;
        let (wanted, found) = (request.inputs().len(), reader.vectors.len());
        if wanted != found {
            let problem = format!("the reply has {found} vectors for {wanted} inputs");
            return Err(judge.garbled(&problem, &body, receipt.usage));
        }
        Ok(EmbeddingReply {
            verbatim: reader.relayable(body),
            needs_mending: reader.needs_mending,
            vectors: reader.vectors.into(),
            base64: request.wants_base64(),
            receipt,
        })
    }

    async fn rerank(self, request: RerankRequest) -> Result<RerankReply, Error> {
        if self.0.answerer.is_some() || self.api() != Api::OpenAi {
            let problem = "only an OpenAI-compatible provider can rerank";
            return Err(unsent(Verdict::Unfit, problem.into()));
        }
        let clock = self.0.rules.clock(Instant::now(), false);
        let mut received = self.send_rerank(&request, clock).await?;
        self.fetch(&mut received, false, clock).await?;
        received.reader.takes_any_json = true;
        let mut receipt = self.read_whole(&mut received, &self.0.model, clock)?;
        // Many state no usage, but a price for the call alone needs none.
        let flat_price = self.price().filter(|it| it.most(1, 0) == it.most(0, 0));
        if let (None, Some(price)) = (receipt.usage, flat_price) {
            let mut usage = Usage::new(request.likely_tokens(), 0);
            usage.is_estimate = true;
            receipt.usage = Some(priced(usage, Some(price)));
        }
        Ok(RerankReply {
            receipt,
            json: received.source.held.into(),
        })
    }

    /// Waits for the whole body.
    async fn fetch(
        &self,
        received: &mut OpenResponse,
        embeddings: bool,
        clock: Clock,
    ) -> Result<(), Error> {
        let limit = self.0.rules.reply_limit(embeddings);
        clock
            .run(received.judge.receive(&mut received.source, limit))
            .await?
    }

    /// Reads a body that has been fetched, for a call that asked for the model `asked`.
    fn read_whole(
        &self,
        received: &mut OpenResponse,
        asked: &Arc<str>,
        clock: Clock,
    ) -> Result<Box<Receipt>, Error> {
        let OpenResponse {
            judge,
            source,
            reader,
            warnings,
            cap,
        } = received;
        judge.read(&source.held, reader)?;
        let outcome = judge
            .outcome(Verdict::Success)
            .with_usage(judge.usage(reader));
        let mut receipt = self.receipt(reader.model.as_ref().unwrap_or(asked), outcome, clock);
        receipt.warnings = take(warnings);
        let reached = cap.filter(|_| reader.finish == Some(FinishReason::Length));
        receipt.warnings.extend(reached.and_then(Cap::warning));
        receipt.request_id = judge.request_id(reader.id.as_deref());
        Ok(receipt)
    }

    pub(super) fn receipt(&self, model: &Arc<str>, outcome: Outcome, clock: Clock) -> Box<Receipt> {
        let mut report = Report::default();
        report.source = Some(tower_ai_core::Source::Provider(Arc::clone(&self.0.name)));
        Box::new(Receipt {
            model: Arc::clone(model),
            latency: clock.start.elapsed(),
            usage: outcome.usage(),
            request_id: None,
            allowances: outcome.allowances(),
            report,
            warnings: Vec::new(),
        })
    }

    pub(super) async fn ask_service(
        &self,
        answerer: &Answerer,
        request: ChatRequest,
        clock: Clock,
    ) -> Result<ChatReply, Error> {
        let (mut request, left_out) = self.translated(&request)?.unwrap_or((request, Vec::new()));
        // A cost cap was checked against this cap, so the service must be told of it.
        let cap = self.cap(&request, &self.own_fields(&request));
        if let Some(cap) = cap.filter(|cap| Some(cap.tokens) != request.fields.cap()) {
            request = request.max_output_tokens(cap.tokens);
        }
        let mut reply = clock.run(answerer(request)).await??;
        let usage = reply.usage().map(|usage| priced(usage, self.price()));
        let model = Some(&reply.receipt.model).filter(|model| !model.is_empty());
        let outcome = Outcome::new(Verdict::Success).with_usage(usage);
        let mut receipt = self.receipt(model.unwrap_or(&self.0.model), outcome, clock);
        let reached = cap.filter(|_| reply.finish_reason() == Some(&FinishReason::Length));
        receipt.warnings = [left_out, reply.receipt.warnings].concat();
        receipt.warnings.extend(reached.and_then(Cap::warning));
        reply.receipt = receipt;
        Ok(reply)
    }
}
