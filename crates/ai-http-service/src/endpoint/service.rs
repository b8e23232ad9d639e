use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, Request, Uri};
use http_body_util::Full;
use tokio::time::Instant;
use tower_ai_core::{Error, Outcome, Report, Verdict};
use tower_service::Service;

use super::{Endpoint, ReplyBody};
use crate::chat::Answer;
use crate::dialect::Chat;
use crate::error::unsent;
use crate::fields::CAP_NAMES;
use crate::inspect::{Clock, Judge, Source, Watch};
use crate::read::{Piece, Reader, Shape};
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

impl Whole {
    /// The body, if a gateway can send it on.
    fn verbatim(&mut self) -> Option<Bytes> {
        let body = std::mem::take(&mut self.body);
        (self.reader.shape == Shape::OpenAi).then(|| body.into_boxed_slice().into())
    }
}

impl Endpoint {
    async fn chat(self, request: ChatRequest) -> Result<ChatReply, Error> {
        let mut whole = self.fetch(self.write(&request, false)?, false).await?;
        if !whole.reader.vectors.is_empty() {
            return Err(whole
                .judge
                .garbled("the reply is not a chat's", &whole.body, None));
        }
        let mut answer = Answer {
            verbatim: whole.verbatim(),
            ..Answer::default()
        };
        let Whole {
            reader, receipt, ..
        } = whole;
        let oddities = [
            (
                reader.shape == Shape::Odd,
                "the reply is not in the API's standard form",
            ),
            (
                reader.has_media,
                "the reply has content that is not text or a tool call",
            ),
        ];
        for (_, warning) in oddities.into_iter().filter(|(found, _)| *found) {
            tracing::warn!(provider = self.name(), "{warning}");
            answer.warnings.push(warning.to_owned());
        }
        answer.finish = reader.finish;
        for piece in reader.pieces {
            if let Piece::Delta(delta) = piece {
                answer.push(delta);
            }
        }
        Ok(ChatReply {
            answer: Arc::new(answer),
            receipt,
        })
    }

    async fn stream(self, request: StreamRequest) -> Result<ChatStream, Error> {
        let body = self.write(&request, true)?;
        let clock = self.0.rules.clock(Instant::now(), true);
        let (judge, source) = self.send(&self.0.stream, body, clock).await?;
        let (mut watch, completion) = Watch::new(judge, source);
        let outcome = clock.run(watch.open_pieces()).await??;
        let receipt = self.receipt(&watch.reader, &self.0.model, outcome, clock);
        Ok(ChatStream::live(watch, completion, receipt))
    }

    async fn embed(self, request: EmbeddingRequest) -> Result<EmbeddingReply, Error> {
        let body = self.api().embeddings(&request, self.embedding_model())?;
        let mut whole = self.fetch(body, true).await?;
        let (wanted, found) = (request.inputs().len(), whole.reader.vectors.len());
        if wanted != found {
            let problem = format!("the reply has {found} vectors for {wanted} inputs");
            return Err(whole
                .judge
                .garbled(&problem, &whole.body, whole.receipt.usage));
        }
        Ok(EmbeddingReply {
            verbatim: whole.verbatim(),
            vectors: whole.reader.vectors.into(),
            base64: request.wants_base64(),
            receipt: whole.receipt,
        })
    }

    fn write(&self, request: &ChatRequest, stream: bool) -> Result<Bytes, Error> {
        let fields = &request.fields;
        let malformed =
            |name: &&str| fields.0.contains_key(*name) && fields.get::<Option<u32>>(name).is_none();
        if let Some(name) = CAP_NAMES.into_iter().find(malformed) {
            return Err(unsent(
                Verdict::Invalid,
                format!("`{name}` must be a whole number"),
            ));
        }
        self.api().chat(&Chat {
            request,
            model: self.model(),
            params: &self.0.params,
            cap: self.output_cap(request),
            cap_field: &self.0.cap_field,
            stream,
        })
    }

    /// Sends a request, and returns the response if its status is a success.
    async fn send(
        &self,
        uri: &Uri,
        body: Bytes,
        clock: Clock,
    ) -> Result<(Judge, Source<ReplyBody>), Error> {
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = uri.clone();
        *request.headers_mut() = self.0.headers.clone();

        let response = clock.run((self.0.sender)(request)).await?;
        let (head, body) = response
            .map_err(|error| self.0.secrets.clean(error))?
            .into_parts();
        let judge = Judge {
            rules: self.0.rules,
            secrets: Arc::clone(&self.0.secrets),
            status: head.status,
            headers: head.headers,
        };
        let mut source = Source::new(body);
        if !head.status.is_success() {
            return Err(judge.refusal(&mut source, clock).await);
        }
        Ok((judge, source))
    }

    async fn fetch(&self, body: Bytes, embeddings: bool) -> Result<Whole, Error> {
        let inner = &*self.0;
        let (uri, model) = if embeddings {
            (&inner.embeddings, &inner.embedding_model)
        } else {
            (&inner.chat, &inner.model)
        };
        let clock = inner.rules.clock(Instant::now(), false);
        let (judge, mut source) = self.send(uri, body, clock).await?;
        clock
            .run(judge.receive(&mut source, inner.rules.reply_limit(embeddings)))
            .await??;
        let reader = judge.read(&source.held)?;
        let outcome = judge
            .outcome(Verdict::Success)
            .with_usage(judge.usage(&reader));
        let receipt = self.receipt(&reader, model, outcome, clock);
        Ok(Whole {
            judge,
            body: source.held,
            reader,
            receipt,
        })
    }

    fn receipt(
        &self,
        reader: &Reader,
        model: &Arc<str>,
        outcome: Outcome,
        clock: Clock,
    ) -> Receipt {
        let mut report = Report::default();
        report.source = Some(tower_ai_core::Source::Provider(Arc::clone(&self.0.name)));
        Receipt {
            model: Arc::clone(reader.model.as_ref().unwrap_or(model)),
            latency: clock.start.elapsed(),
            usage: outcome.usage(),
            allowances: outcome.allowances(),
            report,
        }
    }
}
