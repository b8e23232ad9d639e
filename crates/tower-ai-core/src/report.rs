use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::stamp::Stamp;
use crate::{Outcome, Usage, Verdict};

/// What happened on the way to a result: each attempt, and who answered.
///
/// It travels in an [`Error`](crate::Error), in an HTTP response's extensions, or wherever
/// [`Classify::report`](crate::Classify::report) keeps it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The attempts in order, up to [`Report::MAX_ATTEMPTS`].
    pub attempts: Vec<Attempt>,
    /// Who answered, where there was a choice.
    pub source: Option<Source>,
    /// A retry layer gave up, so one further out returns this result as it is.
    pub exhausted: bool,
    /// The dollars that a failed request left of its cost cap, if it had one.
    pub cap_left: Option<f64>,
    /// What a chain tells the retry layer above it.
    #[doc(hidden)]
    pub pass: Pass,
    pub(crate) stamp: Stamp,
}

/// How one failed pass over a chain bears on the request's attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pass {
    /// The attempts that it spent beyond its own, by asking a member again.
    pub repeats: u32,
    /// If it met an outage that is worth waiting out, for how much longer.
    pub outage_left: Option<Duration>,
}

impl Report {
    /// How many attempts a report lists. Past that, the oldest are dropped.
    pub const MAX_ATTEMPTS: usize = 128;

    /// Puts `earlier` attempts before the ones already listed.
    pub fn prepend(&mut self, earlier: Vec<Attempt>) {
        let mut later = std::mem::replace(&mut self.attempts, earlier);
        self.attempts.append(&mut later);
        if let Some(excess) = self.attempts.len().checked_sub(Self::MAX_ATTEMPTS) {
            self.attempts.drain(..excess);
        }
    }

    /// `outcome`, with what layers have marked here.
    pub(crate) const fn apply(&self, outcome: Outcome) -> Outcome {
        let outcome = self.stamp.apply(outcome);
        outcome.with_retryable(outcome.is_retryable() && !self.exhausted)
    }

    /// Whether the answer came from a cache or a static answer, in place of a live service.
    pub fn is_degraded(&self) -> bool {
        matches!(self.source, Some(Source::Cache | Source::Static))
    }

    /// The tokens and cost of all attempts that stated theirs.
    pub fn usage(&self) -> Usage {
        self.attempts
            .iter()
            .filter_map(|attempt| attempt.usage)
            .sum()
    }
}

/// One try at a request.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Attempt {
    /// The name of the chain member that was asked, if there is a chain.
    pub provider: Option<Arc<str>>,
    /// How it went.
    pub verdict: Verdict,
    /// How long retry slept before this attempt.
    pub waited: Duration,
    /// The wait that the service or a layer asked for.
    pub retry_after: Option<Duration>,
    /// What it consumed, if known.
    pub usage: Option<Usage>,
    /// What went wrong, if it failed.
    pub error: Option<String>,
}

impl From<&Outcome> for Attempt {
    fn from(outcome: &Outcome) -> Self {
        Self {
            provider: None,
            verdict: outcome.verdict(),
            waited: Duration::ZERO,
            retry_after: outcome.retry_after(),
            usage: outcome.usage(),
            error: None,
        }
    }
}

/// Who answered a request. It displays as the provider's name, `cache` or `static`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// The live service with this name.
    Provider(Arc<str>),
    /// A stored earlier answer.
    Cache,
    /// A static or computed answer.
    Static,
}

impl Source {
    /// The provider's name, `"cache"` or `"static"`.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Provider(name) => name,
            Self::Cache => "cache",
            Self::Static => "static",
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
