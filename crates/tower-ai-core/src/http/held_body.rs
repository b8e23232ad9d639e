//! A response's body that says when it ends.
//!
//! The response keeps its type, so that layers further out can still name it. A body that has a
//! `Default` and can stream is a boxed one, and so it can be boxed again.

use std::any::Any;
use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::{BoxBody, UnsyncBoxBody};

use crate::Completer;

/// Keeps `end` until `body` ends. One of a known length is taken to be in memory, and so to be over.
pub(super) fn hold<B: Body + 'static>(mut body: B, end: Option<Completer>) -> B {
    if end.is_none() || body.size_hint().exact().is_some() {
        return body;
    }
    let any: &mut dyn Any = &mut body;
    if let Some(body) = any.downcast_mut::<axum_core::body::Body>() {
        *body = axum_core::body::Body::new(HeldBody(take(body), end));
    } else if let Some(body) = any.downcast_mut::<BoxBody<B::Data, B::Error>>() {
        *body = BoxBody::new(HeldBody(take(body), end));
    } else if let Some(body) = any.downcast_mut::<UnsyncBoxBody<B::Data, B::Error>>() {
        *body = UnsyncBoxBody::new(HeldBody(take(body), end));
    }
    body
}

struct HeldBody<B>(B, Option<Completer>);

impl<B: Body + Unpin> Body for HeldBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let frame = ready!(Pin::new(&mut self.0).poll_frame(cx));
        if !matches!(frame, Some(Ok(_))) {
            self.1 = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
