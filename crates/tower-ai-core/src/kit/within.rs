use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};

pin_project! {
    /// A future that yields `None` if an instant passes first.
    ///
    /// Where several of these share an instant, the innermost always ends first, so that the layer
    /// that knows most about the call reports it. `tokio::time::timeout` leaves that to a race.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Within<F> {
        #[pin]
        future: F,
        limit: Option<Instant>,
        #[pin]
        sleep: Option<Sleep>,
    }
}

impl<F> Within<F> {
    /// Runs `future` until `limit`, if there is one.
    #[inline]
    pub fn new(limit: Option<Instant>, future: F) -> Self {
        Self {
            future,
            limit,
            sleep: None,
        }
    }
}

impl<F: Future> Future for Within<F> {
    type Output = Option<F::Output>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let Some(limit) = *this.limit else {
            return this.future.poll(cx).map(Some);
        };
        // Read before the inner future is polled, so that it sees a clock at least as late.
        let expired = Instant::now() >= limit;
        if let Poll::Ready(output) = this.future.poll(cx) {
            return Poll::Ready(Some(output));
        }
        if expired {
            return Poll::Ready(None);
        }
        if this.sleep.is_none() {
            this.sleep.set(Some(sleep_until(limit)));
        }
        if this
            .sleep
            .as_pin_mut()
            .is_some_and(|sleep| sleep.poll(cx).is_ready())
        {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}
