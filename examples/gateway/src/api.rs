//! OpenAI's routes. Only a request's body goes on to a provider, and none of its headers.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::extract::rejection::JsonRejection;
use axum::extract::{FromRequest, Path, Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderName, HeaderValue};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tower_ai::{ChatRequest, Client, EmbeddingRequest, Report};

use crate::error::ApiError;
use crate::options::Options;

const JSON: [(HeaderName, &str); 1] = [(CONTENT_TYPE, "application/json")];

/// The fields that the gateway reads itself.
#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Call {
    model: Option<String>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
}

/// Reads the body twice, since `serde(flatten)` would hold all of it parsed, at many times its size.
async fn read<R: DeserializeOwned>(http: Request) -> Result<(Call, R), JsonRejection> {
    let (head, body) = http.into_parts();
    let body = Bytes::from_request(Request::from_parts(head.clone(), body), &()).await?;
    let again = Request::from_parts(head, body.clone().into());
    let Json(request) = Json::from_request(again, &()).await?;
    let Json(call) = Json::from_bytes(&body)?;
    Ok((call, request))
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

pub(crate) fn routes(client: Client) -> anyhow::Result<Router> {
    for name in client.providers() {
        let fits = HeaderValue::from_str(&name).is_ok();
        anyhow::ensure!(fits, "the provider name {name:?} cannot go in a header");
    }
    Ok(Router::new()
        .route("/v1/chat/completions", post(chat))
        .route("/v1/embeddings", post(embeddings))
        .route("/v1/models", get(models))
        .route("/v1/models/{*name}", get(model))
        .with_state(client))
}

async fn chat(
    State(client): State<Client>,
    Options(mut options): Options,
    http: Request,
) -> Result<Response, ApiError> {
    let (call, mut request) = read::<ChatRequest>(http).await?;
    options.model = call.model;
    *request.options_mut() = options;
    if call.stream != Some(true) {
        let reply = client.chat(request).await?;
        return Ok(marked(
            reply.report(),
            reply.warnings(),
            (JSON, reply.to_openai_json()),
        ));
    }

    // This waits for the first content, so a failure until then still gets a real status.
    let stream = client.stream(request).await?;
    let (report, warnings) = (stream.report().clone(), stream.warnings().to_vec());
    let include_usage = call.stream_options.and_then(|it| it.include_usage);
    let events = stream
        .into_openai(include_usage == Some(true))
        .map(|event| event.unwrap_or_else(|error| ApiError::from(error).to_event()));
    let body = Body::from_stream(events.map(Ok::<_, Infallible>));
    let headers = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-cache"),
    ];
    Ok(marked(&report, &warnings, (headers, body)))
}

async fn embeddings(
    State(client): State<Client>,
    Options(mut options): Options,
    http: Request,
) -> Result<Response, ApiError> {
    let (call, mut request) = read::<EmbeddingRequest>(http).await?;
    options.model = call.model;
    *request.options_mut() = options;
    let reply = client.embed(request).await?;
    Ok(marked(
        reply.report(),
        reply.warnings(),
        (JSON, reply.to_openai_json()),
    ))
}

async fn models(State(client): State<Client>) -> Json<Value> {
    let models: Vec<_> = client.models().iter().map(|name| describe(name)).collect();
    Json(json!({"object": "list", "data": models}))
}

async fn model(
    State(client): State<Client>,
    Path(name): Path<String>,
) -> Result<Json<Value>, ApiError> {
    let known = client
        .models()
        .contains(&name)
        .then(|| Json(describe(&name)));
    known.ok_or_else(ApiError::unknown_model)
}

fn describe(model: &str) -> Value {
    json!({"id": model, "object": "model", "created": 0, "owned_by": "gateway"})
}

/// Says who answered, whether that was the cache or the static answer, and any warnings.
fn marked(report: &Report, warnings: &[String], answer: impl IntoResponse) -> Response {
    let source = report.source.as_ref();
    let source =
        source.and_then(|it| Some([("x-ai-source", HeaderValue::from_str(it.as_str()).ok()?)]));
    let degraded = report.is_degraded().then_some([("x-ai-degraded", "true")]);
    // A warning may quote a provider or a caller, and a header takes only plain ASCII.
    let plain = |text: &String| text.replace(|c: char| !c.is_ascii_graphic(), " ");
    let warnings = warnings
        .iter()
        .map(|warning| ("x-ai-warning", plain(warning)));
    (source, degraded, AppendHeaders(warnings), answer).into_response()
}
