//! Turns HTTP responses into verdicts, for the layer and for endpoints alike.

mod body;
mod layer;
mod source;
mod sse;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::{HeaderMap, HeaderName, StatusCode};
use http_body::Body;
use tokio::time::Instant;
use tower_ai_core::http::hints;
use tower_ai_core::kit::{Within, after};
use tower_ai_core::{BoxError, Error, Outcome, TimedOut, Usage, Verdict};

use crate::error::PromptFault;
use crate::price::priced;
use crate::read::ErrorBody;
use crate::read::reader::{Reader, ReplyFault};
use crate::secrets::Secrets;
use crate::{Price, ProviderError, SizeLimits, Timeouts};
pub use body::InspectBody;
pub use layer::{InspectLayer, InspectService};
pub(crate) use source::BodyReader;
pub(crate) use watch::Watch;

/// The status has already said most of it, so an error's body is not waited for long.
const ERROR_BODY_WAIT: Duration = Duration::from_secs(5);

/// Where OpenAI and its followers, Anthropic, Bedrock, Azure and Mistral put a call's id.
static REQUEST_ID_HEADERS: [HeaderName; 5] = [
    HeaderName::from_static("x-request-id"),
    HeaderName::from_static("request-id"),
    HeaderName::from_static("x-amzn-requestid"),
    HeaderName::from_static("apim-request-id"),
    HeaderName::from_static("mistral-correlation-id"),
];

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct InspectRules {
    pub(crate) timeouts: Timeouts,
    pub(crate) limits: SizeLimits,
    pub(crate) price: Option<Price>,
}

/// A timeout that runs from the start of a call.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    pub(crate) start: Instant,
    limit: TimedOut,
}

impl InspectRules {
    pub(crate) fn clock(&self, start: Instant, streaming: bool) -> Clock {
        let limit = if streaming {
            TimedOut::new("timeouts.first_token", self.timeouts.first_token)
        } else {
            TimedOut::new("timeouts.reply", self.timeouts.reply)
        };
        Clock { start, limit }
    }

    /// The size limit of a whole reply, with its name.
    pub(crate) fn reply_limit(&self, embeddings: bool) -> (&'static str, usize) {
        if embeddings {
            ("size_limits.embeddings", self.limits.embeddings)
        } else {
            ("size_limits.reply", self.limits.reply)
        }
    }
}

impl Clock {
    fn end(self) -> Instant {
        after(self.start, self.limit.after())
    }

    pub(crate) fn run<T>(
        self,
        step: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T, Error>> {
        // `Client` leaves most calls with no limit of their own, and those need no timer.
        let end = (self.limit.after() < Duration::MAX).then(|| self.end());
        let timed_out = move || Error::new(Verdict::Transient, self.limit);
        Within::new(end, step).map(move |output| output.ok_or_else(timed_out))
    }
}

/// Judges one response.
pub(crate) struct Judge {
    pub(crate) rules: InspectRules,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
}

impl Judge {
    pub(crate) fn usage(&self, reader: &Reader) -> Option<Usage> {
        // Some relays fill in zeros for the usage that they were not told.
        let is_stated =
            |it: &Usage| it.total_tokens() > 0 || it.cost.is_some() || !reader.has_content;
        Some(priced(reader.usage.filter(is_stated)?, self.rules.price))
    }

    /// The provider's id for the call, from a header or else from the body. It is safe to log.
    pub(crate) fn request_id(&self, in_body: Option<&str>) -> Option<String> {
        let in_headers = REQUEST_ID_HEADERS.iter();
        let in_headers = in_headers.filter_map(|name| self.headers.get(name)?.to_str().ok());
        let is_an_id =
            |id: &&str| (1..=200).contains(&id.len()) && id.bytes().all(|it| it.is_ascii_graphic());
        let id = in_headers.chain(in_body).find(is_an_id)?;
        Some(self.secrets.without_known(id))
    }

    pub(crate) fn outcome(&self, verdict: Verdict) -> Outcome {
        hints::outcome(verdict, &self.headers, None)
    }

    fn complaint(&self, code: Option<&str>, message: String) -> ProviderError {
        ProviderError {
            status: Some(self.status),
            code: code.map(|code| self.secrets.excerpt(code)),
            message,
            request_id: self.request_id(None),
            prompt_fault: None,
        }
    }

    /// A failure that we found, where the provider reported none.
    pub(crate) fn garbled(&self, problem: &str, body: &[u8], usage: Option<Usage>) -> Error {
        // An excerpt is short, but each key in it shrinks to `***`, so it may need far more text.
        let start = body.trim_ascii_start();
        let start = String::from_utf8_lossy(&start[..start.len().min(1 << 20)]);
        let message = match self.secrets.excerpt(&start) {
            excerpt if excerpt.is_empty() => problem.to_owned(),
            excerpt => format!("{problem}: {excerpt}"),
        };
        let outcome = self.outcome(Verdict::Transient).with_usage(usage);
        Error::new(outcome, self.complaint(None, message))
    }

    fn too_large(&self, what: &str, (setting, limit): (&str, usize)) -> Error {
        let message = format!("{what} is over {limit} bytes (raise `{setting}` to allow more)");
        let outcome = self.outcome(Verdict::Transient).with_retryable(false);
        Error::new(outcome, self.complaint(None, message))
    }

    fn fault(&self, fault: ReplyFault, body: &[u8], reader: &Reader) -> Error {
        let usage = self.usage(reader);
        let stopped = |verdict, reason: &str, prompt_fault| {
            let message = "the provider stopped without finishing an answer".to_owned();
            let mut complaint = self.complaint(Some(reason), message);
            complaint.prompt_fault = prompt_fault;
            Error::new(self.outcome(verdict).with_usage(usage), complaint)
        };
        match fault {
            ReplyFault::Unreadable => self.garbled("the reply cannot be read", body, usage),
            ReplyFault::Reported(error_body) => self.reported_error(&error_body, usage, ""),
            ReplyFault::Stopped(verdict, reason) => stopped(verdict, &reason, None),
            ReplyFault::Filtered(reason) => {
                stopped(Verdict::Unfit, &reason, Some(PromptFault::Filtered))
            }
        }
    }

    fn reported_error(&self, error_body: &ErrorBody, usage: Option<Usage>, note: &str) -> Error {
        let text = match error_body.text() {
            "" => self.status.canonical_reason().unwrap_or("no message"),
            text => text,
        };
        let outcome = error_body
            .outcome(self.status, &self.headers)
            .with_usage(usage);
        let mut complaint = self.complaint(error_body.code(), self.secrets.excerpt(text) + note);
        if outcome.verdict() == Verdict::Unfit {
            complaint.prompt_fault = error_body.prompt_fault(self.status);
        }
        Error::new(outcome, complaint)
    }

    /// Reads what it can of a failed response. A body that is long, slow or cut changes no status.
    pub(crate) async fn refusal<B>(&self, source: &mut BodyReader<B>, clock: Clock) -> Error
    where
        B: Body<Error: Into<BoxError>>,
    {
        let limit = self.rules.limits.error_body;
        let patience = clock.end().min(after(Instant::now(), ERROR_BODY_WAIT));
        Within::new(Some(patience), source.hold(limit, |_| false)).await;
        let note = if source.held.len() > limit {
            format!(
                " (the body is over {limit} bytes: raise `size_limits.error_body` to read more)"
            )
        } else {
            String::new()
        };
        let body = String::from_utf8_lossy(&source.held[..source.held.len().min(limit)]);
        self.reported_error(&ErrorBody::read(&body), None, &note)
    }

    /// Holds a whole body in `source`.
    pub(crate) async fn receive<B>(
        &self,
        source: &mut BodyReader<B>,
        limit: (&str, usize),
    ) -> Result<(), Error>
    where
        B: Body<Error: Into<BoxError>>,
    {
        if !source.promises_over(limit.1) {
            source.hold(limit.1, |_| false).await;
        }
        match source.broken.take() {
            Some(error) => Err(self.secrets.clean(error)),
            None if source.has_ended() => Ok(()),
            None => Err(self.too_large("the reply", limit)),
        }
    }

    pub(crate) fn read(&self, body: &[u8], reader: &mut Reader) -> Result<(), Error> {
        let read = reader.reply(body);
        read.map_err(|fault| self.fault(fault, body, reader))
    }
}
