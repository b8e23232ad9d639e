use std::fmt;

use http::{HeaderMap, Response, StatusCode};

/// The head of a reply that failed, kept in the error that takes its place.
///
/// A layer drops a failed reply before it asks anyone else, since the body may hold a connection. A
/// call that fails before its first message says all in its head, so the caller can still get that.
pub(super) struct FailedReply {
    description: String,
    status: StatusCode,
    metadata: HeaderMap,
}

// Metadata may hold secrets.
crate::opaque_debug!(FailedReply);

impl FailedReply {
    pub(super) fn new<B>(response: &Response<B>, description: String) -> Self {
        let mut metadata = response.headers().clone();
        // A proxy's error page had a body, and the reply that stands for it has none.
        metadata.remove(http::header::CONTENT_LENGTH);
        Self {
            description,
            status: response.status(),
            metadata,
        }
    }

    pub(super) fn head(&self) -> (StatusCode, HeaderMap) {
        (self.status, self.metadata.clone())
    }
}

impl fmt::Display for FailedReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl std::error::Error for FailedReply {}
