//! Answers that are no use: those that fail the caller's check, and empty ones.
//!
//! An empty answer may be all that there is to say, as after a tool's result. So it is set aside
//! while the other providers and the cache are asked, and returned if they have nothing.

use std::any::Any;
use std::sync::{Arc, Mutex};

use ai_http_service::{ChatReply, ContentFiltered, FinishReason};
use tower_ai_core::kit::lock;
use tower_ai_core::{Attempt, BoxError, Error, Verdict};

use crate::client::reply::AnyReply;

const EMPTY: &str = "the reply has no text and no tool call";

pub(crate) type Check = Arc<dyn Fn(&ChatReply) -> Result<(), BoxError> + Send + Sync>;

/// What one request demands of an answer.
#[derive(Default)]
pub(crate) struct Demands {
    pub(crate) check: Option<Check>,
    /// The first empty answer, of the request's own type of reply.
    pub(crate) set_aside: Mutex<Option<Box<dyn Any + Send>>>,
    /// For whoever answers after a content filter has refused the request.
    pub(crate) warnings: Mutex<Vec<String>>,
}

impl Demands {
    /// One provider's answer, if it will do. An empty one will, unless others are to be asked.
    pub(crate) fn vet<A: AnyReply>(&self, answer: A, asks_others: bool) -> Result<A, BoxError> {
        if let (Some(check), Some(reply)) = (&self.check, answer.as_chat()) {
            check(reply).map_err(|objection| match reply.finish_reason() {
                // Asking again would buy the same cut answer.
                Some(FinishReason::Length) => {
                    let problem = format!("the reply was cut at its output cap: {objection}");
                    Error::new(Verdict::Unfit, problem).into()
                }
                _ => objection,
            })?;
        }
        if !answer.says_nothing() {
            return Ok(answer);
        }
        let answer = answer.warned(EMPTY.into());
        if !asks_others {
            return Ok(answer);
        }
        lock(&self.set_aside).get_or_insert_with(|| Box::new(answer));
        // The same provider would most likely say the same again.
        Err(Error::new(Verdict::Unfit, EMPTY).into())
    }

    pub(crate) fn note_refusal(&self, provider: &str, error: &Error) {
        if error.downcast_ref::<ContentFiltered>().is_some() {
            let warning = format!("{provider}'s content filter refused the request: {error}");
            lock(&self.warnings).push(warning);
        }
    }

    /// The empty answer, with the attempts behind `failure`, and its own last as the success.
    pub(crate) fn take_back<A: AnyReply>(&self, failure: &Error) -> Option<A> {
        let mut answer: A = *lock(&self.set_aside).take()?.downcast().ok()?;
        let report = answer.report_mut()?;
        let source = report.source.clone()?;
        report.attempts = failure.attempts().to_vec();
        let is_own = |it: &Attempt| {
            it.provider.as_deref() == Some(source.as_str()) && it.verdict == Verdict::Unfit
        };
        if let Some(at) = report.attempts.iter().position(is_own) {
            let mut own = report.attempts.remove(at);
            (own.verdict, own.error) = (Verdict::Success, None);
            report.attempts.push(own);
        }
        Some(answer)
    }
}
