use std::fmt;

use http::StatusCode;
use tower_ai_core::{Error, Outcome, Verdict};

/// Why a provider gave no answer. Find it with [`Error::downcast_ref`].
///
/// Text from the provider is cut to 500 characters and has keys removed. It may quote the prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderError {
    pub(crate) status: Option<StatusCode>,
    pub(crate) code: Option<String>,
    pub(crate) message: String,
    pub(crate) request_id: Option<String>,
}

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

impl std::error::Error for ProviderError {}
