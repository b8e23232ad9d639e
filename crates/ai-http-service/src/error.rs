use std::fmt;

use http::{Request, Response, StatusCode};
use tower_ai_core::http::Http;
use tower_ai_core::{Classify, DynError, Error, Outcome, Verdict};

/// Why a provider gave no answer. Find it with [`Error::downcast_ref`].
///
/// Text from the provider is cut to 500 characters and has keys removed. It may quote the prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderError {
    pub(crate) status: Option<StatusCode>,
    pub(crate) code: Option<String>,
    pub(crate) message: String,
    pub(crate) request_id: Option<String>,
    pub(crate) prompt_fault: Option<PromptFault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PromptFault {
    TooLong,
    Filtered,
}

/// A provider found the prompt too long, so a shorter one may be answered. Find it with
/// [`Error::downcast_ref`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PromptTooLong;

/// A provider's content filter refused the prompt, or stopped the answer before it began. Find it
/// with [`Error::downcast_ref`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ContentFiltered;

impl ProviderError {
    /// The HTTP status, which is 200 for a failure inside a reply, and `None` if no reply came.
    pub fn status(&self) -> Option<StatusCode> {
        self.status
    }

    /// The provider's name for the error, such as `insufficient_quota`.
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    /// The provider's message, or what was wrong with its reply.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The provider's id for the call, which its support will ask for.
    pub fn request_id(&self) -> Option<&str> {
        self.request_id.as_deref()
    }

    pub(crate) fn without_reply(message: String) -> Self {
        Self {
            status: None,
            code: None,
            message,
            request_id: None,
            prompt_fault: None,
        }
    }
}

/// A request that is refused before it is sent.
pub(crate) fn unsent(verdict: Verdict, message: String) -> Error {
    Error::new(
        Outcome::new(verdict).unsent(),
        ProviderError::without_reply(message),
    )
}

impl fmt::Display for ProviderError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.status.map(|status| status.as_u16()), &self.code) {
            (Some(status), Some(code)) => write!(f, "HTTP {status} ({code}): ")?,
            (Some(status), None) => write!(f, "HTTP {status}: ")?,
            (None, _) => {}
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for ProviderError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(match self.prompt_fault? {
            PromptFault::TooLong => &PromptTooLong,
            PromptFault::Filtered => &ContentFiltered,
        })
    }
}

impl fmt::Display for PromptTooLong {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the prompt is too long")
    }
}

impl std::error::Error for PromptTooLong {}

impl fmt::Display for ContentFiltered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a content filter refused the request")
    }
}

impl std::error::Error for ContentFiltered {}

/// What an HTTP client's failure comes to.
pub(crate) fn transport_outcome(error: &DynError) -> Outcome {
    Classify::<Request<()>, Response<()>>::error(&Http::new(), error)
}
