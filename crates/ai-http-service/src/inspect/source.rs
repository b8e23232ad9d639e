use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Body, SizeHint};
use tower_ai_core::BoxError;

/// A stated length is trusted this far when a buffer is made for it.
const MAX_RESERVE: u64 = 1 << 20;

/// A response's body, and what has been read of it but not handed on.
pub(crate) struct BodyReader<B> {
    /// `None` once it has ended or been closed.
    body: Option<Pin<Box<B>>>,
    pub(crate) held: Vec<u8>,
    pub(super) trailers: Option<HeaderMap>,
    /// The error that ended the body.
    pub(super) broken: Option<BoxError>,
}

impl<B: Body<Error: Into<BoxError>>> BodyReader<B> {
    pub(crate) fn new(body: B) -> Self {
        Self {
            body: Some(Box::pin(body)),
            held: Vec::new(),
            trailers: None,
            broken: None,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.body.is_none()
    }

    pub(super) fn close(&mut self) {
        self.body = None;
    }

    /// How many bytes are known to be still to come.
    fn promised(&self) -> u64 {
        self.body
            .as_ref()
            .map_or(0, |body| body.size_hint().lower())
    }

    /// How many bytes are held and still to come, if that is known.
    pub(super) fn size_hint(&self) -> SizeHint {
        let unread = match &self.body {
            Some(body) => body.size_hint().exact(),
            None => self.broken.is_none().then_some(0),
        };
        let length = unread.and_then(|unread| unread.checked_add(self.held.len() as u64));
        length.map(SizeHint::with_exact).unwrap_or_default()
    }

    pub(super) fn promises_over(&self, limit: usize) -> bool {
        self.promised() > limit as u64
    }

    /// The next data, or `None` at the end, clean or not.
    pub(super) fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let Some(body) = &mut self.body else {
            return Poll::Ready(None);
        };
        // A body that is always ready must not keep timeouts and other tasks from running.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let frame = ready!(body.as_mut().poll_frame(cx));
        budget.made_progress();
        match frame.map(|frame| frame.map(http_body::Frame::into_data)) {
            Some(Ok(Ok(mut data))) => {
                return Poll::Ready(Some(data.copy_to_bytes(data.remaining())));
            }
            Some(Ok(Err(trailers))) => self.trailers = trailers.into_trailers().ok(),
            Some(Err(error)) => self.broken = Some(error.into()),
            None => {}
        }
        self.close();
        Poll::Ready(None)
    }

    /// Reads until the end, until more than `limit` bytes are held, or until a frame is `enough`.
    pub(super) async fn hold(&mut self, limit: usize, enough: impl Fn(&[u8]) -> bool) {
        self.held
            .reserve_exact(self.promised().min(MAX_RESERVE) as usize);
        while self.held.len() <= limit {
            let Some(data) = poll_fn(|cx| self.poll_data(cx)).await else {
                return;
            };
            self.held.extend_from_slice(&data);
            if enough(&data) {
                return;
            }
        }
    }
}
