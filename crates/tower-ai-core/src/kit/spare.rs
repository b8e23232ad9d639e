use std::pin::Pin;
use std::sync::Mutex;
use std::task::{self, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::lock;
use crate::Context;

/// A copy of a service that is never readied, to clone from when a call needs another attempt.
///
/// Calls that succeed at once then never pay for cloning the stack beneath them.
#[derive(Debug)]
pub struct Spare<S>(Mutex<S>);

impl<S: Clone> Spare<S> {
    /// Keeps `service`.
    pub fn new(service: S) -> Self {
        Self(Mutex::new(service))
    }

    /// A clone that holds no readiness.
    pub fn get(&self) -> S {
        lock(&self.0).clone()
    }
}

pin_project! {
    /// Readies a service, calls it, drops it, and awaits the response.
    ///
    /// Unlike tower's `Oneshot` it takes the response future as a plain parameter. Naming
    /// `S::Future` in a field makes rustc fail to prove `Send` for stacks that mention `BoxError`.
    #[must_use = "futures do nothing unless polled"]
    pub struct ReadyCall<S, Req, F> {
        waiting: Option<(S, Req, Context)>,
        #[pin]
        future: Option<F>,
    }
}

crate::opaque_debug!(ReadyCall<S, Req, F>);

impl<S, Req, F> ReadyCall<S, Req, F> {
    /// Will send `request` to `service`, in the [`Context`] that is current now.
    pub fn new(service: S, request: Req) -> Self
    where
        S: Service<Req, Future = F>,
    {
        Self {
            waiting: Some((service, request, Context::current())),
            future: None,
        }
    }
}

impl<S, Req, F, Res, E> Future for ReadyCall<S, Req, F>
where
    S: Service<Req, Response = Res, Error = E, Future = F>,
    F: Future<Output = Result<Res, E>>,
{
    type Output = Result<Res, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some((service, _, context)) = this.waiting {
            ready!(context.enter(|| service.poll_ready(cx)))?;
            let waiting = this.waiting.take();
            this.future
                .set(waiting.map(|(mut service, request, context)| {
                    context.enter(|| service.call(request))
                }));
        }
        this.future
            .as_pin_mut()
            .map_or(Poll::Pending, |future| future.poll(cx))
    }
}
