//! One line for each request, with nothing of its body or its query.

use axum::extract::{MatchedPath, Request};
use axum::middleware::Next;
use axum::response::Response;
use tower_ai::Record;

use crate::caller::Tenant;
use crate::error::TurnedAway;

/// For a request that reached the client, once its answer has ended or its caller has gone.
pub(crate) fn record(record: &Record) {
    if let Ok(json) = serde_json::to_string(record) {
        tracing::info!("request {json}");
    }
}

/// For one that did not. The error's message stays out, since a parser's may quote the body.
pub(crate) async fn turned_away(request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;
    if response.extensions().get::<TurnedAway>().is_some() {
        tracing::info!(
            status = response.status().as_u16(),
            route = route.as_ref().map(MatchedPath::as_str),
            tenant = response.extensions().get().map(|Tenant(name)| name),
            "request turned away"
        );
    }
    response
}
