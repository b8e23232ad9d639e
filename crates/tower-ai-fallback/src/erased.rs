//! Services of different types behind one.

use std::future::poll_fn;
use std::task::Poll;

use futures_util::future::BoxFuture;
use tokio::task::coop::unconstrained;
use tower_ai_core::kit::Spare;
use tower_ai_core::{BoxError, Classify, Context, Error, Patience};
use tower_service::Service;

pub(crate) type DynClassifier<Req, Res> = dyn Classify<Req, Res> + Send + Sync;

pub(crate) trait Erased<Req, Res>: Send + Sync {
    /// Readies a fresh clone and calls it. `Ok(None)` says that it was unready, and that the request
    /// lacks the patience to wait.
    fn call(&self, request: Req, context: Context) -> BoxFuture<'_, Result<Option<Res>, Error>>;
}

impl<S, Req> Erased<Req, S::Response> for Spare<S>
where
    S: Service<Req, Error: Into<BoxError>, Future: Send> + Clone + Send,
    Req: Send + 'static,
{
    fn call(
        &self,
        request: Req,
        context: Context,
    ) -> BoxFuture<'_, Result<Option<S::Response>, Error>> {
        Box::pin(async move {
            let mut service = self.get();
            let ready = poll_fn(|cx| match context.enter(|| service.poll_ready(cx)) {
                Poll::Pending if context.patience() < Patience::Full => Poll::Ready(Ok(false)),
                poll => poll.map_ok(|()| true).map_err(Error::wrap),
            });
            // Unconstrained, or tokio asking the task to yield would look like backpressure.
            if !unconstrained(ready).await? {
                return Ok(None);
            }
            let response = context.enter(|| service.call(request));
            drop(service);
            response.await.map(Some).map_err(Error::wrap)
        })
    }
}
