//! Starts a broken stream again, as part of the same request.
//!
//! An attempt is one call to each provider, so none gets more calls in all than `max_attempts`. Those
//! that have had the request go last. Say A and B have two attempts: A's stream breaks, then B's, then
//! A's again, and B has the last call.

use std::sync::Arc;

use ai_http_service::{Ai, ChatStream, StreamRequest};
use tower_ai_core::{Context, Deadline, Error, Repeat, Verdict};
use tower_ai_retry::RetryPolicy;

use super::request::{ClientCall, ReplyFuture, RequestState, Stack};

/// A model's chain for streams, without the layers above it.
pub(crate) struct StreamChain {
    pub(crate) chain: Stack<StreamRequest>,
    pub(crate) providers: Vec<String>,
    pub(crate) retry: RetryPolicy,
}

struct Restart {
    chain: Arc<StreamChain>,
    state: Arc<RequestState<StreamRequest>>,
    context: Context,
    deadline: Option<Deadline>,
}

/// Lets each stream that `stack` gives start again through `chain`.
pub(crate) fn restartable(stack: Stack<StreamRequest>, chain: StreamChain) -> Stack<StreamRequest> {
    let chain = Arc::new(chain);
    Stack::from_fn(move |call| {
        let restart = Restart {
            chain: Arc::clone(&chain),
            state: Arc::clone(&call.state),
            context: Context::current(),
            deadline: None,
        };
        let stream = stack.send(call);
        Box::pin(async move {
            let deadline = Deadline::current();
            Ok(Restart {
                deadline,
                ..restart
            }
            .attach(stream.await?))
        })
    })
}

impl Restart {
    fn attach(self, stream: ChatStream) -> ChatStream {
        stream.restart_with(move |broken| Box::pin(self.run(broken)))
    }

    /// The next stream, or else the error that broke the last, with the attempts since.
    async fn run(self, mut broken: Error) -> Result<ChatStream, Error> {
        let Some(next) = self.send(&broken) else {
            return Err(broken);
        };
        let record = self.state.record.clone();
        record.end(None);
        let result = match next.await {
            Ok(stream) => Ok(self.attach(stream)),
            Err(mut failure) => {
                let earlier = std::mem::take(&mut broken.report_mut().attempts);
                failure.report_mut().prepend(earlier);
                broken.report_mut().attempts = failure.attempts().to_vec();
                Err(broken)
            }
        };
        record.conclude(&result);
        result
    }

    fn send(&self, broken: &Error) -> Option<ReplyFuture<StreamRequest>> {
        let (outcome, StreamChain { retry, .. }) = (broken.outcome(), &*self.chain);
        let deadline = self.deadline.filter(|it| !it.remaining().is_zero())?;
        if !outcome.is_retryable() || !Repeat::Always.allows(&outcome) {
            return None;
        }
        let asked = (broken.attempts().iter()).filter(|it| it.verdict != Verdict::Rejected);
        let asked: Vec<_> = asked.filter_map(|it| it.provider.clone()).collect();
        let calls = |name: &str| asked.iter().filter(|it| ***it == *name).count() as u32;
        let most = match retry.max_attempts() {
            most if most > 1 && retry.pay_for_repeat(Some(broken)) => most,
            _ => 1,
        };
        let only = &self.state.request.options().only;
        let is_allowed = |name: &String| only.as_ref().is_none_or(|only| only.contains(name));
        let providers = self.chain.providers.iter();
        let left: Vec<_> = providers
            .filter(|it| is_allowed(it) && calls(it) < most)
            .collect();
        let mut spent = left.iter().map(|name| calls(name)).max()?;

        let state = &*self.state;
        let route = state.route.clone().only(left);
        let state = Arc::new(RequestState {
            route: asked
                .into_iter()
                .fold(route, |route, name| route.after_others(name)),
            ..state.for_another_call()
        });
        let (chain, context) = (Arc::clone(&self.chain), self.context);
        Some(Box::pin(deadline.scope(async move {
            // The first pass answers for the attempts that were made before it.
            let pass = |context: Context| {
                let spent = std::mem::take(&mut spent);
                let context =
                    context.with_retries_left(context.retries_left().saturating_sub(spent));
                let stream =
                    context.enter(|| chain.chain.send(ClientCall::new(Arc::clone(&state))));
                async move {
                    stream.await.map_err(|mut error| {
                        error.report_mut().pass.repeats += spent;
                        error
                    })
                }
            };
            chain.retry.run_in(context, Ai, pass).await
        })))
    }
}
