use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::Within;
use crate::{BoxError, Deadline, Error};

pin_project! {
    /// A call that fails with the deadline's [error](Deadline::error) if that passes first.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Bounded<F> {
        #[pin]
        call: Within<F>,
        deadline: Option<Deadline>,
    }
}

impl<F> Bounded<F> {
    /// Runs `call` until `deadline`, if there is one.
    pub fn new(deadline: Option<Deadline>, call: F) -> Self {
        Self {
            call: Within::new(deadline.map(|deadline| deadline.instant()), call),
            deadline,
        }
    }
}

impl<F, Res, E> Future for Bounded<F>
where
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
{
    type Output = Result<Res, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match (this.call.poll(cx), this.deadline) {
            (Poll::Ready(Some(result)), _) => Poll::Ready(result.map_err(Error::wrap)),
            (Poll::Ready(None), Some(deadline)) => Poll::Ready(Err(deadline.error())),
            _ => Poll::Pending,
        }
    }
}
