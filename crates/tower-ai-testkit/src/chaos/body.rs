use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower_ai_core::{BoxError, Error};

use super::Fault;

pin_project! {
    /// The body of an [`HttpChaosService`](super::HttpChaosService)'s response.
    pub struct ChaosBody<B> {
        #[pin]
        real: Option<B>,
        // With `real`, the bytes still to pass before a cut.
        allowance: Option<usize>,
        // What follows `real`.
        last: Option<Result<Bytes, Fault>>,
    }
}

tower_ai_core::opaque_debug!(ChaosBody<B>);

impl<B> ChaosBody<B> {
    pub(super) fn intact(body: B) -> Self {
        Self {
            real: Some(body),
            allowance: None,
            last: None,
        }
    }

    pub(super) fn cut(body: B, bytes: usize) -> Self {
        Self {
            real: Some(body),
            allowance: Some(bytes),
            last: Some(Err(Fault::Cut(bytes))),
        }
    }

    pub(super) fn replaced(bytes: Option<Bytes>) -> Self {
        Self {
            real: None,
            allowance: None,
            last: bytes.map(Ok),
        }
    }
}

impl<B> Body for ChaosBody<B>
where
    B: Body<Data = Bytes>,
    B::Error: Into<BoxError>,
{
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let mut this = self.project();
        let Some(real) = this.real.as_mut().as_pin_mut() else {
            let last = this.last.take();
            return Poll::Ready(last.map(|last| last.map(Frame::data).map_err(Fault::into_error)));
        };
        let Some(allowance) = this.allowance else {
            return real.poll_frame(cx).map_err(Error::wrap);
        };
        if *allowance > 0 {
            let frame = ready!(real.poll_frame(cx))
                .transpose()
                .map_err(Error::wrap)?;
            if let Some(mut data) = frame.and_then(|frame| frame.into_data().ok()) {
                data.truncate(*allowance);
                *allowance -= data.len();
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        // One wait before the error lets a server write out what came so far.
        this.real.set(None);
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        self.last.is_none() && self.real.as_ref().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match (&self.real, &self.last) {
            (Some(real), None) => real.size_hint(),
            _ => SizeHint::default(),
        }
    }
}
