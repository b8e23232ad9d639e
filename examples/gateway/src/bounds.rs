//! How much of the gateway's memory and time a caller's request may take to arrive.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use tokio::time::timeout;
use tower_ai_serve::refusal;

use crate::caller::Tenant;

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
struct Held {
    bodies: Arc<Bodies>,
    tenant: Option<String>,
    bytes: usize,
}

impl Held {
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

impl Drop for Held {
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
    async fn read(&self, body: Body, held: &mut Held) -> Result<Bytes, (StatusCode, String)> {
        let cut = |_| (StatusCode::BAD_REQUEST, "the body could not be read".into());
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.try_next().await.map_err(cut)? {
            if bytes.len() + chunk.len() > self.max_bytes {
                let problem = format!("the body is over the limit of {} bytes", self.max_bytes);
                return Err((StatusCode::PAYLOAD_TOO_LARGE, problem));
            }
            if !held.take(chunk.len()) {
                let problem = "too many large requests are under way";
                return Err((StatusCode::SERVICE_UNAVAILABLE, problem.into()));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    }
}

/// Reads the whole body, and counts it until the answer begins: a retry needs it until then.
pub(crate) async fn buffer(
    State(bodies): State<Arc<Bodies>>,
    mut request: Request,
    next: Next,
) -> Response {
    let tenant = request.extensions().get().filter(|_| bodies.is_shared);
    let mut held = Held {
        bodies: Arc::clone(&bodies),
        tenant: tenant.map(|Tenant(name)| name.clone()),
        bytes: 0,
    };
    let body = std::mem::take(request.body_mut());
    let late = |_| {
        Err((
            StatusCode::REQUEST_TIMEOUT,
            "the body took too long to come".into(),
        ))
    };
    match timeout(bodies.time, bodies.read(body, &mut held))
        .await
        .unwrap_or_else(late)
    {
        Ok(bytes) => *request.body_mut() = bytes.into(),
        Err((status, problem)) => return refusal(&request, status, &problem).into_response(),
    }
    // The service drops these when the answer begins, which may be after it has sent the head.
    request.extensions_mut().insert(Arc::new(held));
    next.run(request).await
}
