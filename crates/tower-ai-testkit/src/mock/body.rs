use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Sleep, sleep};

use super::InFlight;

/// How a body ends after its last chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// Properly, as far as HTTP can tell.
    Clean,
    /// With a dropped connection.
    Cut,
    /// Never: the connection stays open and nothing more comes.
    Silent,
}

/// The body of a [`MockProvider`](super::MockProvider)'s response.
pub struct MockBody {
    /// Each with the wait before it, besides the gap.
    chunks: std::vec::IntoIter<(Duration, Bytes)>,
    length: Option<usize>,
    gap: Duration,
    pause: Option<Pin<Box<Sleep>>>,
    ending: Ending,
    flushed: bool,
    in_flight: Option<InFlight>,
}

tower_ai_core::opaque_debug!(MockBody);

impl MockBody {
    pub(super) fn new(
        chunks: Vec<(Duration, Bytes)>,
        length: Option<usize>,
        gap: Duration,
        ending: Ending,
        in_flight: InFlight,
    ) -> Self {
        Self {
            chunks: chunks.into_iter(),
            length,
            gap,
            pause: None,
            ending,
            flushed: false,
            in_flight: Some(in_flight),
        }
    }
}

impl Body for MockBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = &mut *self;
        let next = this.chunks.as_slice().first();
        let wait = next.map_or(Duration::ZERO, |(wait, _)| wait.saturating_add(this.gap));
        if !wait.is_zero() {
            let pause = this.pause.get_or_insert_with(|| Box::pin(sleep(wait)));
            ready!(pause.as_mut().poll(cx));
            this.pause = None;
        }
        if let Some((_, chunk)) = this.chunks.next() {
            this.length = this.length.map(|left| left - chunk.len());
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }
        match this.ending {
            Ending::Silent => Poll::Pending,
            // On an error hyper discards what it has not written, and it writes when it must wait.
            Ending::Cut if !std::mem::replace(&mut this.flushed, true) => {
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            ending => {
                let cut = this.in_flight.take().is_some() && ending == Ending::Cut;
                Poll::Ready(cut.then(|| Err(io::ErrorKind::ConnectionReset.into())))
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        let exact = |length| SizeHint::with_exact(length as u64);
        self.length.map(exact).unwrap_or_default()
    }
}
