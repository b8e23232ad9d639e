//! The layers over gRPC: a classifier, and a layer that reads the status in a call's trailers.
//!
//! Both work on `http` messages, so they fit tonic without depending on it. On a server,
//! [`RespondLayer::grpc`](crate::http::RespondLayer::grpc) turns a rejection into a status.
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

mod status;
mod trailers;

use std::io;
use std::time::Duration;

use http::{HeaderMap, Request, Response};

use crate::error::find_cause;
use crate::http::Http;
use crate::{Classify, Completion, Deadline, DynError, Outcome, Repeat, Report};
pub(crate) use status::answer;
pub use status::status_for;
use status::{UNAVAILABLE, UNKNOWN};
pub use trailers::{TrailersBody, TrailersFuture, TrailersLayer, TrailersService};

/// gRPC keeps deadlines, reports and completions where HTTP does, and every call is a POST.
const HTTP: Http = Http::new().repeat_any_method();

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
/// Only `UNAVAILABLE` and a failed connection are retried. `grpc-retry-pushback-ms` is the wait
/// hint, and forbids a retry if it is negative or unreadable. A request's `grpc-timeout` is its
/// [`Deadline`]. A response with no status, such as a proxy's 502, is read as gRPC specifies.
///
/// A status that follows the response's headers is seen only with a [`TrailersLayer`] beneath.
#[derive(Clone, Copy, Debug)]
pub struct Grpc {
    /// One bit for each status code.
    retried: u32,
}

impl Grpc {
    /// The classifier, retrying only `UNAVAILABLE`.
    pub const fn new() -> Self {
        Self {
            retried: 1 << UNAVAILABLE,
        }
    }

    /// Retries this status too: a number, or a `tonic::Code`.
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
        outcome
            .with_retry_after(pushback.flatten())
            .with_retryable(self.retried & bit(code) != 0 && pushback != Some(None))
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
        let attached = response.extensions().get().copied();
        attached.unwrap_or_else(|| {
            self.judge(status::in_head(response).unwrap_or(0), response.headers())
        })
    }

    fn describe(&self, response: &Response<B>) -> String {
        let code = status::in_head(response).unwrap_or(UNKNOWN);
        format!("gRPC status {code}")
    }

    fn error(&self, error: &DynError) -> Outcome {
        let outcome = Classify::<Request<A>, Response<B>>::error(&HTTP, error);
        // gRPC reports a connection that was refused or broke as UNAVAILABLE.
        outcome.with_retryable(!outcome.was_sent() || find_cause::<io::Error>(error).is_some())
    }

    fn repeat(&self, request: &Request<A>) -> Repeat {
        Classify::<_, Response<B>>::repeat(&HTTP, request)
    }

    fn completion<'a>(&self, response: &'a Response<B>) -> Option<&'a Completion> {
        Classify::<Request<A>, _>::completion(&HTTP, response)
    }

    fn report<'a>(&self, response: &'a mut Response<B>) -> Option<&'a mut Report> {
        Classify::<Request<A>, _>::report(&HTTP, response)
    }

    fn deadline(&self, request: &Request<A>) -> Option<Deadline> {
        let stored = request.extensions().get().copied();
        let stated = timeout(request.headers()).map(Deadline::after);
        stored.into_iter().chain(stated).reduce(Deadline::min)
    }

    fn set_deadline(&self, request: &mut Request<A>, deadline: Deadline) {
        request.extensions_mut().insert(deadline);
    }
}

/// The time that `grpc-timeout` allows, if the header is there and well formed.
pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get("grpc-timeout")?.as_bytes().split_last()?;
    if digits.len() > 8 || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let amount: u64 = str::from_utf8(digits).ok()?.parse().ok()?;
    Some(match unit {
        b'H' => Duration::from_secs(amount * 3600),
        b'M' => Duration::from_secs(amount * 60),
        b'S' => Duration::from_secs(amount),
        b'm' => Duration::from_millis(amount),
        b'u' => Duration::from_micros(amount),
        b'n' => Duration::from_nanos(amount),
        _ => return None,
    })
}
