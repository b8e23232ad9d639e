//! One line for each request, with nothing of its body or its query.

use std::io;

use axum::extract::{MatchedPath, Request};
use axum::http::HeaderName;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tower_ai::{Record, Report};
use tower_ai_serve::request_id;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

use crate::caller::Tenant;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// How many lines may wait for a reader that has fallen behind. Further ones are lost.
const MAX_WAITING_LINES: usize = 10_000;

/// Logs to standard error from a thread of its own, so that a full disk or a stuck pipe stops no request.
pub(crate) fn start() -> (NonBlocking, WorkerGuard) {
    let (log, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_WAITING_LINES)
        .finish(io::stderr());
    let writer = log.clone();
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_writer(writer)
        .init();
    (log, guard)
}

/// Gives a request and its reply the caller's id, or a new one, whatever the route.
pub(crate) async fn identify(mut request: Request, next: Next) -> Response {
    let id = request_id(request.headers());
    if let Ok(value) = id.parse() {
        request.headers_mut().insert(REQUEST_ID, value);
    }
    ([(REQUEST_ID, id)], next.run(request).await).into_response()
}

/// For a request that reached the client, once its answer has ended or its caller has gone.
pub(crate) fn record(record: &Record) {
    if let Ok(json) = serde_json::to_string(record) {
        tracing::info!("request {json}");
    }
}

/// For one that did not. The error's message stays out, since a parser's may quote the body.
pub(crate) async fn turned_away(request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().cloned();
    let id = request_id(request.headers());
    let response = next.run(request).await;
    if !response.status().is_success() && response.extensions().get::<Report>().is_none() {
        tracing::info!(
            status = response.status().as_u16(),
            route = route.as_ref().map(MatchedPath::as_str),
            tenant = response.extensions().get().map(|Tenant(name)| name),
            id,
            "request turned away"
        );
    }
    response
}
