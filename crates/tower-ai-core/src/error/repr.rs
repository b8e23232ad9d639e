//! What an [`Error`] holds. The files beside this one read and change it.

use std::sync::Arc;
use std::time::Duration;

use crate::{BoxError, Outcome, Rejection, Report};

/// The error of every layer, in any order.
///
/// Layers pass it on instead of wrapping it, so the service's own error is always one
/// [`downcast_ref`](Self::downcast_ref) or `source()` away.
///
/// ```
/// use std::io;
/// use tower_ai_core::{Error, Verdict};
///
/// let error = Error::wrap(io::Error::from(io::ErrorKind::ConnectionReset));
/// assert_eq!(error.verdict(), Verdict::Transient);
/// assert!(error.downcast_ref::<io::Error>().is_some());
/// ```
pub struct Error(pub(super) Box<ErrorInner>);

pub(super) struct ErrorInner {
    pub(super) outcome: Outcome,
    pub(super) cause: ErrorCause,
    pub(super) report: Report,
    pub(super) judged_by: JudgedBy,
}

#[derive(Debug)]
pub(super) enum ErrorCause {
    /// The innermost service's error, which each layer's classifier judges afresh.
    Leaf(BoxError),
    /// An error with a fixed verdict.
    Fixed(BoxError),
    Rejected(Arc<str>, Rejection),
    Chain(Vec<MemberFailure>),
}

#[derive(Debug)]
pub(super) struct MemberFailure {
    pub(super) name: Arc<str>,
    pub(super) error: Error,
    /// How long before the chain gave up this failure came. Its hint is that much shorter.
    pub(super) age: Duration,
}

/// Who has judged a service's error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum JudgedBy {
    Nobody,
    /// A layer that was given no classifier.
    Default,
    Chosen,
}
