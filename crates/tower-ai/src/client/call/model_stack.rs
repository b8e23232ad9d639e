//! The stack above the providers: static answer → cache → retry → hedge → chain.
//!
//! Each request brings its deadline into scope. The chain ends a call at it, and retry sleeps only
//! within it, so no layer here needs a timer for it.

use std::sync::Arc;

use ai_http_service::{Ai, ChatReply, Endpoint, StreamRequest};
use tower::util::Either;
use tower::{Layer, Service, ServiceExt};
use tower_ai_core::{Classify, Context, Deadline, Error, Rejection, SettingError, Verdict};
use tower_ai_fallback::cache::Policy;
use tower_ai_fallback::{AnswerLayer, CacheLayer, Chain, answer};
use tower_ai_health::{HealthLayer, Monitor};
use tower_ai_retry::{HedgeDelay, HedgeLayer, RetryLayer, RetryPolicy};

use super::conclusion::is_about_prompt;
use super::deployment::Deployment;
use super::request::{ClientCall, Layers, ReplyFuture, Stack};
use super::restart::{StreamChain, restartable};
use super::stale::{AnswerCache, CacheAdapter};
use crate::client::operation::Operation;
use crate::client::reply::AnyReply;
use crate::client::settings::builder::Covers;

/// The state that all of a client's stacks share.
pub(crate) struct Stacks {
    pub(crate) retry: RetryPolicy,
    pub(crate) has_rivals: bool,
    pub(crate) seeks_second_opinion: bool,
    pub(crate) hedge: Option<HedgeDelay>,
    pub(crate) cache: Option<AnswerCache>,
    pub(crate) static_answer: Option<ChatReply>,
    pub(crate) static_answer_if: Option<Covers>,
    pub(crate) overall: Monitor,
}

impl Stacks {
    pub(crate) fn live<R: Operation>(
        &self,
        deployments: &[Deployment],
    ) -> Result<Stack<R>, SettingError>
    where
        Endpoint: Service<R, Response = R::Reply, Error = Error, Future = ReplyFuture<R>>,
        Ai: Classify<ClientCall<R>, R::Reply>,
    {
        Ok(self.retried(self.chain(deployments)?, deployments))
    }

    pub(crate) fn live_stream(
        &self,
        deployments: &[Deployment],
    ) -> Result<Stack<StreamRequest>, SettingError> {
        let chain = Stack::new(self.chain(deployments)?);
        let providers = deployments.iter().map(|it| it.provider().to_owned());
        let again = StreamChain {
            chain: chain.clone(),
            providers: providers.collect(),
            retry: self.retry.clone(),
        };
        Ok(restartable(self.retried(chain, deployments), again))
    }

    fn chain<R: Operation>(
        &self,
        deployments: &[Deployment],
    ) -> Result<impl Layers<R> + use<R>, SettingError>
    where
        Endpoint: Service<R, Response = R::Reply, Error = Error, Future = ReplyFuture<R>>,
        Ai: Classify<ClientCall<R>, R::Reply>,
    {
        let mut chain = Chain::builder()
            .classifier(Ai)
            .second_opinion(self.seeks_second_opinion)
            .route(|call: &ClientCall<R>| Some(call.route.clone()));
        let mut follows_weighted = false;
        for deployment in deployments {
            let weight = deployment.weight;
            let (name, stack) = (deployment.endpoint.name(), deployment.stack::<R>());
            let is_peer = std::mem::replace(&mut follows_weighted, weight.is_some());
            chain = match weight {
                Some(weight) if is_peer => chain.peer(name, stack).weight(weight),
                weight => chain.member(name, stack).weight(weight.unwrap_or(1)),
            };
            let retry = self.retry.clone();
            chain = chain.repeat_if(deployment.latency::<R>(), move |it| {
                retry.pay_for_repeat(it)
            });
            if self.has_rivals {
                chain = chain.rivals(deployment.rivals::<R>());
            }
        }
        Ok(match &self.hedge {
            Some(delay) => {
                let hedge = HedgeLayer::new(delay.apart())
                    .policy(self.retry.clone())
                    .classifier(Ai);
                Either::Left(Stack::new(hedge.layer(chain.build()?)))
            }
            None => Either::Right(chain.build()?),
        })
    }

    fn retried<R: Operation>(&self, stack: impl Layers<R>, deployments: &[Deployment]) -> Stack<R>
    where
        Ai: Classify<ClientCall<R>, R::Reply>,
    {
        let stack = RetryLayer::new()
            .policy(self.retry.clone())
            .classifier(Ai)
            .layer(stack);
        let monitors: Arc<[_]> = deployments
            .iter()
            .map(|it| (it.endpoint.name().to_owned(), it.monitor.clone()))
            .collect();
        let stack = stack.map_response(move |reply| note_overruled(reply, &monitors));
        Stack::new(stack)
    }

    pub(crate) fn cached<R: Operation>(&self, stack: Stack<R>) -> Stack<R>
    where
        CacheAdapter: Policy<ClientCall<R>, R::Reply, Key = [u8; 32], Value = ChatReply>,
        Ai: Classify<ClientCall<R>, R::Reply>,
    {
        let Some(cache) = self.cache.clone() else {
            return stack;
        };
        Stack::new(
            CacheLayer::with_policy(cache, CacheAdapter)
                .classifier(Ai)
                .layer(with_stand_in_deadline(stack)),
        )
    }

    pub(crate) fn answered<R: Operation<Reply: From<ChatReply>>>(&self, stack: Stack<R>) -> Stack<R>
    where
        Ai: Classify<ClientCall<R>, R::Reply>,
    {
        let Some(answer) = self.static_answer.clone() else {
            return stack;
        };
        let outage = Error::rejected("provider".into(), Rejection::CircuitOpen, None);
        let layer = AnswerLayer::with_policy(StaticAnswer {
            answer,
            rule: self.static_answer_if.clone(),
            outage: Arc::new(outage),
        });
        Stack::new(layer.classifier(Ai).layer(with_stand_in_deadline(stack)))
    }

    pub(crate) fn monitored<R: Operation>(&self, stack: Stack<R>) -> Stack<R>
    where
        Ai: Classify<ClientCall<R>, R::Reply>,
    {
        Stack::new(
            HealthLayer::new(self.overall.clone())
                .classifier(Ai)
                .layer(stack),
        )
    }
}

/// Shortens a default deadline for a request that has a cached or static answer at hand.
fn with_stand_in_deadline<R: Operation>(stack: Stack<R>) -> Stack<R> {
    Stack::from_fn(move |call| {
        let deadline = Deadline::current().filter(|_| Context::current().has_stand_in());
        match deadline.map(Deadline::shortened_if_default) {
            Some(deadline) => Box::pin(deadline.scope(stack.send(call))),
            None => stack.send(call),
        }
    })
}

#[derive(Clone)]
struct StaticAnswer {
    answer: ChatReply,
    rule: Option<Covers>,
    /// What the rule is shown, to learn beforehand whether it would cover a request.
    outage: Arc<Error>,
}

impl StaticAnswer {
    fn is_given<R: Operation>(&self, call: &ClientCall<R>, error: &Error) -> bool {
        let chat = call.request.as_chat();
        chat.is_some_and(|chat| match &self.rule {
            Some(rule) => rule(chat, error),
            None => !is_about_prompt(error),
        })
    }
}

impl<R: Operation, Reply: From<ChatReply>> answer::Policy<ClientCall<R>, Reply> for StaticAnswer {
    fn answer(&self, call: &ClientCall<R>, error: &Error) -> Option<Reply> {
        (self.is_given(call, error)).then(|| self.answer.clone().into())
    }

    fn covers(&self, call: &ClientCall<R>) -> bool {
        self.is_given(call, &self.outage)
    }
}

/// Tells the caller and health of each refusal that this reply has shown to be the provider's own.
fn note_overruled<A: AnyReply>(mut reply: A, monitors: &[(String, Monitor)]) -> A {
    let attempts = reply
        .report_mut()
        .map_or(&[][..], |report| &report.attempts);
    let mut warnings = Vec::new();
    for refusal in attempts.iter().filter(|it| it.verdict == Verdict::Invalid) {
        let refuser = monitors
            .iter()
            .find(|(name, _)| refusal.provider.as_deref() == Some(name));
        if let Some(((provider, monitor), words)) = refuser.zip(refusal.error.as_ref()) {
            monitor.count_overruled();
            tracing::warn!(provider, "refused a request that another provider answered");
            warnings.push(format!("{provider} refused the request: {words}"));
        }
    }
    warnings.into_iter().fold(reply, AnyReply::warned)
}
