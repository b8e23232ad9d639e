use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{self, Poll, ready};

use pin_project_lite::pin_project;
use tower_ai_core::{BoxError, Classify, Context, Error};

use crate::Permit;

pin_project! {
    /// The response future of [`BreakerService`](crate::BreakerService).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, C, Req> {
        #[pin]
        inner: Option<F>,
        permit: Option<Permit>,
        rejection: Option<Error>,
        context: Context,
        classifier: C,
        request: PhantomData<fn(Req)>,
    }
}

tower_ai_core::opaque_debug!(ResponseFuture<F, C, Req>);

impl<F, C, Req> ResponseFuture<F, C, Req> {
    #[inline]
    pub(crate) fn new(call: Result<(Permit, F), Error>, context: Context, classifier: C) -> Self {
        let (inner, permit, rejection) = match call {
            Ok((permit, inner)) => (Some(inner), Some(permit), None),
            Err(rejection) => (None, None, Some(rejection)),
        };
        Self {
            inner,
            permit,
            rejection,
            context,
            classifier,
            request: PhantomData,
        }
    }
}

impl<F, C, Req, Res, E> Future for ResponseFuture<F, C, Req>
where
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    C: Classify<Req, Res>,
{
    type Output = Result<Res, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Some(inner) = this.inner.as_pin_mut() else {
            return Poll::Ready(Err(this.rejection.take().expect("polled after completion")));
        };
        // Apart, so that the compiler can see through a success without writing its outcome down.
        Poll::Ready(match ready!(this.context.watch(|| inner.poll(cx))) {
            Ok(response) => record(
                this.permit,
                this.context,
                this.classifier,
                Ok::<_, Error>(response),
            ),
            Err(error) => record_error(this.permit, *this.context, this.classifier, error),
        })
    }
}

#[inline(always)]
fn record<Req, Res>(
    permit: &mut Option<Permit>,
    context: &Context,
    classifier: &impl Classify<Req, Res>,
    result: Result<Res, impl Into<BoxError>>,
) -> Result<Res, Error> {
    let judged = context.judge(classifier, result);
    if let Some(permit) = permit {
        match judged.completion(classifier) {
            Some(completion) => permit.end_on(completion),
            None => permit.end(Some(&judged.outcome)),
        }
    }
    judged.result
}

#[cold]
fn record_error<Req, Res>(
    permit: &mut Option<Permit>,
    context: Context,
    classifier: &impl Classify<Req, Res>,
    error: impl Into<BoxError>,
) -> Result<Res, Error> {
    record(permit, &context, classifier, Err(error))
}
