//! Asks again when an answer does not meet the request's [`Demands`].

use std::sync::Arc;

use ai_http_service::{ChatReply, ChatRequest, ContentFiltered, PromptTooLong};
use serde::de::DeserializeOwned;
use tower_ai_core::kit::lock;
use tower_ai_core::{BoxError, Error, Outcome, Verdict};

use super::Client;
use super::call::{ClientCall, Stack};
use super::demands::{Check, Demands};
use super::operation::Operation;
use super::reply::AnyReply;

/// Gives the caller what was noted on the way: an empty answer if `stack` finds no better, a filter's
/// refusal as a warning, and the first choice's word on the prompt if nobody answers.
pub(super) fn concluded<R: Operation>(stack: Stack<R>) -> Stack<R> {
    Stack::from_fn(move |call: ClientCall<R>| {
        let answer = stack.send(call.clone());
        Box::pin(async move {
            let take_back = |failure| call.demands.take_back(&failure).ok_or(failure);
            let answer = answer.await.or_else(take_back).map_err(blaming_prompt)?;
            let warnings = std::mem::take(&mut *lock(&call.demands.warnings));
            Ok(warnings.into_iter().fold(answer, AnyReply::warned))
        })
    })
}

/// Whether the request failed for what its prompt is, which no static answer should hide.
pub(super) fn is_about_prompt(error: &Error) -> bool {
    error.verdict() == Verdict::Unfit
        && (error.downcast_ref::<PromptTooLong>().is_some()
            || error.downcast_ref::<ContentFiltered>().is_some())
}

/// A backup that is down must not make a prompt that is too long look like an outage.
fn blaming_prompt(mut error: Error) -> Error {
    if error
        .failures()
        .next()
        .is_some_and(|(_, first)| is_about_prompt(first))
    {
        error.overrule(Verdict::Unfit);
    }
    error
}

impl Client {
    /// Like [`chat`](Self::chat), but a reply that fails `check` is failed over and retried.
    ///
    /// Such a reply counts against no circuit, and is not cached. A cached answer must pass too, and
    /// the static answer is never given. `check` may be called for each attempt.
    pub async fn chat_checked<E: Into<BoxError>>(
        &self,
        request: impl Into<ChatRequest>,
        check: impl Fn(&ChatReply) -> Result<(), E> + Send + Sync + 'static,
    ) -> Result<ChatReply, Error> {
        let check: Check = Arc::new(move |reply| check(reply).map_err(Into::into));
        let demands = Demands {
            check: Some(Arc::clone(&check)),
            ..Demands::default()
        };
        let reply = self.send_deferrable(request.into(), demands).await?;
        if reply.report().is_degraded()
            && let Err(objection) = check(&reply)
        {
            let problem =
                format!("no provider answered, and the cached answer is no use: {objection}");
            return Err(failure_of(&reply, problem));
        }
        Ok(reply)
    }

    /// Answers with a `T`, read from the reply's JSON, as [`chat_checked`](Self::chat_checked) would.
    ///
    /// The JSON may stand in a code fence. The request is sent as it is, so it must ask for JSON, as
    /// with [`json_schema`](ChatRequest::json_schema).
    pub async fn extract<T: DeserializeOwned + 'static>(
        &self,
        request: impl Into<ChatRequest>,
    ) -> Result<T, Error> {
        let reply = self
            .chat_checked(request, |reply| parse::<T>(reply).map(drop))
            .await?;
        parse(&reply).map_err(|problem| failure_of(&reply, problem))
    }
}

fn failure_of(reply: &ChatReply, problem: String) -> Error {
    let mut error = Error::new(Outcome::new(Verdict::Transient).blameless(), problem);
    error.report_mut().attempts = reply.attempts().to_vec();
    error
}

fn parse<T: DeserializeOwned>(reply: &ChatReply) -> Result<T, String> {
    let text = reply.text().trim();
    let fenced = || {
        Some(
            text.split_once("```")?
                .1
                .split_once('\n')?
                .1
                .rsplit_once("```")?
                .0,
        )
    };
    let parsed = serde_json::from_str(text)
        .or_else(|error| fenced().map_or(Err(error), serde_json::from_str));
    parsed.map_err(|error| {
        // serde quotes the value that it refused, which may repeat the prompt.
        let words = error.to_string();
        let names_a_value = !words.starts_with("missing field");
        let kind = words
            .split(|c| names_a_value && matches!(c, '"' | '`'))
            .next()
            .unwrap_or_default();
        format!(
            "the reply is not the JSON that was asked for: {}",
            kind.trim_end()
        )
    })
}
