//! A guard's deadline, applied to the wait for readiness that comes before its `call`.
//!
//! A guard passes on its service's backpressure, so the wait happens in `poll_ready`, where there is
//! no request to fail. The clock therefore starts at the first `Pending`. If it runs out, the guard
//! says that it is ready and fails the call unsent. With a deadline of 1 s, a wait of 0.6 s leaves
//! the call 0.4 s.
//!
//! A service that has been called before may be polled for callers who never wait, as by tower's
//! `load_shed` or `Balance`. So only a new clone's wait is taken from its call's time.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};
use tower_ai_core::Deadline;

#[derive(Debug, Default)]
pub(super) struct ReadyWait {
    clock: Option<(Instant, AssertUnwindSafe<Pin<Box<Sleep>>>)>,
    end: Option<WaitEnd>,
    was_called: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum WaitEnd {
    ReadyAfter(Duration),
    RanOut(Deadline),
}

impl ReadyWait {
    /// Ready if the wait has used up the deadline that `deadline_after` gives for it.
    pub(super) fn poll_run_out(
        &mut self,
        length: Option<Duration>,
        deadline_after: impl FnOnce(Duration) -> Option<Deadline>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        self.end = None;
        let Some(deadline) = deadline_after(self.waited(length)) else {
            return Poll::Pending;
        };
        let timer = || AssertUnwindSafe(Box::pin(sleep_until(deadline.instant())));
        let (_, timer) = (self.clock).get_or_insert_with(|| (Instant::now(), timer()));
        if !deadline.remaining().is_zero() {
            timer.as_mut().reset(deadline.instant());
            ready!(timer.as_mut().poll(cx));
        }
        self.end = Some(WaitEnd::RanOut(deadline));
        Poll::Ready(())
    }

    #[inline]
    pub(super) fn note_ready(&mut self, length: Option<Duration>) {
        if self.clock.is_some() {
            let waited = self.waited(length);
            self.end = (!self.was_called).then_some(WaitEnd::ReadyAfter(waited));
            self.clock = None;
        }
    }

    /// How the wait before this call ended, if that bears on the call.
    #[inline]
    pub(super) fn take(&mut self) -> Option<WaitEnd> {
        (self.clock, self.was_called) = (None, true);
        self.end.take()
    }

    fn waited(&mut self, length: Option<Duration>) -> Duration {
        // A caller who waited would have been woken long ago, so this is another.
        let too_long = length.unwrap_or_default().saturating_mul(2);
        self.clock.take_if(|(since, _)| since.elapsed() > too_long);
        (self.clock.as_ref()).map_or(Duration::ZERO, |(since, _)| since.elapsed())
    }
}
