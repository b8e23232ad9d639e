//! OpenAI's routes. Only a request's body goes on to a provider, and none of its headers.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::HeaderValue;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use futures_util::StreamExt;
use serde::Deserialize;
use tower_ai::ai::RequestOptions;
use tower_ai::{ChatRequest, Client, EmbeddingRequest, Report};

use crate::caller::Tenant;
use crate::error::ApiError;

/// The fields that the gateway reads, and the request that it sends on.
#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Call<R> {
    model: Option<String>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    #[serde(flatten)]
    request: R,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

pub(crate) fn routes(client: Client) -> anyhow::Result<Router> {
    for name in client.providers() {
        let fits = HeaderValue::from_str(name).is_ok();
        anyhow::ensure!(fits, "the provider name {name:?} cannot go in a header");
    }
    Ok(Router::new()
        .route("/v1/chat/completions", post(chat))
        .route("/v1/embeddings", post(embeddings))
        .with_state(client))
}

async fn chat(
    State(client): State<Client>,
    Extension(tenant): Extension<Tenant>,
    call: Result<Json<Call<ChatRequest>>, JsonRejection>,
) -> Result<Response, ApiError> {
    let Json(mut call) = call?;
    *call.request.options_mut() = options(&client, call.model, tenant);
    if call.stream != Some(true) {
        let reply = client.chat(call.request).await?;
        return Ok(marked(reply.report(), Json(reply.to_openai())));
    }

    // This waits for the first content, so a failure until then still gets a real status.
    let stream = client.stream(call.request).await?;
    let report = stream.report().clone();
    let include_usage = call.stream_options.and_then(|it| it.include_usage);
    let events = stream
        .into_openai(include_usage == Some(true))
        .map(|event| event.unwrap_or_else(|error| ApiError::from(error).to_event()));
    let body = Body::from_stream(events.map(Ok::<_, Infallible>));
    let headers = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-cache"),
    ];
    Ok(marked(&report, (headers, body)))
}

async fn embeddings(
    State(client): State<Client>,
    Extension(tenant): Extension<Tenant>,
    call: Result<Json<Call<EmbeddingRequest>>, JsonRejection>,
) -> Result<Response, ApiError> {
    let Json(mut call) = call?;
    *call.request.options_mut() = options(&client, call.model, tenant);
    let reply = client.embed(call.request).await?;
    Ok(marked(reply.report(), Json(reply.to_openai())))
}

fn options(client: &Client, model: Option<String>, Tenant(tenant): Tenant) -> RequestOptions {
    let mut options = RequestOptions::default();
    options.prefer = model.filter(|model| client.providers().any(|name| name == model));
    options.tenant = Some(tenant);
    options
}

/// Says who answered, and whether that was the cache or the static answer.
fn marked(report: &Report, answer: impl IntoResponse) -> Response {
    let source = report.source.as_ref();
    let source = source.map(|source| [("x-ai-source", source.as_str())]);
    let degraded = report.is_degraded().then_some([("x-ai-degraded", "true")]);
    (source, degraded, answer).into_response()
}
