mod adopted;
mod chain;
mod judge;
pub(crate) mod repr;
mod shortage;

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::kit::find_cause;
use crate::{Attempt, BoxError, Outcome, Rejection, Report, Verdict};
pub use adopted::ServiceError;
pub use repr::Error;
pub(crate) use repr::JudgedBy;
use repr::{ErrorCause, ErrorInner};
#[cfg(feature = "http")]
pub(crate) use shortage::{is_shed, is_timeout};

impl Error {
    /// An error with a fixed verdict, which no classifier changes.
    pub fn new(outcome: impl Into<Outcome>, cause: impl Into<BoxError>) -> Self {
        let cause = cause.into();
        let outcome = shortage::excuse(outcome.into(), &*cause);
        Self::from_parts(outcome, ErrorCause::Fixed(cause))
    }

    /// A service's own error, left for classifiers to judge. An `Error` is returned as it is.
    ///
    /// For an `anyhow::Error`, use [`adopt`](Self::adopt).
    pub fn wrap(error: impl Into<BoxError>) -> Self {
        let leaf = match error.into().downcast::<Self>() {
            Ok(error) => return *error,
            Err(leaf) => leaf,
        };
        // Foreign middleware between two layers must not hide what the inner one decided.
        let Some(hidden) = find_cause::<Self>(&*leaf) else {
            return Self::from_parts(Verdict::Transient.into(), ErrorCause::Leaf(leaf));
        };
        let (outcome, report) = (hidden.0.outcome, hidden.0.report.clone());
        let judged_by = hidden.0.judged_by;
        let cause = match hidden.0.cause {
            ErrorCause::Leaf(_) => ErrorCause::Leaf(leaf),
            _ => ErrorCause::Fixed(leaf),
        };
        Self(Box::new(ErrorInner {
            outcome,
            cause,
            report,
            judged_by,
        }))
    }

    /// A refusal by the breaker, limiter or queue called `name`.
    pub fn rejected(name: Arc<str>, rejection: Rejection, retry_after: Option<Duration>) -> Self {
        let outcome = Outcome::rejected(rejection).with_retry_after(retry_after);
        Self::from_parts(outcome, ErrorCause::Rejected(name, rejection))
    }

    #[inline]
    fn from_parts(outcome: Outcome, cause: ErrorCause) -> Self {
        // Allocated first, so that a rejection is written in place and not copied there.
        let place = Box::new_uninit();
        let report = Report::default();
        Self(Box::write(
            place,
            ErrorInner {
                outcome,
                cause,
                report,
                judged_by: JudgedBy::Nobody,
            },
        ))
    }

    /// What the failure means.
    pub fn verdict(&self) -> Verdict {
        self.0.outcome.verdict()
    }

    /// How long to wait before asking again, if the service or a layer said.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.outcome.retry_after()
    }

    /// Why a layer refused the call, if one did.
    pub fn rejection(&self) -> Option<Rejection> {
        self.0.outcome.rejection()
    }

    /// The verdict with all its details.
    pub fn outcome(&self) -> Outcome {
        self.0.report.apply(self.0.outcome)
    }

    /// The attempts made, in order. Empty if no retry or fallback layer saw the call.
    pub fn attempts(&self) -> &[Attempt] {
        &self.0.report.attempts
    }

    /// The attempts made, with their total usage.
    pub fn report(&self) -> &Report {
        &self.0.report
    }

    /// The report, for a layer to add to.
    pub fn report_mut(&mut self) -> &mut Report {
        &mut self.0.report
    }

    /// Each member's name and failure, in the order asked, if a chain or fallback failed.
    pub fn failures(&self) -> impl Iterator<Item = (&str, &Self)> {
        let members = match &self.0.cause {
            ErrorCause::Chain(members) => members.as_slice(),
            _ => &[],
        };
        members.iter().map(|member| (&*member.name, &member.error))
    }

    /// The first cause of type `E`, anywhere in the `source()` chain or among a chain's failures.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        find_cause(self).or_else(|| self.failures().find_map(|(_, error)| error.downcast_ref()))
    }

    /// Takes out the service's own error, if it is an `E`.
    pub fn downcast<E: StdError + 'static>(self) -> Result<E, Self> {
        let ErrorInner {
            outcome,
            cause,
            report,
            judged_by,
        } = match self.into_adopted() {
            Ok(error) => return Ok(error),
            Err(error) => *error.0,
        };
        let cause = match cause {
            ErrorCause::Leaf(error) => error.downcast().map_err(ErrorCause::Leaf),
            ErrorCause::Fixed(error) => error.downcast().map_err(ErrorCause::Fixed),
            ErrorCause::Chain(members) => chain::downcast(members).map_err(ErrorCause::Chain),
            rejected @ ErrorCause::Rejected(..) => Err(rejected),
        };
        cause.map(|error| *error).map_err(|cause| {
            Self(Box::new(ErrorInner {
                outcome,
                cause,
                report,
                judged_by,
            }))
        })
    }

    /// Says what the failed call consumed.
    #[must_use]
    pub fn with_usage(mut self, usage: crate::Usage) -> Self {
        self.0.outcome = self.0.outcome.with_usage(usage);
        self
    }

    /// Marks a call that a guard stopped waiting for, and that may yet take effect.
    #[must_use]
    pub fn cut(mut self) -> Self {
        self.0.report.stamp.is_cut = true;
        self
    }

    pub(crate) fn outcome_mut(&mut self) -> &mut Outcome {
        &mut self.0.outcome
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.cause {
            ErrorCause::Leaf(error) | ErrorCause::Fixed(error) => fmt::Display::fmt(error, f),
            ErrorCause::Chain(members) => chain::describe(members, f),
            ErrorCause::Rejected(name, rejection) => {
                write!(f, "the `{name}` {rejection}")?;
                self.retry_after()
                    .map_or(Ok(()), |wait| write!(f, "; try again in {wait:.1?}"))
            }
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("verdict", &self.verdict())
            .field("retry_after", &self.retry_after())
            .field("cause", &self.0.cause)
            .field("attempts", &self.attempts().len())
            .finish()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match &self.0.cause {
            ErrorCause::Leaf(error) | ErrorCause::Fixed(error) => Some(adopted::own(&**error)),
            ErrorCause::Chain(members) => chain::lead(members).map(|at| &members[at].error as _),
            ErrorCause::Rejected(..) => None,
        }
    }
}
