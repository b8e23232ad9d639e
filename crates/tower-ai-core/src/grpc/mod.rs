//! The layers over gRPC, in clients and servers: the [`Grpc`] classifier, a [`CallLayer`] that goes
//! above the other layers, and an [`AttemptLayer`] that goes beneath them.
//!
//! All three work on `http` messages, so they fit tonic without depending on a version of it.
//!
//! ```
//! use std::time::Duration;
//! use tower_ai_core::{Verdict, grpc::Grpc};
//! # use tower_ai_core::Classify;
//!
//! let response = http::Response::builder()
//!     .header("grpc-status", "14")
//!     .header("grpc-retry-pushback-ms", "250")
//!     .body(())?;
//! let outcome = Classify::<http::Request<()>, _>::response(&Grpc::new(), &response);
//! assert_eq!(outcome.verdict(), Verdict::Transient);
//! assert_eq!(outcome.retry_after(), Some(Duration::from_millis(250)));
//! # Ok::<(), http::Error>(())
//! ```

mod attempt;
mod body;
mod call;
mod failed;
mod status;
mod timeout;

use std::io;
use std::time::Duration;

use http::{HeaderMap, Request, Response};

use crate::http::Http;
use crate::kit::find_cause;
use crate::{
    BoxError, Classify, Completion, Deadline, DynError, Outcome, Repeat, Report, TimedOut, Verdict,
};
pub use attempt::{AttemptFuture, AttemptLayer, AttemptService};
pub use body::AttemptBody;
pub use call::{CallFuture, CallLayer, CallService};
use failed::FailedReply;
pub use status::status_for;
use status::{RESOURCE_EXHAUSTED, UNAVAILABLE, UNKNOWN};

/// gRPC keeps deadlines, reports and completions where HTTP does.
const HTTP: Http = Http::new();

/// The classifier for gRPC, in clients and servers.
///
/// | Status | Verdict |
/// |---|---|
/// | `OK` | `Success` |
/// | `UNAVAILABLE`, `UNKNOWN`, `DEADLINE_EXCEEDED`, `ABORTED`, `INTERNAL`, `DATA_LOSS` | `Transient` |
/// | `RESOURCE_EXHAUSTED` | `Throttled` |
/// | `PERMISSION_DENIED`, `UNIMPLEMENTED`, `UNAUTHENTICATED` | `Unusable` |
/// | the rest | `Invalid` |
///
/// `UNAVAILABLE` is retried, and so is a connection that was refused or broke. The other `Transient`
/// statuses can follow a call that had its effect, so they are not failed over either.
/// `grpc-retry-pushback-ms` is the wait hint, and forbids a retry if it is negative or unreadable.
/// `RESOURCE_EXHAUSTED` can also mean an oversized message, so it is retried only with that hint.
///
/// A request's `grpc-timeout` is its [`Deadline`]. A reset stream, and a response with no status
/// such as a proxy's 502, are read as gRPC specifies. A status that follows the response's headers
/// is seen only with an [`AttemptLayer`] beneath.
#[derive(Clone, Copy, Debug)]
pub struct Grpc {
    /// One bit for each status code.
    retried: u32,
}

impl Grpc {
    /// The classifier, retrying only what is safe for most services.
    pub const fn new() -> Self {
        Self {
            retried: 1 << UNAVAILABLE,
        }
    }

    /// Retries and fails over on this status too: a number, or a `tonic::Code`.
    #[must_use]
    pub fn also_retry(mut self, code: impl Into<i32>) -> Self {
        self.retried |= bit(code.into());
        self
    }

    fn judge(self, code: i32, metadata: &HeaderMap) -> Outcome {
        let outcome = Outcome::new(status::verdict(code));
        if outcome.is_success() {
            return outcome;
        }
        let pushback = metadata.get(status::PUSHBACK).map(|value| {
            let millis = u64::try_from(status::number(value)?).ok()?;
            Some(Duration::from_millis(millis))
        });
        let listed = self.retried & bit(code) != 0;
        if !listed && outcome.verdict() == Verdict::Transient {
            let hinted = outcome.with_retry_after(pushback.flatten());
            return hinted.unsafe_to_repeat();
        }
        outcome
            .with_retry_after(pushback.flatten())
            .with_retryable(match pushback {
                None => listed,
                Some(None) => false,
                Some(Some(_)) => listed || code == RESOURCE_EXHAUSTED,
            })
    }

    fn judge_error(self, error: &DynError) -> Outcome {
        let http2 = find_cause::<h2::Error>(error);
        if let Some(code) = http2.and_then(status::of_http2) {
            let outcome = self.judge(code, &HeaderMap::new());
            let refused = http2.and_then(h2::Error::reason) == Some(h2::Reason::REFUSED_STREAM);
            return outcome.with_sent(!refused);
        }
        let outcome = Classify::<Request<()>, Response<()>>::error(&HTTP, error);
        if find_cause::<hyper::Error>(error).is_some_and(hyper::Error::is_canceled) {
            // The connection closed while the call was still in hyper's queue.
            return outcome.unsent();
        }
        // gRPC reports a connection that was refused or broke as UNAVAILABLE.
        let has_broken = find_cause::<io::Error>(error).is_some();
        if !outcome.was_sent() || has_broken || find_cause::<TimedOut>(error).is_some() {
            outcome
        } else {
            outcome.unsafe_to_repeat()
        }
    }
}

fn bit(code: i32) -> u32 {
    1u32.checked_shl(code.cast_unsigned()).unwrap_or(0)
}

impl Default for Grpc {
    fn default() -> Self {
        Self::new()
    }
}

impl<A, B> Classify<Request<A>, Response<B>> for Grpc {
    fn response(&self, response: &Response<B>) -> Outcome {
        Http::outcome_with(response, |_, headers| {
            self.judge(status::in_head(response).unwrap_or(0), headers)
        })
    }

    fn describe(&self, response: &Response<B>) -> String {
        let code = status::in_head(response).unwrap_or(UNKNOWN);
        format!("gRPC status {code}")
    }

    fn to_error(&self, response: &Response<B>) -> BoxError {
        let description = Classify::<Request<A>, _>::describe(self, response);
        Box::new(FailedReply::new(response, description))
    }

    fn error(&self, error: &DynError) -> Outcome {
        self.judge_error(error)
    }

    fn repeat(&self, request: &Request<A>) -> Repeat {
        // Every call is a POST, so the method says nothing.
        Http::repeat_or(request, Repeat::UnlessCut)
    }

    fn completion<'a>(&self, response: &'a Response<B>) -> Option<&'a Completion> {
        Classify::<Request<A>, _>::completion(&HTTP, response)
    }

    fn report<'a>(&self, response: &'a mut Response<B>) -> Option<&'a mut Report> {
        Classify::<Request<A>, _>::report(&HTTP, response)
    }

    fn deadline(&self, request: &Request<A>) -> Option<Deadline> {
        let stored = request.extensions().get().copied();
        let stated = timeout::deadline(request);
        stored.into_iter().chain(stated).reduce(Deadline::min)
    }

    fn set_deadline(&self, request: &mut Request<A>, deadline: Deadline) {
        request.extensions_mut().insert(deadline);
    }
}
