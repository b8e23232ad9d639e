use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};
use tower_ai_core::TimedOut;
use tower_ai_core::kit::after;

/// Times one wait after another. It touches neither clock nor heap until something has to wait.
pub(super) struct Stall {
    limit: TimedOut,
    timer: Option<Pin<Box<Sleep>>>,
    waiting: bool,
}

impl Stall {
    pub(super) fn new(setting: &'static str, limit: Duration) -> Self {
        Self {
            limit: TimedOut::new(setting, limit),
            timer: None,
            waiting: false,
        }
    }

    /// Starts a wait or goes on with it. Ready once that wait has lasted too long.
    pub(super) fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<TimedOut> {
        let deadline = || after(Instant::now(), self.limit.after());
        let timer = self
            .timer
            .get_or_insert_with(|| Box::pin(sleep_until(deadline())));
        if !std::mem::replace(&mut self.waiting, true) {
            timer.as_mut().reset(deadline());
        }
        ready!(timer.as_mut().poll(cx));
        Poll::Ready(self.limit)
    }

    /// Ends the wait, and says whether there was one.
    pub(super) fn end(&mut self) -> bool {
        std::mem::take(&mut self.waiting)
    }
}
