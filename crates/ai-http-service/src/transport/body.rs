use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::sync::OwnedSemaphorePermit;
use tower_ai_core::Error;

use super::failure::broken_body;
use super::gzip::Gunzip;
use super::pools::Pool;
use super::stall::Stall;

/// A reply's body, decompressed. It holds its place in flight until it ends, fails or is dropped.
/// Dropping it early cancels the request.
pub struct TransportBody(Option<OpenBody>);

struct OpenBody {
    incoming: Incoming,
    gunzip: Option<Box<Gunzip>>,
    stall: Option<Stall>,
    _place: (OwnedSemaphorePermit, Pool),
}

tower_ai_core::opaque_debug!(TransportBody);

type Polled = Poll<Option<Result<Frame<Bytes>, Error>>>;

impl TransportBody {
    pub(super) fn wrap(
        mut response: Response<Incoming>,
        place: (OwnedSemaphorePermit, Pool),
        read_timeout: Option<Duration>,
    ) -> Response<Self> {
        let gunzip = Gunzip::for_reply(response.headers_mut());
        response.map(|incoming| {
            Self((!incoming.is_end_stream()).then(|| OpenBody {
                incoming,
                gunzip,
                stall: read_timeout.map(|limit| Stall::new("timeouts.read", limit)),
                _place: place,
            }))
        })
    }
}

impl OpenBody {
    fn poll_decoded(&mut self, cx: &mut Context<'_>) -> Polled {
        let corrupt = |error: io::Error| broken_body("the reply is not valid gzip", error);
        loop {
            if let Some(gunzip) = &mut self.gunzip
                && let Some(piece) = gunzip.next_piece().map_err(corrupt)?
            {
                return Poll::Ready(Some(Ok(Frame::data(piece))));
            }
            let frame = ready!(self.poll_raw(cx)).transpose()?;
            let Some(gunzip) = &mut self.gunzip else {
                return Poll::Ready(frame.map(Ok));
            };
            match frame.map(Frame::into_data) {
                Some(Ok(data)) => gunzip.feed(data),
                end => {
                    gunzip.finish().map_err(corrupt)?;
                    let trailers = end.and_then(Result::err);
                    return Poll::Ready(trailers.map(Ok));
                }
            }
        }
    }

    fn poll_raw(&mut self, cx: &mut Context<'_>) -> Polled {
        let frame = Pin::new(&mut self.incoming).poll_frame(cx);
        if let Some(stall) = &mut self.stall {
            if frame.is_pending() {
                let timed_out = ready!(stall.poll_expired(cx));
                return Poll::Ready(Some(Err(broken_body("the reply stalled", timed_out))));
            }
            stall.end();
        }
        frame.map_err(|error| broken_body("the reply was cut short", error))
    }
}

impl Body for TransportBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Some(open) = &mut self.0 else {
            return Poll::Ready(None);
        };
        let frame = ready!(open.poll_decoded(cx));
        // Readers that trust the length do not poll again.
        let was_last = open.gunzip.is_none() && open.incoming.is_end_stream();
        if was_last || !matches!(frame, Some(Ok(_))) {
            self.0 = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            None => SizeHint::with_exact(0),
            Some(open) if open.gunzip.is_some() => SizeHint::default(),
            Some(open) => open.incoming.size_hint(),
        }
    }
}
