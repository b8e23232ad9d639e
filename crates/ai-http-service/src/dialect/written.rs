//! A request's body, or why it cannot be written.

use bytes::Bytes;
use serde::Serialize;

/// Why a request is not sent.
pub(crate) enum Unsendable {
    /// The API has no way to say this.
    Unfit(String),
    /// No API would take it.
    Invalid(String),
}

/// A request's body or a part of one, or why it cannot be written.
pub(crate) type Written<T = Bytes> = Result<T, Unsendable>;

pub(super) fn unfit<T>(what: impl Into<String>) -> Written<T> {
    Err(Unsendable::Unfit(what.into()))
}

pub(super) fn invalid<T>(problem: impl Into<String>) -> Written<T> {
    Err(Unsendable::Invalid(problem.into()))
}

/// A name that the caller chose, fit for an error message.
pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", name.escape_debug().take(64).collect::<String>())
}

pub(super) fn to_bytes(body: &impl Serialize, size: usize) -> Written {
    // Room for escapes, so that a long prompt is not moved as the buffer grows.
    let room = size + size / 8 + 256;
    let mut json = Vec::with_capacity(room);
    match serde_json::to_writer(&mut json, body) {
        Ok(()) => {
            // It is held for as long as the call, and may have doubled.
            json.shrink_to(room.max(json.len()));
            Ok(json.into())
        }
        Err(error) => invalid(error.to_string()),
    }
}
