use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;
use tower_ai_core::{Error, Verdict};

/// What became of a request given to a [`Queue`](super::Queue).
#[derive(Debug)]
pub enum Submitted<Res> {
    /// The service replied at once.
    Answered(Res),
    /// The worker will run it later.
    Deferred(Ticket<Res>),
}

/// The future answer to a deferred request. The request is run even if this is dropped.
pub struct Ticket<Res> {
    pub(super) id: u64,
    pub(super) answer: oneshot::Receiver<Result<Res, Error>>,
}

tower_ai_core::opaque_debug!(Ticket<Res>);

impl<Res> Ticket<Res> {
    /// A number unique within the queue. Shutdown hands an unfinished request back with it.
    pub fn id(&self) -> u64 {
        self.id
    }
}

impl<Res> Future for Ticket<Res> {
    type Output = Result<Res, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.answer)
            .poll(cx)
            .map(|answer| answer.unwrap_or_else(|_| Err(shut_down())))
    }
}

pub(super) fn shut_down() -> Error {
    Error::new(Verdict::Rejected, "the deferred queue was shut down")
}
