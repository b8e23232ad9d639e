//! Status codes: where they are found, what they mean, and which one answers an error.
//!
//! A response with no `grpc-status`, and a reset stream, are read as gRPC specifies:
//!
//! | HTTP status | Reset reason | Read as |
//! |---|---|---|
//! | 429, 502, 503, 504 | `REFUSED_STREAM` | `UNAVAILABLE` |
//! | 400 | any not listed | `INTERNAL` |
//! | 401 | | `UNAUTHENTICATED` |
//! | 403 | `INADEQUATE_SECURITY` | `PERMISSION_DENIED` |
//! | 404 | | `UNIMPLEMENTED` |
//! | | `CANCEL` | `CANCELLED` |
//! | | `ENHANCE_YOUR_CALM` | `RESOURCE_EXHAUSTED` |
//! | any not listed | | `UNKNOWN` |

use std::time::Duration;

use h2::Reason;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};

use crate::error::{is_shed, is_timeout};
use crate::{Error, Verdict};

const STATUS: &str = "grpc-status";
pub(super) const PUSHBACK: &str = "grpc-retry-pushback-ms";

pub(super) const OK: i32 = 0;
const CANCELLED: i32 = 1;
pub(super) const UNKNOWN: i32 = 2;
const INVALID_ARGUMENT: i32 = 3;
const DEADLINE_EXCEEDED: i32 = 4;
const PERMISSION_DENIED: i32 = 7;
pub(super) const RESOURCE_EXHAUSTED: i32 = 8;
const ABORTED: i32 = 10;
const UNIMPLEMENTED: i32 = 12;
const INTERNAL: i32 = 13;
pub(super) const UNAVAILABLE: i32 = 14;
const DATA_LOSS: i32 = 15;
const UNAUTHENTICATED: i32 = 16;

pub(super) fn verdict(code: i32) -> Verdict {
    match code {
        OK => Verdict::Success,
        UNKNOWN | DEADLINE_EXCEEDED | ABORTED | INTERNAL | UNAVAILABLE | DATA_LOSS => {
            Verdict::Transient
        }
        RESOURCE_EXHAUSTED => Verdict::Throttled,
        PERMISSION_DENIED | UNIMPLEMENTED | UNAUTHENTICATED => Verdict::Unusable,
        _ => Verdict::Invalid,
    }
}

pub(super) fn number(value: &HeaderValue) -> Option<i32> {
    value.to_str().ok()?.trim().parse().ok()
}

/// The code in a block of headers or trailers. One that gRPC does not define is `UNKNOWN`.
pub(super) fn stated(metadata: &HeaderMap) -> Option<i32> {
    let code = number(metadata.get(STATUS)?).filter(|code| (OK..=UNAUTHENTICATED).contains(code));
    Some(code.unwrap_or(UNKNOWN))
}

/// The code that a response's head settles, or `None` if it is still to come in the trailers.
pub(super) fn in_head<B>(response: &Response<B>) -> Option<i32> {
    let foreign = |kind: &HeaderValue| !kind.as_bytes().starts_with(b"application/grpc");
    stated(response.headers()).or_else(|| match response.status().as_u16() {
        200 if !response.headers().get(CONTENT_TYPE).is_some_and(foreign) => None,
        400 => Some(INTERNAL),
        401 => Some(UNAUTHENTICATED),
        403 => Some(PERMISSION_DENIED),
        404 => Some(UNIMPLEMENTED),
        429 | 502..=504 => Some(UNAVAILABLE),
        _ => Some(UNKNOWN),
    })
}

pub(super) fn is_ok_so_far<B>(response: &Response<B>) -> bool {
    in_head(response).is_none_or(|code| code == OK)
}

/// The code for a reset stream or a closed connection.
pub(super) fn of_http2(error: &h2::Error) -> Option<i32> {
    // hyper resets its own stream when the caller cancels, or has a message it cannot encode.
    if error.is_reset() && !error.is_remote() && !error.is_library() {
        return Some(CANCELLED);
    }
    Some(match error.reason()? {
        Reason::CANCEL => CANCELLED,
        Reason::ENHANCE_YOUR_CALM => RESOURCE_EXHAUSTED,
        Reason::INADEQUATE_SECURITY => PERMISSION_DENIED,
        Reason::REFUSED_STREAM => UNAVAILABLE,
        _ if error.is_go_away() => UNAVAILABLE,
        _ => INTERNAL,
    })
}

/// The status code and the `grpc-retry-pushback-ms` with which to answer `error`.
///
/// | Error | Status |
/// |---|---|
/// | a spent quota, `Throttled` | `RESOURCE_EXHAUSTED` |
/// | an open circuit, a full queue, tower's `load_shed`, a connection that was never made | `UNAVAILABLE` |
/// | `Invalid`, `Unfit` | `INVALID_ARGUMENT` |
/// | a deadline; a timeout of ours, tower's or tokio's | `DEADLINE_EXCEEDED` |
/// | any other | `INTERNAL` |
pub fn status_for(error: &Error) -> (i32, Option<HeaderValue>) {
    let code = match crate::http::status_for(error).0.as_u16() {
        429 => RESOURCE_EXHAUSTED,
        503 => UNAVAILABLE,
        400 => INVALID_ARGUMENT,
        504 => DEADLINE_EXCEEDED,
        _ if error.verdict() == Verdict::Transient && !error.outcome().was_sent() => UNAVAILABLE,
        _ => INTERNAL,
    };
    let millis = |wait| crate::http::whole(wait, Duration::from_millis(1));
    (code, error.retry_after().map(millis))
}

/// The headers of a response that answers a layer's own error, or `None` for any other error.
///
/// The message is fixed text, since the error's own is for the operator.
pub(super) fn trailers_only(error: &Error) -> Option<HeaderMap> {
    let message = match (error.rejection(), error.verdict()) {
        (Some(rejection), _) => rejection.to_string().try_into().ok()?,
        (_, Verdict::Unfit) => HeaderValue::from_static("request cannot be served"),
        _ if is_shed(error) => HeaderValue::from_static("overloaded"),
        _ if is_timeout(error) => HeaderValue::from_static("timed out"),
        _ => return None,
    };
    let (code, pushback) = status_for(error);
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(STATUS, code.into());
    headers.insert("grpc-message", message);
    if let Some(pushback) = pushback {
        headers.insert(PUSHBACK, pushback);
    }
    Some(headers)
}
