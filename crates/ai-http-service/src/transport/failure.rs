//! What hyper's errors mean, in words that hold no secret.

use std::error::Error as StdError;
use std::sync::Arc;
use std::{fmt, io};

use http::Uri;
use hyper_util::client::legacy;
use tower_ai_core::kit::causes;
use tower_ai_core::{BoxError, Error, Outcome, TimedOut, Verdict};

use super::socket::{ConnectionHistory, Writes};

/// Why no reply's head came.
pub(super) enum SendFailure {
    Http(legacy::Error),
    Silent(TimedOut),
}

impl From<legacy::Error> for SendFailure {
    fn from(error: legacy::Error) -> Self {
        Self::Http(error)
    }
}

impl SendFailure {
    pub(super) fn outcome(&self) -> Outcome {
        let outcome = Outcome::new(Verdict::Transient);
        match self {
            Self::Http(error) if error.is_connect() || causes(error).any(means_unprocessed) => {
                outcome.unsent()
            }
            _ => outcome,
        }
    }

    /// Whether a connection that had worked before turned out to be closed, or closing.
    pub(super) fn is_stale_connection(&self) -> bool {
        let Self::Http(error) = self else {
            return false;
        };
        self.timed_out().is_none()
            && history(error).is_some_and(|history| history.has_answered())
            && causes(error).any(|cause| means_closed(cause) || means_unprocessed(cause))
    }

    fn timed_out(&self) -> Option<TimedOut> {
        match self {
            Self::Silent(timed_out) => Some(*timed_out),
            Self::Http(error) => match history(error).map(|history| history.writes()) {
                Some(Writes::TimedOut(timed_out)) => Some(timed_out),
                _ => causes(error).find_map(|cause| cause.downcast_ref().copied()),
            },
        }
    }

    pub(super) fn into_error(self, url: &Uri, sent_before: bool) -> Error {
        let host = url.authority().map_or("", |authority| authority.as_str());
        let what = match &self {
            Self::Http(error) if error.is_connect() => format!("could not connect to {host}"),
            _ => format!("no reply from {host}"),
        };
        let outcome = if sent_before {
            Outcome::new(Verdict::Transient)
        } else {
            self.outcome()
        };
        let cause: BoxError = match (self.timed_out(), self) {
            (Some(timed_out), _) | (_, Self::Silent(timed_out)) => timed_out.into(),
            (None, Self::Http(error)) => error.into(),
        };
        Error::new(outcome, Explained { what, cause })
    }
}

/// The error of a body that did not reach its end.
pub(super) fn broken_body(what: &str, cause: impl Into<BoxError>) -> Error {
    let (what, cause) = (what.to_owned(), cause.into());
    Error::new(Verdict::Transient, Explained { what, cause })
}

/// Without this, a proxy that is down would read as the provider being down.
pub(super) fn blame_proxy(cause: BoxError) -> BoxError {
    let what = "the proxy could not be reached".to_owned();
    Explained { what, cause }.to_string().into()
}

fn history(error: &legacy::Error) -> Option<Arc<ConnectionHistory>> {
    ConnectionHistory::of(error.connect_info()?)
}

/// HTTP/2 has two ways to promise that. A `GOAWAY` fails only the streams past the last that it names.
fn means_unprocessed(cause: &(dyn StdError + 'static)) -> bool {
    cause.downcast_ref().is_some_and(|error: &h2::Error| {
        (error.is_go_away() && error.is_remote())
            || error.reason() == Some(h2::Reason::REFUSED_STREAM)
    })
}

fn means_closed(cause: &(dyn StdError + 'static)) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    if let Some(error) = cause.downcast_ref::<hyper::Error>() {
        error.is_incomplete_message() || error.is_canceled() || error.is_closed()
    } else {
        let kind = cause.downcast_ref().map(io::Error::kind);
        matches!(
            kind,
            Some(BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
        )
    }
}

/// Shows the deepest cause, since hyper's outer messages say little: "client error (Connect)".
#[derive(Debug)]
struct Explained {
    what: String,
    cause: BoxError,
}

impl fmt::Display for Explained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let deepest = causes(&*self.cause).last().unwrap_or(&*self.cause);
        write!(f, "{}: {deepest}", self.what)
    }
}

impl StdError for Explained {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.cause)
    }
}
