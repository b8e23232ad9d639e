//! A stream's body: its events, a comment whenever it is quiet, and an error event if it breaks.
//!
//! A proxy cuts a connection that is silent for a minute or so. But the first byte commits a 200, and
//! then a failure can have no status and no header can say who answered. So the head waits for the
//! first content for 30 s, and only after that goes ahead of it.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::time::{Instant, Sleep, sleep};
use tower_ai::Error;

use crate::error::ApiError;
use crate::response::ServiceBody;
use crate::route::Protocol;

pub(crate) const HEAD_WAIT: Duration = Duration::from_secs(30);

/// A comment goes after each such period with no event, so no silence lasts twice as long.
pub(crate) const QUIET: Duration = Duration::from_secs(10);

/// Each is one event, with its framing.
pub(crate) type Events = BoxStream<'static, Result<Bytes, Error>>;

/// With no `first_comment` there are no keep-alives.
pub(crate) fn response(
    events: Events,
    protocol: Protocol,
    first_comment: Option<Duration>,
) -> Response<ServiceBody> {
    let body = EventBody {
        events: Some(events),
        protocol,
        sent: 0,
        timer: first_comment.map(|wait| Box::pin(sleep(wait))),
        sent_at_timer: 0,
    };
    let mut response = Response::new(body.boxed_unsync());
    response.headers_mut().extend([
        (CONTENT_TYPE, HeaderValue::from_static("text/event-stream")),
        (CACHE_CONTROL, HeaderValue::from_static("no-cache")),
    ]);
    response
}

struct EventBody {
    /// `None` once it has ended.
    events: Option<Events>,
    protocol: Protocol,
    sent: u64,
    timer: Option<Pin<Box<Sleep>>>,
    sent_at_timer: u64,
}

impl EventBody {
    fn poll_quiet(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Some(timer) = &mut self.timer {
            ready!(timer.as_mut().poll(cx));
            timer.as_mut().reset(Instant::now() + QUIET);
            if std::mem::replace(&mut self.sent_at_timer, self.sent) == self.sent {
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }
}

impl Body for EventBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let this = self.get_mut();
        let Some(events) = &mut this.events else {
            return Poll::Ready(None);
        };
        let bytes = match events.poll_next_unpin(cx) {
            Poll::Ready(Some(Ok(event))) => {
                this.sent += 1;
                Some(event)
            }
            Poll::Ready(end) => {
                this.events = None;
                let error = end.and_then(Result::err).map(ApiError::from);
                error.map(|error| error.to_event(this.protocol, this.sent))
            }
            Poll::Pending => {
                ready!(this.poll_quiet(cx));
                Some(Bytes::from_static(b": keep-alive\n\n"))
            }
        };
        Poll::Ready(bytes.map(|bytes| Ok(Frame::data(bytes))))
    }
}
