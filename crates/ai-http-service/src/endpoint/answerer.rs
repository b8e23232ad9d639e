//! A provider that is a service of the user's own, and no HTTP server.

use std::future::poll_fn;
use std::sync::Arc;

use futures_util::future::{BoxFuture, TryFutureExt};
use tower_ai_core::{BoxError, Error};
use tower_service::Service;

use crate::{ChatReply, ChatRequest};

pub(super) type Answerer =
    Arc<dyn Fn(ChatRequest) -> BoxFuture<'static, Result<ChatReply, Error>> + Send + Sync>;

pub(super) fn answerer<S>(service: S) -> Answerer
where
    S: Service<ChatRequest, Response = ChatReply, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    Arc::new(move |request| {
        let mut service = service.clone();
        Box::pin(async move {
            poll_fn(|cx| service.poll_ready(cx).map_err(Error::wrap)).await?;
            service.call(request).map_err(Error::wrap).await
        })
    })
}
