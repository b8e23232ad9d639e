//! Layers beneath your own rig client. rig needs Rust 1.95.
//!
//! [`Layered`] is an HTTP client for rig. Give it to a provider's `connect` or `with_http`:
//!
//! ```
//! use rig_core::providers::openai::OpenAIConfig;
//! use tower_ai::{BoxError, GuardLayer, ratelimit::Quota, reqwest::Layered};
//!
//! async fn ask(key: &str) -> Result<String, BoxError> {
//!     let guard = GuardLayer::new("openai").limiter(Quota::per_minute(60));
//!     let openai = OpenAIConfig::new(key).connect(Layered::new(reqwest::Client::new(), guard));
//!     Ok(openai.chat("MODEL").call("When is low tide?").await?.text())
//! }
//! ```
//!
//! A provider's refusal is rig's usual error, with the status, headers and body. A rejection, a
//! timeout or a failed connection is a `ProviderError::Http`, whose `Error::Instance` holds an
//! [`Error`](crate::Error).

use bytes::Bytes;
use futures_util::{TryFutureExt, TryStreamExt};
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::BodyExt;
use reqwest::multipart::{Form, Part};
use rig_core::http_client::multipart::PartContent;
use rig_core::http_client::{
    Error, HttpClientExt, LazyBody, MultipartForm, Result, StreamingResponse,
};

use crate::reqwest::{Layered, failure};

impl HttpClientExt for Layered {
    fn send<T, U>(
        &self,
        request: Request<T>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static
    where
        T: Into<Bytes> + Send,
        U: From<Bytes> + Send + 'static,
    {
        exchange(self.clone(), request.map(Into::into)).map_ok(lazy)
    }

    fn send_multipart<U>(
        &self,
        request: Request<MultipartForm>,
    ) -> impl Future<Output = Result<Response<LazyBody<U>>>> + Send + 'static
    where
        U: From<Bytes> + Send + 'static,
    {
        let client = self.clone();
        async move { exchange(client, encode(request).await?).await.map(lazy) }
    }

    fn send_streaming<T>(
        &self,
        request: Request<T>,
    ) -> impl Future<Output = Result<StreamingResponse>> + Send
    where
        T: Into<Bytes> + Send,
    {
        exchange(self.clone(), request.map(Into::into)).map_ok(|response| {
            response.map(|body| Box::pin(body.into_data_stream().map_err(instance)) as _)
        })
    }
}

/// Sends a request. rig expects any status but a success as an error.
async fn exchange(client: Layered, request: Request<Bytes>) -> Result<Response<reqwest::Body>> {
    let request = request.try_into().map_err(instance)?;
    let response = client.execute(request).await.map_err(Error::instance)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response.into());
    }
    let headers = response.headers().clone();
    // The status must reach rig even if the body is cut.
    let body = response.text().await.unwrap_or_default();
    Err(Error::non_success_with_details(status, headers, body))
}

fn lazy<U: From<Bytes> + 'static>(response: Response<reqwest::Body>) -> Response<LazyBody<U>> {
    response.map(|body| {
        let whole = body.collect().map_ok(|whole| whole.to_bytes().into());
        Box::pin(whole.map_err(instance)) as _
    })
}

/// Encodes a form with reqwest, since rig's own encoder does not escape names.
async fn encode(request: Request<MultipartForm>) -> Result<Request<Bytes>> {
    let (mut head, fields) = request.into_parts();
    let mut form = Form::new();
    for field in fields.into_parts() {
        let (name, content, filename, content_type) = field.into_pieces();
        let mut part = match content {
            PartContent::Text(text) => Part::text(text),
            PartContent::Binary(bytes) => Part::stream(bytes),
        };
        if let Some(filename) = filename {
            part = part.file_name(filename);
        }
        if let Some(content_type) = content_type {
            part = part.mime_str(content_type.as_ref()).map_err(instance)?;
        }
        form = form.part(name, part);
    }
    let content_type = format!("multipart/form-data; boundary={}", form.boundary());
    head.headers.insert(CONTENT_TYPE, content_type.try_into()?);
    let chunks: Vec<Bytes> = form.into_stream().try_collect().await.map_err(instance)?;
    Ok(Request::from_parts(head, chunks.concat().into()))
}

fn instance(error: reqwest::Error) -> Error {
    Error::instance(failure(error))
}
