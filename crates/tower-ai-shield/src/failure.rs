use std::error::Error as StdError;
use std::fmt;

use tower_ai_core::{Error, TimedOut};

/// Why [`Shield::run`](crate::Shield::run) has no answer: your function's own error, or one of ours.
///
/// It is a `std::error::Error` if `E` is one. For `anyhow::Error`, which is not, see
/// [`flatten`](Self::flatten).
#[derive(Debug)]
#[non_exhaustive]
pub enum Failure<E> {
    /// What the function last failed with, even if a later attempt was then rejected.
    Service(E),
    /// The breaker or the limiter refused the call. See [`Error::rejection`] and [`Error::retry_after`].
    Rejected(Error),
    /// The timeout or the deadline passed.
    TimedOut(Error),
}

impl<E> Failure<E> {
    /// Makes one error of all three, where `E` can hold ours as `anyhow::Error` and `BoxError` can.
    ///
    /// ```
    /// # async fn find_order(_: u32) -> anyhow::Result<String> { Ok(String::new()) }
    /// use tower_ai_shield::{Failure, Shield};
    ///
    /// async fn order(shield: &Shield) -> anyhow::Result<String> {
    ///     shield.run(|| find_order(7)).await.map_err(Failure::flatten)
    /// }
    /// ```
    pub fn flatten(self) -> E
    where
        E: From<Error>,
    {
        match self {
            Self::Service(error) => error,
            Self::Rejected(error) | Self::TimedOut(error) => error.into(),
        }
    }

    pub(crate) fn of(error: Error) -> Self
    where
        E: 'static,
    {
        match error.into_adopted() {
            Ok(own) => Self::Service(own),
            Err(ours) if ours.downcast_ref::<TimedOut>().is_some() => Self::TimedOut(ours),
            Err(ours) => Self::Rejected(ours),
        }
    }
}

impl<E: fmt::Display> fmt::Display for Failure<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service(error) => error.fmt(f),
            Self::Rejected(error) | Self::TimedOut(error) => error.fmt(f),
        }
    }
}

impl<E: StdError + 'static> StdError for Failure<E> {
    // Classifiers and layers further out look here for the error's type, or for our verdict.
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Service(error) => Some(error),
            Self::Rejected(error) | Self::TimedOut(error) => Some(error),
        }
    }
}
