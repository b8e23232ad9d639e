//! The last word on a request that the providers and the cache have had.

use ai_http_service::{ContentFiltered, PromptTooLong};
use tower_ai_core::kit::lock;
use tower_ai_core::{Error, Verdict};

use super::request::{ClientCall, Stack};
use crate::client::operation::Operation;
use crate::client::reply::AnyReply;

/// Gives the caller what was noted on the way: an empty answer if `stack` finds no better, a filter's
/// refusal as a warning, and the first choice's word on the prompt if nobody answers.
pub(crate) fn concluded<R: Operation>(stack: Stack<R>) -> Stack<R> {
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
pub(crate) fn is_about_prompt(error: &Error) -> bool {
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
