use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{HeaderMap, Response};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::{Grpc, status, timeout};
use crate::{BoxError, Completer, Completion, Deadline, Error, Outcome};

pin_project! {
    /// A response body, unchanged, whose end is reported to the layers that it came through.
    #[derive(Default)]
    pub struct AttemptBody<B> {
        #[pin]
        inner: B,
        ending: TrailerWatch,
    }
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

impl<B: Body> AttemptBody<B> {
    /// Gives `response` a [`Completion`], unless its head has the status already.
    pub(super) fn watch(mut response: Response<B>, deadline: Option<Deadline>) -> Response<Self> {
        let completer = status::in_head(&response).is_none().then(|| {
            let (completer, completion) = Completion::before_content();
            response.extensions_mut().insert(completion);
            completer
        });
        let mut ending = TrailerWatch {
            completer,
            deadline,
        };
        if response.body().is_end_stream() {
            ending.report_trailers(&HeaderMap::new());
        }
        response.map(|inner| Self { inner, ending })
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for AttemptBody<B> {
    type Data = B::Data;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, Error>>> {
        let mut this = self.project();
        let next = ready!(this.inner.as_mut().poll_frame(cx));
        let next = next.map(|frame| frame.map_err(Error::wrap));
        match next
            .as_ref()
            .map(|frame| frame.as_ref().map(Frame::trailers_ref))
        {
            Some(Ok(Some(trailers))) => this.ending.report_trailers(trailers),
            Some(Err(error)) => this.ending.report(Grpc::new().judge_error(error)),
            Some(Ok(None)) if !this.inner.is_end_stream() => {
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
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
