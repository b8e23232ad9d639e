//! The layers over HTTP: a classifier, wait hints, request bodies that can be sent again, and
//! [`RespondLayer`], which turns errors into responses on a server.
//!
//! With the [`Http`] classifier the layers use a message's extensions. A request's may hold a
//! [`Deadline`]. A response's may hold a [`Report`] of the attempts, a [`Completion`], and an
//! [`Outcome`] that overrides the status.
//!
//! ```
//! use std::time::Duration;
//! use tower_ai_core::{Verdict, http::Http};
//!
//! let response = http::Response::builder().status(503).header("retry-after", "20").body(())?;
//! let outcome = Http::outcome(response.status(), response.headers());
//! assert_eq!(outcome.verdict(), Verdict::Transient);
//! assert_eq!(outcome.retry_after(), Some(Duration::from_secs(20)));
//! # Ok::<(), http::Error>(())
//! ```

mod held_body;
pub mod hints;
mod replay;
mod respond;
mod status;

use std::io;

#[doc(no_inline)]
pub use bytes::Bytes;
#[doc(no_inline)]
pub use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};

use crate::kit::find_cause;
use crate::{Classify, Completion, Deadline, DynError, Outcome, Repeat, Report, Verdict};
#[cfg(feature = "grpc")]
pub(crate) use replay::Upload;
pub use replay::{ReplayBody, ReplayLayer, ReplayService};
#[cfg(feature = "grpc")]
pub(crate) use respond::empty_response;
pub use respond::{RespondFuture, RespondLayer, RespondService, response_for};
pub use status::status_for;
#[cfg(feature = "grpc")]
pub(crate) use status::whole;

/// The classifier for plain HTTP, in clients and servers.
///
/// | Status | Verdict |
/// |---|---|
/// | 1xx, 2xx, 3xx | `Success` |
/// | 429 | `Throttled` |
/// | 408, 5xx but for 501 and 505 | `Transient` |
/// | 501, 505 | `Unusable` |
/// | other 4xx | `Invalid`, so that no fallback answers a caller who was refused |
///
/// A request with a method that is not idempotent, such as POST, is repeated only if it was never
/// sent, has an `Idempotency-Key` header, or has [`Repeat::Always`] in its extensions.
#[derive(Clone, Copy, Debug)]
pub struct Http {
    /// For a request that nothing shows to be safe.
    unproven: Repeat,
}

impl Default for Http {
    fn default() -> Self {
        Self::new()
    }
}

impl Http {
    /// The classifier, repeating only what is safe.
    pub const fn new() -> Self {
        Self {
            unproven: Repeat::IfUnsent,
        }
    }

    /// Declares every request safe to repeat, whatever its method.
    #[must_use]
    pub const fn repeat_any_method(mut self) -> Self {
        self.unproven = Repeat::Always;
        self
    }

    /// Whether `request` may be repeated, by its extensions, method and headers, or else `unproven`.
    ///
    /// It is for a classifier that knows more of its API.
    pub fn repeat_or<B>(request: &Request<B>, unproven: Repeat) -> Repeat {
        if replay::is_lost(request.extensions()) {
            return Repeat::Never;
        }
        let is_safe =
            request.method().is_idempotent() || request.headers().contains_key("idempotency-key");
        let by_default = if is_safe { Repeat::Always } else { unproven };
        request.extensions().get().copied().unwrap_or(by_default)
    }

    /// Judges a response by its status and headers.
    pub fn outcome(status: StatusCode, headers: &HeaderMap) -> Outcome {
        let verdict = match status.as_u16() {
            429 => Verdict::Throttled,
            501 | 505 => Verdict::Unusable,
            408 | 500.. => Verdict::Transient,
            400.. => Verdict::Invalid,
            _ => Verdict::Success,
        };
        hints::outcome(verdict, headers, None)
    }

    /// Judges a response by what its extensions say, or else with `by_status`.
    ///
    /// It is for a classifier that has its own table of statuses.
    pub fn outcome_with<B>(
        response: &Response<B>,
        by_status: impl FnOnce(StatusCode, &HeaderMap) -> Outcome,
    ) -> Outcome {
        let attached = response.extensions().get().copied();
        let outcome = attached.unwrap_or_else(|| by_status(response.status(), response.headers()));
        // A stand-in for a call that was only ever rejected has used none of the service's quota.
        let stands_in = |report: &Report| {
            report.is_degraded()
                && report
                    .attempts
                    .iter()
                    .all(|a| a.verdict == Verdict::Rejected)
        };
        if response.extensions().get().is_some_and(stands_in) {
            outcome.unsent()
        } else {
            outcome
        }
    }
}

impl<A, B> Classify<Request<A>, Response<B>> for Http {
    fn response(&self, response: &Response<B>) -> Outcome {
        Self::outcome_with(response, Self::outcome)
    }

    fn describe(&self, response: &Response<B>) -> String {
        format!("HTTP {}", response.status())
    }

    fn error(&self, error: &DynError) -> Outcome {
        let outcome = Outcome::new(Verdict::Transient);
        if never_connected(error) {
            outcome.unsent()
        } else {
            outcome
        }
    }

    fn repeat(&self, request: &Request<A>) -> Repeat {
        Self::repeat_or(request, self.unproven)
    }

    fn completion<'a>(&self, response: &'a Response<B>) -> Option<&'a Completion> {
        response.extensions().get()
    }

    fn report<'a>(&self, response: &'a mut Response<B>) -> Option<&'a mut Report> {
        Some(response.extensions_mut().get_or_insert_default())
    }

    fn deadline(&self, request: &Request<A>) -> Option<Deadline> {
        request.extensions().get().copied()
    }

    fn set_deadline(&self, request: &mut Request<A>, deadline: Deadline) {
        request.extensions_mut().insert(deadline);
    }
}

fn never_connected(error: &DynError) -> bool {
    #[cfg(feature = "hyper-util")]
    if let Some(error) = find_cause::<hyper_util::client::legacy::Error>(error) {
        return error.is_connect();
    }
    // Other kinds, such as an unreachable host, can also end a connection that was in use.
    find_cause::<io::Error>(error).is_some_and(|e| e.kind() == io::ErrorKind::ConnectionRefused)
}
