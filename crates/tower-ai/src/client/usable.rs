//! Answers that are no use: those that fail the caller's check, and empty ones.
//!
//! An empty answer may be all that there is to say, as after a tool's result. So it is set aside
//! while the other providers and the cache are asked, and returned if they have nothing.

use std::any::Any;
use std::sync::{Arc, Mutex};

use ai_http_service::{Ai, ChatReply, ChatRequest, ChatStream, EmbeddingReply};
use serde::de::DeserializeOwned;
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};
use tower_ai_core::kit::lock;
use tower_ai_core::{Attempt, BoxError, Classify, Error, Outcome, Report, Verdict};

use super::Client;
use super::call::{Call, Operation, Stack};

const EMPTY: &str = "the reply has no text and no tool call";

type Check = Arc<dyn Fn(&ChatReply) -> Result<(), BoxError> + Send + Sync>;

/// What one request demands of an answer.
#[derive(Clone, Default)]
pub(super) struct Demands {
    check: Option<Check>,
    /// The first empty answer, of the request's own type of reply.
    set_aside: Arc<Mutex<Option<Box<dyn Any + Send>>>>,
}

/// What a client does with any type of reply.
pub(super) trait Answer: Send + Sized + 'static {
    fn says_nothing(&self) -> bool {
        false
    }

    fn as_chat(&self) -> Option<&ChatReply> {
        None
    }

    fn warned(self, warning: String) -> Self;

    fn report_mut(&mut self) -> Option<&mut Report>;
}

macro_rules! reply {
    ($reply:ty { $($more:item)* }) => {
        impl Answer for $reply {
            fn warned(self, warning: String) -> Self {
                self.with_warning(warning)
            }

            fn report_mut(&mut self) -> Option<&mut Report> {
                Classify::<(), _>::report(&Ai, self)
            }

            $($more)*
        }
    };
}

reply!(EmbeddingReply {});
reply!(ChatStream {
    fn says_nothing(&self) -> bool {
        self.is_empty()
    }
});
reply!(ChatReply {
    fn says_nothing(&self) -> bool {
        self.is_empty()
    }

    fn as_chat(&self) -> Option<&ChatReply> {
        Some(self)
    }
});

impl Demands {
    /// One provider's answer, if it will do. An empty one will, unless others are to be asked.
    pub(super) fn vet<A: Answer>(&self, answer: A, asks_others: bool) -> Result<A, BoxError> {
        if let (Some(check), Some(reply)) = (&self.check, answer.as_chat()) {
            check(reply)?;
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

    /// The empty answer, with the attempts behind `failure`, and its own last as the success.
    fn take_back<A: Answer>(&self, failure: &Error) -> Option<A> {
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

/// Returns the empty answer that was set aside, if `stack` finds no better.
pub(super) fn or_empty<R: Operation>(stack: Stack<R>) -> Stack<R> {
    BoxCloneSyncService::new(service_fn(move |call: Call<R>| {
        let demands = call.demands.clone();
        let answer = stack.clone().oneshot(call);
        async move {
            answer
                .await
                .or_else(|failure| demands.take_back(&failure).ok_or(failure))
        }
    }))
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
