use std::fmt;

/// What the result of a call means. Every layer acts on this, which makes any order of layers safe.
///
/// | Verdict | Retry | Breaker | Limiter | Fallback |
/// |---|---|---|---|---|
/// | `Success` | returns it | success | settles real usage | returns it |
/// | `Transient` | backs off, or waits the hint | failure | keeps the charge | next |
/// | `Throttled` | waits the hint | neutral | may pause or slow all callers | next |
/// | `Unusable` | never | neutral, or opens if asked | refunds tokens | next |
/// | `Unfit` | never | neutral | refunds tokens | next |
/// | `Invalid` | never | neutral | refunds tokens | returns it |
/// | `Rejected` | see [`Rejection`] | neutral | refunds all | next |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Verdict {
    /// A valid reply.
    Success,
    /// The service failed and may do better next time: a 5xx, a reset, a timeout, a garbled reply.
    Transient,
    /// The service asks its callers to slow down.
    Throttled,
    /// No request can work until someone acts: a bad key, no credit, an unknown model.
    Unusable,
    /// This service cannot take this request, though another might: too long, or filtered.
    Unfit,
    /// The caller's own mistake.
    Invalid,
    /// One of the layers said no, and nothing was sent.
    Rejected,
}

impl Verdict {
    /// The name in lower case, for logs and labels.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Transient => "transient",
            Self::Throttled => "throttled",
            Self::Unusable => "unusable",
            Self::Unfit => "unfit",
            Self::Invalid => "invalid",
            Self::Rejected => "rejected",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Why a layer refused a call without sending it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rejection {
    /// A circuit is open. Retry waits it out only if asked to.
    CircuitOpen,
    /// A quota is spent or paused. Retry waits for it, spending no attempt.
    QuotaSpent,
    /// A queue, a pool or a table of keys is full. Retry never waits for it.
    QueueFull,
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::CircuitOpen => "circuit is open",
            Self::QuotaSpent => "quota is spent",
            Self::QueueFull => "queue is full",
        })
    }
}
