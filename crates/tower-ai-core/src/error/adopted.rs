//! A service's error of any kind, kept so that classifiers see what it is and its owner gets it back.
//!
//! `anyhow::Error` is no `std::error::Error`. Turned into a `BoxError` it becomes a private type whose
//! `source()` skips the error that it wraps, so nothing can find that error again. It does lend the
//! error through `AsRef`, though, so keeping it whole loses nothing.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::marker::PhantomData;

use super::repr::{Error, ErrorCause};
use crate::DynError;

/// What a guarded function may fail with: any `std::error::Error`; `anyhow::Error`, `eyre::Report` or
/// [`BoxError`](crate::BoxError); or a string.
///
/// `Kind` only keeps those three apart, and is inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a service's error",
    label = "fails with `{Self}`",
    note = "implement `std::error::Error` for it, and make it `Send + Sync + 'static`"
)]
pub trait ServiceError<Kind>: fmt::Debug + fmt::Display + Send + Sync + 'static {
    /// The error that classifiers see. A string has none.
    fn as_error(&self) -> Option<&DynError>;
}

#[diagnostic::do_not_recommend]
impl<E: StdError + Send + Sync + 'static> ServiceError<()> for E {
    fn as_error(&self) -> Option<&DynError> {
        Some(self)
    }
}

#[diagnostic::do_not_recommend]
impl<E> ServiceError<Box<DynError>> for E
where
    E: AsRef<DynError> + fmt::Debug + fmt::Display + Send + Sync + 'static,
{
    fn as_error(&self) -> Option<&DynError> {
        Some(self.as_ref())
    }
}

#[diagnostic::do_not_recommend]
impl ServiceError<String> for String {
    fn as_error(&self) -> Option<&DynError> {
        None
    }
}

#[diagnostic::do_not_recommend]
impl ServiceError<String> for &'static str {
    fn as_error(&self) -> Option<&DynError> {
        None
    }
}

/// A [`ServiceError`] with its type erased.
struct Adopted(Box<dyn Kept>);

trait Kept: Send + Sync {
    fn as_error(&self) -> Option<&DynError>;
    fn as_text(&self) -> &dyn fmt::Display;
    /// The `Option` that holds the error, for its owner to take it from.
    fn slot(&mut self) -> &mut dyn Any;
}

struct ErrorSlot<E, Kind>(Option<E>, PhantomData<fn(Kind)>);

impl<E: ServiceError<Kind>, Kind> Kept for ErrorSlot<E, Kind> {
    fn as_error(&self) -> Option<&DynError> {
        self.0.as_ref()?.as_error()
    }

    fn as_text(&self) -> &dyn fmt::Display {
        self.0.as_ref().map_or(&"", |error| error)
    }

    fn slot(&mut self) -> &mut dyn Any {
        &mut self.0
    }
}

impl Error {
    /// As [`wrap`](Self::wrap), but classifiers see the real error inside an `anyhow::Error` or an
    /// `eyre::Report`, and one of our own rejections in there stays a rejection.
    ///
    /// ```
    /// use std::io;
    /// use tower_ai_core::Error;
    ///
    /// let failure = || anyhow::Error::from(io::Error::from(io::ErrorKind::NotFound));
    /// assert!(Error::wrap(failure()).downcast_ref::<io::Error>().is_none());
    /// assert!(Error::adopt(failure()).downcast_ref::<io::Error>().is_some());
    /// ```
    pub fn adopt<Kind: 'static>(error: impl ServiceError<Kind>) -> Self {
        Self::wrap(Adopted(Box::new(ErrorSlot(Some(error), PhantomData))))
    }

    /// Takes out what was given to [`adopt`](Self::adopt), if that was an `E`.
    #[doc(hidden)]
    pub fn into_adopted<E: 'static>(mut self) -> Result<E, Self> {
        let (ErrorCause::Leaf(error) | ErrorCause::Fixed(error)) = &mut self.0.cause else {
            return Err(self);
        };
        let slot = error.downcast_mut().map(|Adopted(kept)| kept.slot());
        let taken = slot.and_then(|slot| slot.downcast_mut::<Option<E>>()?.take());
        taken.ok_or(self)
    }
}

/// The service's own error, whether it was adopted or only boxed.
pub(super) fn own(error: &DynError) -> &DynError {
    let adopted = error.downcast_ref();
    let own = adopted.and_then(|Adopted(kept)| kept.as_error());
    own.unwrap_or(error)
}

impl fmt::Display for Adopted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_text().fmt(f)
    }
}

impl fmt::Debug for Adopted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_error() {
            Some(error) => fmt::Debug::fmt(error, f),
            None => fmt::Debug::fmt(&self.to_string(), f),
        }
    }
}

impl StdError for Adopted {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.0.as_error()?)
    }
}
