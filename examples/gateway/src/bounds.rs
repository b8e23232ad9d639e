//! How much of the gateway's memory and time a caller's request may take to arrive.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use futures_util::TryStreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::error::ApiError;

pub(crate) struct Bodies {
    max_bytes: usize,
    /// A permit for each byte that all requests together may still hold.
    room: Semaphore,
    time: Duration,
}

impl Bodies {
    pub(crate) fn new(max_bytes: usize, max_total_bytes: usize, time: Duration) -> Arc<Self> {
        let total = max_total_bytes.max(max_bytes).min(Semaphore::MAX_PERMITS);
        let room = Semaphore::new(total);
        Arc::new(Self {
            max_bytes,
            room,
            time,
        })
    }

    /// Takes room as bytes come, so that a large `Content-Length` alone keeps nobody out. It never
    /// waits for room, since two bodies that are half read could be waiting for each other.
    async fn read(&self, body: Body) -> Result<(Bytes, SemaphorePermit<'_>), ApiError> {
        let take = |bytes: usize| {
            let permit = self
                .room
                .try_acquire_many(bytes.try_into().unwrap_or(u32::MAX));
            permit.map_err(|_| ApiError::busy("too many large requests are under way"))
        };
        let cut = |_| ApiError::new(StatusCode::BAD_REQUEST, "the body could not be read");
        let (mut chunks, mut bytes, mut held) = (body.into_data_stream(), Vec::new(), take(0)?);
        while let Some(chunk) = chunks.try_next().await.map_err(cut)? {
            if bytes.len() + chunk.len() > self.max_bytes {
                let problem = format!("the body is over the limit of {} bytes", self.max_bytes);
                return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, problem));
            }
            held.merge(take(chunk.len())?);
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes.into(), held))
    }
}

/// Reads the whole body, and counts it until the answer begins: a retry needs it until then.
pub(crate) async fn buffer(
    State(bodies): State<Arc<Bodies>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let late = |_| {
        ApiError::new(
            StatusCode::REQUEST_TIMEOUT,
            "the body took too long to come",
        )
    };
    let (bytes, _held) = timeout(bodies.time, bodies.read(body))
        .await
        .map_err(late)??;
    Ok(next.run(Request::from_parts(head, bytes.into())).await)
}
