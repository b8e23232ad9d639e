//! Puts a request's body to the client, and writes what comes back.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use http::{Extensions, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tower_ai::ai::RequestOptions;
use tower_ai::{Api, ChatRequest, ChatStream, Client, EmbeddingRequest, RerankRequest};

use crate::error::ApiError;
use crate::events::{self, Events, HEAD_WAIT, QUIET};
use crate::response::{ServiceBody, json, receipt};
use crate::route::Protocol;
use crate::translate::{ReplyWriter, translated_reply, translated_stream};
use crate::{messages, responses};

type Answer = Result<Response<ServiceBody>, ApiError>;

/// A request whose body has been read.
pub(crate) struct Call {
    pub(crate) client: Client,
    pub(crate) protocol: Protocol,
    pub(crate) options: RequestOptions,
    pub(crate) headers: http::HeaderMap,
    /// Held until the answer begins, so that a server can count the request by one of them.
    pub(crate) extensions: Extensions,
    pub(crate) body: Bytes,
    pub(crate) keeps_alive: bool,
}

/// The fields that the service reads itself.
#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Asked {
    model: Option<String>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let mut parser = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut parser).map_err(ApiError::bad_request)?;
    parser.end().map(|()| value).map_err(ApiError::bad_request)
}

impl Call {
    /// The body is read twice, since `serde(flatten)` would hold all of it parsed, at many times its size.
    fn set_options(&mut self, options: &mut RequestOptions) -> Result<Asked, ApiError> {
        let mut asked: Asked = parse(&self.body)?;
        *options = std::mem::take(&mut self.options);
        options.model = options.model.take().or(asked.model.take());
        Ok(asked)
    }

    pub(crate) async fn embeddings(mut self) -> Answer {
        let mut request: EmbeddingRequest = parse(&self.body)?;
        self.set_options(request.options_mut())?;
        self.body = Bytes::new();
        let reply = self.client.embed(request).await?;
        Ok(receipt!(reply).on(json(reply.to_openai_json())))
    }

    pub(crate) async fn rerank(mut self) -> Answer {
        let mut request: RerankRequest = parse(&self.body)?;
        self.set_options(request.options_mut())?;
        self.body = Bytes::new();
        let reply = self.client.rerank(request).await?;
        Ok(receipt!(reply).on(json(reply.json().clone())))
    }

    pub(crate) async fn chat(mut self) -> Answer {
        let mut request: ChatRequest = parse(&self.body)?;
        let asked = self.set_options(request.options_mut())?;
        self.body = Bytes::new();
        if asked.stream != Some(true) {
            let reply = self.client.chat(request).await?;
            return Ok(receipt!(reply).on(json(reply.to_openai_json())));
        }
        let include_usage = asked.stream_options.and_then(|it| it.include_usage) == Some(true);
        let write = move |stream: ChatStream| stream.into_openai(include_usage).boxed();
        self.stream(request, write).await
    }

    pub(crate) async fn messages(self) -> Answer {
        let request = ChatRequest::native(
            Api::Anthropic,
            self.body.clone(),
            &self.headers,
            messages::to_chat,
        );
        self.native::<messages::Writer>(request).await
    }

    pub(crate) async fn responses(self) -> Answer {
        let request = ChatRequest::native(
            Api::Responses,
            self.body.clone(),
            &self.headers,
            responses::to_chat,
        );
        self.native::<responses::Writer>(request).await
    }

    async fn native<W: ReplyWriter>(mut self, request: serde_json::Result<ChatRequest>) -> Answer {
        let mut request = request.map_err(ApiError::bad_request)?;
        let asked = self.set_options(request.options_mut())?;
        let body = std::mem::take(&mut self.body);
        if asked.stream == Some(true) {
            return self
                .stream(request, |stream| translated_stream::<W>(stream, body))
                .await;
        }
        let reply = self.client.chat(request).await?;
        let receipt = receipt!(reply);
        Ok(receipt.on(json(match reply.native_json() {
            Some(as_it_came) => as_it_came,
            None => translated_reply::<W>(reply, &body).await?,
        })))
    }

    /// Waits for the first content, so that a failure until then still gets a real status.
    async fn stream(
        self,
        request: ChatRequest,
        write: impl FnOnce(ChatStream) -> Events + Send + 'static,
    ) -> Answer {
        let (client, extensions) = (self.client, self.extensions);
        let opening = async move { client.stream(request).inspect(|_| drop(extensions)).await };
        let mut opening = Box::pin(opening);
        let opened = match self.keeps_alive {
            true => timeout(HEAD_WAIT, &mut opening).await.ok(),
            false => Some((&mut opening).await),
        };
        let Some(stream) = opened.transpose()? else {
            let events = opening
                .map_ok(write)
                .try_flatten_stream()
                .into_stream()
                .boxed();
            return Ok(events::response(
                events,
                self.protocol,
                Some(Duration::ZERO),
            ));
        };
        let (receipt, first_comment) = (receipt!(stream), self.keeps_alive.then_some(QUIET));
        Ok(receipt.on(events::response(
            write(stream),
            self.protocol,
            first_comment,
        )))
    }
}
