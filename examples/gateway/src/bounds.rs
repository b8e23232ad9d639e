//! How much of the gateway's memory and time a caller's request may take to arrive.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use futures_util::TryStreamExt;
use tokio::time::timeout;

use crate::caller::Tenant;
use crate::error::ApiError;

pub(crate) struct Bodies {
    max_bytes: usize,
    /// Whether there are several tenants, of whom none may take all the room.
    is_shared: bool,
    room: Mutex<Room>,
    time: Duration,
}

struct Room {
    free: usize,
    held_by: HashMap<Option<String>, usize>,
}

/// The room that one body has taken. Dropping it gives that back.
struct Held<'a> {
    bodies: &'a Bodies,
    tenant: Option<String>,
    bytes: usize,
}

impl Held<'_> {
    /// A tenant's other bodies may hold as much as it leaves free. So one that floods gets about half of
    /// the room, two get a third each, and a tenant's first body always fits in what is free.
    fn take(&mut self, bytes: usize) -> bool {
        let room = &mut *self
            .bodies
            .room
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let held = room.held_by.entry(self.tenant.clone()).or_default();
        let kept_free = self.tenant.as_ref().map_or(0, |_| *held - self.bytes);
        let fits = bytes + kept_free <= room.free;
        if fits {
            (room.free, *held, self.bytes) = (room.free - bytes, *held + bytes, self.bytes + bytes);
        }
        fits
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let room = &mut *self
            .bodies
            .room
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        room.free += self.bytes;
        *room.held_by.entry(self.tenant.take()).or_default() -= self.bytes;
    }
}

impl Bodies {
    pub(crate) fn new(
        max_bytes: usize,
        max_total_bytes: usize,
        is_shared: bool,
        time: Duration,
    ) -> Arc<Self> {
        let (free, held_by) = (max_total_bytes.max(max_bytes), HashMap::new());
        Arc::new(Self {
            max_bytes,
            is_shared,
            room: Mutex::new(Room { free, held_by }),
            time,
        })
    }

    /// Takes room as bytes come, so that a large `Content-Length` alone keeps nobody out. It never
    /// waits for room, since two bodies that are half read could be waiting for each other.
    async fn read(
        &self,
        body: Body,
        tenant: Option<&Tenant>,
    ) -> Result<(Bytes, Held<'_>), ApiError> {
        let mut held = Held {
            bodies: self,
            tenant: tenant.filter(|_| self.is_shared).map(|it| it.0.clone()),
            bytes: 0,
        };
        let cut = |_| ApiError::new(StatusCode::BAD_REQUEST, "the body could not be read");
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.try_next().await.map_err(cut)? {
            if bytes.len() + chunk.len() > self.max_bytes {
                let problem = format!("the body is over the limit of {} bytes", self.max_bytes);
                return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, problem));
            }
            if !held.take(chunk.len()) {
                return Err(ApiError::busy("too many large requests are under way"));
            }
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
    let (bytes, _held) = timeout(bodies.time, bodies.read(body, head.extensions.get()))
        .await
        .map_err(late)??;
    Ok(next.run(Request::from_parts(head, bytes.into())).await)
}
