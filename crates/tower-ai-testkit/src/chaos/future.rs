use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower_ai_core::{BoxError, Error};

use super::Fault;

pin_project! {
    /// The future of a [`ChaosService`](super::ChaosService).
    pub struct ChaosFuture<F> {
        #[pin]
        call: Option<F>,
        latency: Option<Pin<Box<Sleep>>>,
        fault: Option<Fault>,
    }
}

tower_ai_core::opaque_debug!(ChaosFuture<F>);

/// A call, once its waiting is over.
pub(super) enum Fate<T> {
    Unharmed(T),
    Spoiled(T, Fault),
    Stopped(Fault),
}

impl<F> ChaosFuture<F> {
    pub(super) fn new(call: Option<F>, fault: Option<Fault>) -> Self {
        Self {
            call,
            latency: None,
            fault,
        }
    }
}

impl<F, T, E> ChaosFuture<F>
where
    F: Future<Output = Result<T, E>>,
    E: Into<BoxError>,
{
    pub(super) fn poll_fate(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Fate<T>, Error>> {
        let this = self.project();
        if let Some(Fault::Latency(wait)) = *this.fault {
            let latency = this.latency.get_or_insert_with(|| Box::pin(sleep(wait)));
            ready!(latency.as_mut().poll(cx));
            *this.fault = None;
        }
        let Some(call) = this.call.as_pin_mut() else {
            return match *this.fault {
                Some(Fault::Hang) | None => Poll::Pending,
                Some(fault) => Poll::Ready(Ok(Fate::Stopped(fault))),
            };
        };
        let reply = ready!(call.poll(cx)).map_err(Error::wrap)?;
        Poll::Ready(Ok(match *this.fault {
            Some(fault) => Fate::Spoiled(reply, fault),
            None => Fate::Unharmed(reply),
        }))
    }
}

impl<F, T, E> Future for ChaosFuture<F>
where
    F: Future<Output = Result<T, E>>,
    E: Into<BoxError>,
{
    type Output = Result<T, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(match ready!(self.poll_fate(cx))? {
            Fate::Unharmed(reply) => Ok(reply),
            Fate::Spoiled(_, fault) | Fate::Stopped(fault) => Err(fault.into_error()),
        })
    }
}
