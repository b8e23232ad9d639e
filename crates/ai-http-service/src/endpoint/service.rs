use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tower_ai_core::{Deadline, Error, Outcome, Report, Usage, Verdict};
use tower_service::Service;

use super::Endpoint;
use super::exchange::Accepted;
use crate::chat::ReplyContent;
use crate::error::unsent;
use crate::inspect::{Clock, Judge, Watch};
use crate::read::{DocumentKind, Reader};
use crate::receipt::Receipt;
use crate::{ChatReply, ChatRequest, ChatStream, EmbeddingReply, EmbeddingRequest, StreamRequest};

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

/// A reply that was read to its end, and holds no error.
struct Whole {
    judge: Judge,
    body: Vec<u8>,
    reader: Reader,
    receipt: Receipt,
}

impl Endpoint {
    async fn chat(self, request: ChatRequest) -> Result<ChatReply, Error> {
        let clock = self.0.rules.clock(Instant::now(), false);
        if let Some(answerer) = &self.0.answerer {
            return self.ask_service(answerer, request, clock).await;
        }
        let accepted = self.send_chat(&request, false, clock).await?;
        let Whole {
            judge,
            body,
            reader,
            mut receipt,
        } = self.fetch(accepted, false, clock).await?;
        if !reader.vectors.is_empty() {
            return Err(judge.garbled("the reply is not a chat's", &body, None));
        }
        let oddities = [
            (
                reader.shape == DocumentKind::Odd,
                "the reply is not in the API's standard form",
            ),
            (
                reader.has_media,
                "the reply has content that is not text or a tool call",
            ),
        ];
        for (_, warning) in oddities.into_iter().filter(|(found, _)| *found) {
            tracing::warn!(provider = self.name(), "{warning}");
            receipt.warnings.push(warning.to_owned());
        }
        let mut answer = ReplyContent {
            verbatim: reader.relayable(body),
            ..ReplyContent::default()
        };
        answer.conclude(&reader);
        reader
            .pieces
            .into_iter()
            .for_each(|piece| answer.add(piece));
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
        let Accepted {
            judge,
            source,
            mut reader,
            warnings,
        } = self.send_chat(&request, true, clock).await?;
        reader.unbilled.prompt = Usage::new(request.estimated_tokens(), 0);
        let id_in_headers = judge.request_id(None);
        let (mut watch, completion) = Watch::new(judge, source, reader, Deadline::current());
        let outcome = clock.run(watch.open_pieces()).await??;
        let model = watch.reader.model.as_ref().unwrap_or(&self.0.model);
        let receipt = Receipt {
            warnings,
            request_id: id_in_headers.or_else(|| watch.id_in_body()),
            ..self.receipt(model, outcome, clock)
        };
        Ok(ChatStream::live(watch, completion, receipt))
    }

    async fn embed(self, request: EmbeddingRequest) -> Result<EmbeddingReply, Error> {
        if self.0.answerer.is_some() {
            return Err(unsent(
                Verdict::Unfit,
                "this provider has no embeddings".into(),
            ));
        }
        let clock = self.0.rules.clock(Instant::now(), false);
        let accepted = self.send_embeddings(&request, clock).await?;
        let Whole {
            judge,
            body,
            reader,
            receipt,
        } = self.fetch(accepted, true, clock).await?;
        let (wanted, found) = (request.inputs().len(), reader.vectors.len());
        if wanted != found {
            let problem = format!("the reply has {found} vectors for {wanted} inputs");
            return Err(judge.garbled(&problem, &body, receipt.usage));
        }
        Ok(EmbeddingReply {
            verbatim: reader.relayable(body),
            vectors: reader.vectors.into(),
            base64: request.wants_base64(),
            receipt,
        })
    }

    async fn fetch(
        &self,
        accepted: Accepted,
        embeddings: bool,
        clock: Clock,
    ) -> Result<Whole, Error> {
        let Accepted {
            judge,
            mut source,
            reader,
            warnings,
        } = accepted;
        let inner = &*self.0;
        clock
            .run(judge.receive(&mut source, inner.rules.reply_limit(embeddings)))
            .await??;
        let reader = judge.read(&source.held, reader)?;
        let outcome = judge
            .outcome(Verdict::Success)
            .with_usage(judge.usage(&reader));
        let asked = if embeddings {
            &inner.embedding_model
        } else {
            &inner.model
        };
        let model = reader.model.as_ref().unwrap_or(asked);
        Ok(Whole {
            receipt: Receipt {
                warnings,
                request_id: judge.request_id(reader.id.as_deref()),
                ..self.receipt(model, outcome, clock)
            },
            judge,
            body: source.held,
            reader,
        })
    }

    pub(super) fn receipt(&self, model: &Arc<str>, outcome: Outcome, clock: Clock) -> Receipt {
        let mut report = Report::default();
        report.source = Some(tower_ai_core::Source::Provider(Arc::clone(&self.0.name)));
        Receipt {
            model: Arc::clone(model),
            latency: clock.start.elapsed(),
            usage: outcome.usage(),
            request_id: None,
            allowances: outcome.allowances(),
            report,
            warnings: Vec::new(),
        }
    }
}
