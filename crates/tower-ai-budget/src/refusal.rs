//! Why a call was not paid for.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tower_ai_core::{Error, Outcome, Rejection, Verdict};

/// A [`Budget`](crate::Budget) is spent, or has under a tenth of what a call could cost. Find it with
/// [`Error::downcast_ref`].
///
/// Its error is a [`Rejection::QuotaSpent`] that retry does not wait for. `retry_after` says when
/// enough will have aged out of the period.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BudgetSpent {
    /// The budget's name.
    pub name: Arc<str>,
    /// Its dollars.
    pub limit: f64,
    /// What is left of them.
    pub left: f64,
    /// The most that the call could cost.
    pub worst: f64,
}

impl BudgetSpent {
    pub(crate) fn into_error(self, frees_in: Option<Duration>) -> Error {
        let outcome = Outcome::rejected(Rejection::QuotaSpent).with_retryable(false);
        Error::new(outcome.with_retry_after(frees_in), self)
    }
}

impl fmt::Display for BudgetSpent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the `{}` budget of ${} ", self.name, self.limit)?;
        match (self.left, self.worst) {
            (0.0, _) => f.write_str("is spent"),
            (left, worst) => write!(
                f,
                "has ${left:.6} left, and the call could cost ${worst:.6}"
            ),
        }
    }
}

impl std::error::Error for BudgetSpent {}

/// A call's worst case is more than its request may still cost. Find it with [`Error::downcast_ref`].
///
/// Its error is [`Verdict::Unfit`], since a cheaper service may fit.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OverCap {
    /// The most that the call could cost, which is infinite if it has no price.
    pub worst: f64,
    /// What is left of the cap.
    pub left: f64,
    /// The request's cap.
    pub max_cost: f64,
    /// The last failure that cost something. A chain reports this refusal in place of that failure,
    /// so the message has to repeat it.
    pub(crate) spent_on: Option<String>,
}

impl OverCap {
    pub(crate) fn into_error(self) -> Error {
        Error::new(Outcome::new(Verdict::Unfit).unsent(), self)
    }
}

impl fmt::Display for OverCap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (worst, left, cap) = (self.worst, self.left, self.max_cost);
        if worst.is_infinite() {
            return f.write_str("it has no `price` to check `max_cost` against");
        }
        write!(
            f,
            "it could cost ${worst:.6}, and ${left:.6} is left of the `max_cost` of ${cap}"
        )?;
        match &self.spent_on {
            Some(failure) => write!(f, ", after a failure that may be billed: {failure}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for OverCap {}

/// The budget is not spent, but cannot take the call now.
pub(crate) fn busy(name: &str, problem: &str) -> Error {
    let outcome = Outcome::rejected(Rejection::QueueFull).with_retry_after(Duration::from_secs(1));
    Error::new(outcome, format!("the `{name}` budget {problem}"))
}

pub(crate) fn out_of_reach(name: &str) -> Error {
    busy(name, "cannot reach the store that holds it")
}
