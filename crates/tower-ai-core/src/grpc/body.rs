use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::{Body, Frame, SizeHint};

use super::{Grpc, status, timeout};
use crate::{BoxError, Completer, Completion, Deadline, Error, Outcome};

/// A response body, unchanged, whose end is reported to the layers that it came through.
pub struct AttemptBody<B> {
    inner: B,
    /// What `inner` gave while the headers were held.
    first: Poll<Option<Frame<Bytes>>>,
    ending: TrailerWatch,
}

crate::opaque_debug!(AttemptBody<B>);

#[derive(Default)]
struct TrailerWatch {
    completer: Option<Completer>,
    deadline: Option<Deadline>,
}

impl TrailerWatch {
    fn report(&mut self, outcome: Outcome) {
        if let Some(completer) = self.completer.take() {
            let late = self.deadline.as_ref().is_some_and(timeout::has_passed);
            completer.complete(if late { outcome.blameless() } else { outcome });
        }
    }

    fn report_trailers(&mut self, trailers: &HeaderMap) {
        let code = status::stated(trailers).unwrap_or(status::UNKNOWN);
        self.report(Grpc::new().judge(code, trailers));
    }
}

impl<B: Default> Default for AttemptBody<B> {
    fn default() -> Self {
        Self::new(B::default())
    }
}

impl<B> AttemptBody<B> {
    pub(super) fn new(inner: B) -> Self {
        Self {
            inner,
            first: Poll::Pending,
            ending: TrailerWatch::default(),
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> AttemptBody<B> {
    /// Reads one frame ahead. Trailers that state a failure join the headers, which makes the response
    /// the one that gRPC calls trailers-only. Any other frame is kept for the reader.
    pub(super) fn poll_first(
        response: &mut Response<Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        let mut first = ready!(response.body_mut().poll_next(cx)).transpose()?;
        let headers = response.headers_mut();
        if let Some(trailers) = first.as_mut().and_then(Frame::trailers_mut)
            && status::stated(trailers).is_some_and(|code| code != status::OK)
            && headers.try_reserve(trailers.len()).is_ok()
        {
            headers.extend(trailers.drain());
            first = None;
        }
        response.body_mut().first = Poll::Ready(first);
        Poll::Ready(Ok(()))
    }

    /// Gives `response` a [`Completion`], unless its head has the status already.
    pub(super) fn watch(
        mut response: Response<Self>,
        deadline: Option<Deadline>,
    ) -> Response<Self> {
        let completer = status::in_head(&response).is_none().then(|| {
            let (completer, completion) = Completion::before_content();
            response.extensions_mut().insert(completion);
            completer
        });
        let body = response.body_mut();
        body.ending = TrailerWatch {
            completer,
            deadline,
        };
        if body.is_end_stream() {
            body.ending.report_trailers(&HeaderMap::new());
        }
        response
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        match std::mem::replace(&mut self.first, Poll::Pending) {
            Poll::Ready(first) => Poll::Ready(first.map(Ok)),
            Poll::Pending => Pin::new(&mut self.inner)
                .poll_frame(cx)
                .map_err(Error::wrap),
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for AttemptBody<B> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.get_mut();
        let next = ready!(this.poll_next(cx));
        match next
            .as_ref()
            .map(|frame| frame.as_ref().map(Frame::trailers_ref))
        {
            Some(Ok(Some(trailers))) => this.ending.report_trailers(trailers),
            Some(Err(error)) => this.ending.report(Grpc::new().judge_error(error)),
            Some(Ok(None)) if !this.is_end_stream() => {
                this.ending
                    .completer
                    .iter()
                    .for_each(Completer::note_content);
            }
            // A reader may stop at `is_end_stream`, and never poll for the end.
            Some(Ok(None)) | None => this.ending.report_trailers(&HeaderMap::new()),
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        match &self.first {
            Poll::Ready(first) => first.is_none(),
            Poll::Pending => self.inner.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self.first {
            Poll::Ready(_) => SizeHint::new(),
            Poll::Pending => self.inner.size_hint(),
        }
    }
}
