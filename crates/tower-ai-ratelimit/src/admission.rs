//! What is kept of a call from its admission to its end.

use tokio::time::Instant;
use tower_ai_core::Usage;

use crate::Cost;
use crate::cost::CacheReads;
use crate::store::Tokens;

/// A number for each unit: requests, tokens, input tokens and output tokens.
pub(crate) type Amounts = [u64; 4];

/// Which of a limiter's branches a call belongs to. The limiter that was built is the trunk.
pub(crate) type BranchId = u32;

pub(crate) const TRUNK: BranchId = 0;

/// A record of one admission.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AdmissionRecord {
    pub(crate) at: Instant,
    pub(crate) cost: Cost,
    pub(crate) branch: BranchId,
    pub(crate) mark: CallMark,
    /// Whether the call counts as in flight. If not, a plain success needs no second lock.
    pub(crate) tracked: bool,
    pub(crate) is_scout: bool,
    pub(crate) ending: Ending,
    pub(crate) starts_burst: bool,
}

impl AdmissionRecord {
    /// Whether even a plain success is of interest. That holds for the first call of each burst, so
    /// that the limiter knows of recent successes without taking the lock for every one.
    #[inline]
    pub(crate) fn is_watched(&self) -> bool {
        self.tracked || self.starts_burst
    }
}

/// What became of a call. It counts as abandoned until an outcome is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Answered,
    Failed,
    Abandoned,
}

/// How an admission is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Settlement {
    Keep,
    Used(Tokens),
    Cancel,
}

/// The calls that will go before one, and the least tokens that they will use.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ahead {
    pub(crate) calls: usize,
    pub(crate) tokens: u128,
}

#[inline]
pub(crate) fn amounts(cost: &Cost) -> Amounts {
    [1, cost.tokens, cost.input.into(), cost.output.into()]
}

pub(crate) fn tokens_used(cost: &Cost, usage: &Usage) -> Tokens {
    let free = usage.cached_tokens * u64::from(cost.cache_reads == CacheReads::Free);
    Tokens {
        total: usage.total_tokens(),
        input: usage.input_tokens.saturating_sub(free),
        output: usage.output_tokens,
    }
}

/// Running totals of each unit. They wrap, and only their differences matter.
pub(crate) type Totals = [u32; 4];

/// Where a call stands in the running totals, which are kept even before there is a figure.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallMark {
    pub(crate) call: u64,
    pub(crate) sent_before: Totals,
    pub(crate) sent_before_burst: Totals,
}
