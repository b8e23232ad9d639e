use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use tower_ai_core::kit::lock;
use tower_ai_core::{BoxError, Error, opaque_debug};

/// The body of a [`GuardService`](crate::GuardService)'s response: the provider's bytes, unchanged.
///
/// A stream that fails, or stops without its terminal event, ends with an error after its bytes.
// The mutex is never contended. It makes the body `Sync`, which reqwest demands.
pub struct GuardBody(Mutex<UnsyncBoxBody<Bytes, Error>>);

opaque_debug!(GuardBody);

impl GuardBody {
    pub(crate) fn new<B>(body: B) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self(Mutex::new(body.map_err(Error::wrap).boxed_unsync()))
    }
}

impl Body for GuardBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        Pin::new(&mut *lock(&self.0)).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        lock(&self.0).is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        lock(&self.0).size_hint()
    }
}
