//! A context's small values, kept in one word.
//!
//! Every layer copies its context in and out of a thread-local. Two whole words pass in registers.
//! Fields of a byte each are written one by one and read back together, which stalls the processor
//! and doubles the cost of a layer.

use super::boundary::InnerFailure;
use super::{OutageWait, Past, Patience};
use crate::Repeat;

/// Each fact is zero for a new request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Facts(u64);

/// Where a fact's four bits begin.
#[derive(Clone, Copy)]
pub(super) enum Fact {
    Past = 0,
    Patience = 4,
    HasStandIn = 8,
    RetriesLeft = 12,
    /// The caller's word on repeating the request.
    Repeat = 16,
    /// What the protocol says of that, for a layer that was given no classifier.
    RepeatByProtocol = 20,
    InnerFailure = 24,
    OutageWait = 28,
}

/// A value that is stored as its place in a list, whose first is a new request's.
pub(super) trait Listed: Copy + PartialEq + 'static {
    const ALL: &[Self];
}

impl Listed for bool {
    const ALL: &[Self] = &[false, true];
}

impl Listed for Past {
    const ALL: &[Self] = &[Self::Clean, Self::FailedElsewhere, Self::Retried];
}

impl Listed for Patience {
    const ALL: &[Self] = &[Self::Full, Self::Brief, Self::None];
}

impl Listed for OutageWait {
    const ALL: &[Self] = &[Self::Young, Self::NextProbe, Self::Whole];
}

impl Listed for InnerFailure {
    const ALL: &[Self] = &[Self::None, Self::Failed, Self::RanOut];
}

impl Listed for Repeat {
    const ALL: &[Self] = &[
        Self::UnlessCut,
        Self::Always,
        Self::IfUnsentOrThrottled,
        Self::IfUnsent,
        Self::Never,
    ];
}

impl Facts {
    pub(super) const NEW: Self = Self(0);

    #[inline(always)]
    pub(super) fn get<T: Listed>(self, fact: Fact) -> T {
        *T::ALL.get(self.number(fact) as usize).unwrap_or(&T::ALL[0])
    }

    #[inline(always)]
    pub(super) fn set<T: Listed>(&mut self, fact: Fact, value: T) {
        let place = T::ALL.iter().position(|it| *it == value).unwrap_or(0);
        self.set_number(fact, place as u32);
    }

    #[inline(always)]
    pub(super) fn number(self, fact: Fact) -> u32 {
        (self.0 >> fact as u32) as u32 & 0xf
    }

    /// One that does not fit is stored as the largest that does.
    #[inline(always)]
    pub(super) fn set_number(&mut self, fact: Fact, number: u32) {
        self.0 = self.0 & !(0xf << fact as u32) | u64::from(number.min(0xf)) << fact as u32;
    }

    /// Names the retry budget that has counted the request, and gives the one that had, or zero.
    #[inline(always)]
    pub(super) fn replace_budget(&mut self, budget: u32) -> u32 {
        let earlier = (self.0 >> u32::BITS) as u32;
        self.0 = self.0 & u64::from(u32::MAX) | u64::from(budget) << u32::BITS;
        earlier
    }
}
