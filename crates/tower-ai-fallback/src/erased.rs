//! Services of different types behind one.

use std::future::poll_fn;
use std::task::Poll;

use futures_util::future::BoxFuture;
use tokio::task::coop::unconstrained;
use tower_ai_core::kit::Spare;
use tower_ai_core::{BoxError, Classify, Error};
use tower_service::Service;

pub(crate) type DynClassifier<Req, Res> = dyn Classify<Req, Res> + Send + Sync;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfUnready {
    Wait,
    Skip,
}

pub(crate) trait Erased<Req, Res>: Send + Sync {
    /// Readies a fresh clone and calls it. `Ok(None)` says that it was unready and was skipped.
    fn call(
        &self,
        request: Req,
        if_unready: IfUnready,
    ) -> BoxFuture<'_, Result<Option<Res>, Error>>;
}

impl<S, Req> Erased<Req, S::Response> for Spare<S>
where
    S: Service<Req, Error: Into<BoxError>, Future: Send> + Clone + Send,
    Req: Send + 'static,
{
    fn call(
        &self,
        request: Req,
        if_unready: IfUnready,
    ) -> BoxFuture<'_, Result<Option<S::Response>, Error>> {
        Box::pin(async move {
            let mut service = self.get();
            let ready = poll_fn(|cx| match service.poll_ready(cx) {
                Poll::Pending if if_unready == IfUnready::Skip => Poll::Ready(Ok(false)),
                poll => poll.map_ok(|()| true).map_err(Error::wrap),
            });
            // Unconstrained, or tokio asking the task to yield would look like backpressure.
            if !unconstrained(ready).await? {
                return Ok(None);
            }
            let response = service.call(request);
            drop(service);
            response.await.map(Some).map_err(Error::wrap)
        })
    }
}
