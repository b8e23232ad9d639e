//! How several members' failures become one.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::repr::{Error, ErrorCause, MemberFailure};
use crate::{Outcome, Rejection, Verdict};

impl Error {
    /// The failure of a whole chain, from each member's name, error and the time since it came.
    ///
    /// The verdict is the first present of `Invalid`, `Transient`, `Throttled`, `Rejected`, `Unfit`
    /// and `Unusable`. The hint is the soonest time at which any member may be asked again.
    pub fn all_failed(failures: impl IntoIterator<Item = (Arc<str>, Self, Duration)>) -> Self {
        let members: Vec<_> = failures
            .into_iter()
            .map(|(name, error, age)| MemberFailure { name, error, age })
            .collect();
        Self::from_parts(outcome(&members), ErrorCause::Chain(members))
    }

    /// Marks its verdict as [tentative](Outcome::tentative).
    #[must_use]
    pub fn tentative(mut self) -> Self {
        self.0.outcome = self.0.outcome.tentative();
        self
    }

    /// Gives a member's failure the verdict that it has in the light of the others'.
    pub fn overrule(&mut self, verdict: Verdict) {
        self.0.outcome = Outcome::new(verdict).with_usage(self.0.outcome.usage());
        // No classifier further out may judge it afresh.
        self.0.cause = match std::mem::replace(&mut self.0.cause, ErrorCause::Chain(Vec::new())) {
            ErrorCause::Leaf(error, ..) => ErrorCause::Fixed(error),
            other => other,
        };
    }

    /// What a member said in an earlier pass over its chain, known only by its words.
    #[doc(hidden)]
    pub fn recalled(outcome: Outcome, message: String) -> Self {
        Self::new(outcome, Recalled(message))
    }

    /// Swaps each [recalled](Self::recalled) failure for the real one in the `earlier` pass's error,
    /// which still has the service's own status and code.
    #[doc(hidden)]
    pub fn take_recalled_from(&mut self, earlier: &mut Self) {
        let (ErrorCause::Chain(members), ErrorCause::Chain(earlier)) =
            (&mut self.0.cause, &mut earlier.0.cause)
        else {
            return;
        };
        for member in members {
            if matches!(&member.error.0.cause, ErrorCause::Fixed(cause) if cause.is::<Recalled>())
                && let Some(real) = earlier.iter_mut().find(|it| it.name == member.name)
            {
                std::mem::swap(&mut member.error.0.cause, &mut real.error.0.cause);
            }
        }
    }
}

#[derive(Debug)]
struct Recalled(String);

impl fmt::Display for Recalled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Recalled {}

/// The index of the member whose failure speaks for the chain.
pub(super) fn lead(members: &[MemberFailure]) -> Option<usize> {
    let rank = |outcome: Outcome| match (outcome.verdict(), outcome.rejection()) {
        (Verdict::Invalid, _) => 0,
        (Verdict::Transient, _) if outcome.is_fault() => 1,
        (Verdict::Transient, _) => 2,
        (Verdict::Throttled, _) => 3,
        (Verdict::Rejected, Some(Rejection::QuotaSpent)) => 4,
        (Verdict::Rejected, Some(Rejection::CircuitOpen)) => 5,
        (Verdict::Rejected, _) => 6,
        (Verdict::Unfit, _) => 7,
        (Verdict::Unusable | Verdict::Success, _) => 8,
    };
    (0..members.len()).min_by_key(|&at| rank(members[at].error.outcome()))
}

pub(super) fn outcome(members: &[MemberFailure]) -> Outcome {
    let Some(lead) = lead(members).map(|at| &members[at]) else {
        return Outcome::new(Verdict::Unusable).unsent();
    };
    let wait =
        |member: &MemberFailure| Some(member.error.retry_after()?.saturating_sub(member.age));
    let retryable = || {
        members
            .iter()
            .filter(|member| member.error.outcome().is_retryable())
    };
    // No hint means "after a backoff", and `None` sorts before any wait.
    let soonest = retryable().map(wait).min();
    let soonest = soonest.unwrap_or_else(|| members.iter().filter_map(wait).min());
    // An open circuit alone is a reason to retry only when it is the chain's own verdict.
    let worth_retrying = retryable().any(|member| {
        let rejection = member.error.rejection();
        rejection != Some(Rejection::CircuitOpen) || rejection == lead.error.rejection()
    });
    let may_close_soon = |member: &MemberFailure| {
        let outcome = member.error.outcome();
        outcome.rejection() == Some(Rejection::CircuitOpen) && outcome.is_tentative()
    };
    let outcome = match lead.error.rejection() {
        Some(Rejection::CircuitOpen) if members.iter().any(may_close_soon) => {
            Outcome::rejected(Rejection::CircuitOpen).tentative()
        }
        Some(rejection) => Outcome::rejected(rejection),
        None if lead.error.outcome().is_fault() => Outcome::new(Verdict::Transient),
        None => Outcome::new(lead.error.verdict()).blameless(),
    };
    let outcome = outcome
        .with_retry_after(soonest)
        .with_retryable(worth_retrying);
    members.iter().fold(outcome.unsent(), |outcome, member| {
        outcome.with_risks_of(&member.error.outcome())
    })
}

pub(super) fn downcast<E: std::error::Error + 'static>(
    mut members: Vec<MemberFailure>,
) -> Result<Box<E>, Vec<MemberFailure>> {
    let Some(at) = lead(&members) else {
        return Err(members);
    };
    let MemberFailure { name, error, age } = members.remove(at);
    error.downcast().map(Box::new).map_err(|error| {
        members.insert(at, MemberFailure { name, error, age });
        members
    })
}

pub(super) fn describe(members: &[MemberFailure], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.write_str("no provider answered")?;
    members
        .iter()
        .enumerate()
        .try_for_each(|(at, MemberFailure { name, error, .. })| {
            let separator = if at == 0 { ':' } else { ';' };
            write!(f, "{separator} {name} ({}): {error}", error.verdict())
        })
}
