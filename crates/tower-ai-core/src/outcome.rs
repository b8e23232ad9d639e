use std::time::Duration;

use crate::{Allowances, Rejection, Usage, Verdict};

/// A [`Verdict`] and what else the layers can use: a wait hint, real usage, what is left of a quota.
///
/// ```
/// use std::time::Duration;
/// use tower_ai_core::{Outcome, Verdict};
///
/// let outcome = Outcome::new(Verdict::Throttled).with_retry_after(Duration::from_secs(20));
/// assert!(outcome.is_retryable());
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Outcome {
    verdict: Verdict,
    rejection: Option<Rejection>,
    retryable: bool,
    sent: bool,
    blameless: bool,
    tentative: bool,
    relayed: bool,
    cut: bool,
    /// Whether it is safe to repeat, if the classifier said.
    repeatable: Option<bool>,
    retry_after: Option<Duration>,
    usage: Option<Usage>,
    allowances: Allowances,
}

impl Outcome {
    /// The verdict alone.
    #[inline]
    pub const fn new(verdict: Verdict) -> Self {
        Self {
            verdict,
            rejection: None,
            retryable: matches!(verdict, Verdict::Transient | Verdict::Throttled),
            sent: !matches!(verdict, Verdict::Rejected),
            blameless: false,
            tentative: false,
            relayed: false,
            cut: false,
            repeatable: None,
            retry_after: None,
            usage: None,
            allowances: Allowances::new(None, None),
        }
    }

    /// A layer's refusal.
    #[inline]
    pub const fn rejected(rejection: Rejection) -> Self {
        let mut outcome = Self::new(Verdict::Rejected);
        outcome.rejection = Some(rejection);
        outcome.retryable = !matches!(rejection, Rejection::QueueFull);
        outcome
    }

    /// Sets how long to wait before asking again.
    #[inline]
    pub fn with_retry_after(mut self, wait: impl Into<Option<Duration>>) -> Self {
        self.retry_after = wait.into();
        self
    }

    /// Sets what the call really consumed.
    pub fn with_usage(mut self, usage: impl Into<Option<Usage>>) -> Self {
        self.usage = usage.into();
        self
    }

    /// Sets what the service says is left of its limits.
    pub const fn with_allowances(mut self, allowances: Allowances) -> Self {
        self.allowances = allowances;
        self
    }

    /// Overrides whether the same service may be asked again. The verdict stays as it is.
    pub const fn with_retryable(mut self, retryable: bool) -> Self {
        self.retryable = retryable;
        self
    }

    /// Marks the request as never sent: it is safe to repeat and is charged to no quota.
    pub const fn unsent(mut self) -> Self {
        self.sent = false;
        self
    }

    /// Marks a failure as not the service's fault, such as a caller's own deadline.
    pub const fn blameless(mut self) -> Self {
        self.blameless = true;
        self
    }

    /// Marks a call that may have had its effect, so that it is neither retried nor failed over.
    pub const fn unsafe_to_repeat(mut self) -> Self {
        self.repeatable = Some(false);
        self.with_retryable(false)
    }

    /// Lets a `Shield` retry a call that it cut. Give it for [`TimedOut`](crate::TimedOut), where
    /// every call is a read.
    pub const fn safe_to_repeat(mut self) -> Self {
        self.repeatable = Some(true);
        self
    }

    pub(crate) const fn is_unsafe_to_repeat(&self) -> bool {
        matches!(self.repeatable, Some(false))
    }

    /// Whether we stopped waiting for the call, and nobody has said that it is harmless.
    pub(crate) const fn may_still_take_effect(&self) -> bool {
        self.cut && self.repeatable.is_none()
    }

    pub(crate) const fn cut(mut self) -> Self {
        self.cut = true;
        self
    }

    /// What an inner stack's outcome means outside the function that called it.
    pub(crate) const fn relayed(mut self) -> Self {
        (self.relayed, self.sent) = (true, true);
        self.allowances = Allowances::new(None, None);
        match self.verdict {
            Verdict::Rejected => (self.retryable, self.tentative) = (false, false),
            Verdict::Unusable => self.tentative = true,
            _ => {}
        }
        self
    }

    /// Whether it comes from another stack, beyond a [boundary](crate::Context) such as a user's
    /// function.
    ///
    /// The function ran, so the call was sent, whatever that stack said. It spends an attempt,
    /// refunds nothing, pauses no limiter and opens no circuit at once. A rejection is final.
    #[inline]
    pub const fn is_relayed(&self) -> bool {
        self.relayed
    }

    /// Whether this stack's own layers refused the call, so that it cost nothing.
    pub const fn is_own_rejection(&self) -> bool {
        matches!(self.verdict, Verdict::Rejected) && !self.relayed
    }

    /// Takes on what `member`'s outcome says against repeating its chain's call.
    pub(crate) const fn with_risks_of(mut self, member: &Self) -> Self {
        self.sent |= member.sent;
        self.relayed |= member.relayed;
        self.cut |= member.may_still_take_effect();
        self
    }

    /// A timeout as a classifier has `judged` it. Only the layer that cut the call knows the rest.
    pub(crate) fn timeout_judged_as(self, judged: Self) -> Self {
        Self {
            sent: self.sent,
            blameless: self.blameless || judged.blameless,
            usage: self.usage,
            ..judged
        }
    }

    /// Marks a verdict that rests on little evidence.
    ///
    /// A tentative `Unusable`, such as a bare 404, may be this request's own doing, so a breaker
    /// waits for others to fail likewise. A tentative `Throttled` slows no other caller, unless it shows
    /// a spent quota. A tentative open circuit may soon let the call through, so retry waits for it.
    pub const fn tentative(mut self) -> Self {
        self.tentative = true;
        self
    }

    /// Whether the verdict is [tentative](Self::tentative).
    pub const fn is_tentative(&self) -> bool {
        self.tentative
    }

    /// The verdict.
    #[inline]
    pub const fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Why a layer refused the call, if one did.
    pub const fn rejection(&self) -> Option<Rejection> {
        self.rejection
    }

    /// How long to wait before asking again, if known.
    pub const fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// What the call really consumed, if known.
    #[inline]
    pub const fn usage(&self) -> Option<Usage> {
        self.usage
    }

    /// What the service says is left of its limits.
    #[inline]
    pub const fn allowances(&self) -> Allowances {
        self.allowances
    }

    /// Whether the verdict is [`Verdict::Success`].
    #[inline]
    pub const fn is_success(&self) -> bool {
        matches!(self.verdict, Verdict::Success)
    }

    /// Whether it is a success, and no stand-in for a call that was never sent.
    #[inline]
    pub(crate) const fn is_sent_success(&self) -> bool {
        self.is_success() && self.sent
    }

    /// Whether this counts against the service's health: `Transient`, and its own fault.
    #[inline]
    pub const fn is_fault(&self) -> bool {
        matches!(self.verdict, Verdict::Transient) && !self.blameless
    }

    /// Whether asking the same service again may help. False once a retry layer has given up.
    #[inline]
    pub const fn is_retryable(&self) -> bool {
        self.retryable
    }

    /// Whether the request may have reached the service.
    #[inline]
    pub const fn was_sent(&self) -> bool {
        self.sent
    }

    pub(crate) const fn with_sent(mut self, sent: bool) -> Self {
        self.sent = sent;
        self
    }
}

impl From<Verdict> for Outcome {
    #[inline]
    fn from(verdict: Verdict) -> Self {
        Self::new(verdict)
    }
}
