//! A provider that is a service of the user's own, and no HTTP server.

use std::future::poll_fn;
use std::sync::Arc;

use futures_util::future::{BoxFuture, TryFutureExt};
use tower_ai_core::{BoxError, Error, Outcome, Verdict};
use tower_service::Service;

use super::Endpoint;
use super::cap::Cap;
use crate::inspect::Clock;
use crate::price::priced;
use crate::{ChatReply, ChatRequest, FinishReason};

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

impl Endpoint {
    pub(super) async fn ask_service(
        &self,
        answerer: &Answerer,
        mut request: ChatRequest,
        clock: Clock,
    ) -> Result<ChatReply, Error> {
        // A cost cap was checked against this cap, so the service must be told of it.
        let cap = self.cap(&request, &self.own_fields(&request));
        if let Some(cap) = cap.filter(|cap| Some(cap.tokens) != request.fields.cap()) {
            request = request.max_output_tokens(cap.tokens);
        }
        let mut reply = clock.run(answerer(request)).await??;
        let usage = reply.usage().map(|usage| priced(usage, self.price()));
        let model = Some(&reply.receipt.model).filter(|model| !model.is_empty());
        let outcome = Outcome::new(Verdict::Success).with_usage(usage);
        let mut receipt = self.receipt(model.unwrap_or(&self.0.model), outcome, clock);
        let reached = cap.filter(|_| reply.finish_reason() == Some(&FinishReason::Length));
        receipt.warnings = reply.receipt.warnings;
        receipt.warnings.extend(reached.and_then(Cap::warning));
        reply.receipt = receipt;
        Ok(reply)
    }
}
