use crate::{Outcome, Verdict};

/// Whether a request may be sent a second time, by retry, a hedge or a fallback.
///
/// They are listed from the least strict to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Repeat {
    /// It is safe to repeat, as a read is.
    Always,
    /// Nobody has said. The service's own failures are retried, but not a call that a `Shield` cut
    /// at its timeout, which may have taken effect.
    UnlessCut,
    /// Only if the service throttled the first attempt, or it never reached the service.
    IfUnsentOrThrottled,
    /// Only if the first attempt never reached the service, as for a write.
    IfUnsent,
    /// It cannot be sent again: its body is gone.
    Never,
}

impl Repeat {
    /// Whether a request may go to another service after an attempt with this outcome.
    pub const fn allows(self, outcome: &Outcome) -> bool {
        let was_throttled =
            matches!(outcome.verdict(), Verdict::Throttled) && !outcome.is_relayed();
        match self {
            Self::Always | Self::UnlessCut => !outcome.is_unsafe_to_repeat(),
            Self::IfUnsentOrThrottled => !outcome.was_sent() || was_throttled,
            Self::IfUnsent => !outcome.was_sent(),
            Self::Never => false,
        }
    }

    /// Whether it may go to the same service again.
    pub const fn allows_retry(self, outcome: &Outcome) -> bool {
        self.allows(outcome)
            && !(matches!(self, Self::UnlessCut) && outcome.may_still_take_effect())
    }

    /// Whether it may be sent while an earlier attempt is still running.
    pub const fn allows_hedge(self) -> bool {
        matches!(self, Self::Always | Self::UnlessCut)
    }

    /// The stricter of two, where anything that was said outranks `UnlessCut`.
    #[inline]
    pub(crate) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::UnlessCut, said) | (said, Self::UnlessCut) => said,
            _ => self.max(other),
        }
    }
}
