//! Chat whose answer must pass the caller's check.

use std::sync::Arc;

use ai_http_service::{ChatReply, ChatRequest};
use serde::de::DeserializeOwned;
use tower_ai_core::{BoxError, Error, Outcome, Verdict};

use super::Client;
use super::call::demands::{Check, Demands};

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
        Ok(self.extract_with_reply(request).await?.0)
    }

    /// Like [`extract`](Self::extract), with the reply too, for its source, usage and warnings.
    pub async fn extract_with_reply<T: DeserializeOwned + 'static>(
        &self,
        request: impl Into<ChatRequest>,
    ) -> Result<(T, ChatReply), Error> {
        let reply = self
            .chat_checked(request, |reply| parse::<T>(reply).map(drop))
            .await?;
        let value = parse(&reply).map_err(|problem| failure_of(&reply, problem))?;
        Ok((value, reply))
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
