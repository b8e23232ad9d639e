use std::convert::Infallible;
use std::error::Error as StdError;
use std::fmt;
use std::marker::PhantomData;

use tower_ai_core::{Error, ServiceError, TimedOut};

/// Why [`Shield::run`](crate::Shield::run) has no answer: your function's own error, or one of ours.
///
/// It is a `std::error::Error` even where `E` is `anyhow::Error`, so `?` works on it. `Kind` is that
/// of [`ServiceError`], and is inferred.
#[derive(Debug)]
#[non_exhaustive]
pub enum Failure<E, Kind = ()> {
    /// What the function last failed with, even if a later attempt was then rejected.
    Service(E),
    /// The breaker or the limiter refused the call. See [`Error::rejection`] and [`Error::retry_after`].
    Rejected(Error),
    /// The timeout or the deadline passed.
    TimedOut(Error),
    #[doc(hidden)]
    Never(Infallible, PhantomData<Kind>),
}

impl<E, Kind> Failure<E, Kind> {
    /// Gives the function's error as it was, and ours as an `E` too, as `anyhow::Error` and `BoxError` allow.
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
            Self::Never(never, _) => match never {},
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

impl<E: fmt::Display, Kind> fmt::Display for Failure<E, Kind> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service(error) => error.fmt(f),
            Self::Rejected(error) | Self::TimedOut(error) => error.fmt(f),
            Self::Never(never, _) => match *never {},
        }
    }
}

impl<E: ServiceError<Kind>, Kind: fmt::Debug> StdError for Failure<E, Kind> {
    // Classifiers and layers further out look here for the error's type, or for our verdict.
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Service(error) => Some(error.as_error()?),
            Self::Rejected(error) | Self::TimedOut(error) => Some(error),
            Self::Never(never, _) => match *never {},
        }
    }
}
