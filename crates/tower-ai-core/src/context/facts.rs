//! A context's small values, kept in one word.
//!
//! Every layer copies its context in and out of a thread-local. Two whole words pass in registers.
//! Fields of a byte each are written one by one and read back together, which stalls the processor
//! and doubles the cost of a layer.

use std::ops::Range;

use super::standing::{OutageWait, Past, Patience};
use crate::Repeat;

/// Each fact is zero for a new request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Facts(u64);

#[derive(Clone, Copy)]
pub(super) enum Fact {
    Past,
    Patience,
    HasStandIn,
    RetriesLeft,
    /// The caller's word on repeating the request.
    Repeat,
    /// What the protocol says of that, for a layer that was given no classifier.
    RepeatByProtocol,
    InnerFailure,
    OutageWait,
    Caller,
    /// The retry budget that has counted the request.
    Budget,
}

impl Fact {
    /// Which bits of the word hold it.
    #[inline(always)]
    const fn bits(self) -> Range<u32> {
        match self {
            Self::Past => 0..2,
            Self::Patience => 2..4,
            Self::HasStandIn => 4..5,
            Self::RetriesLeft => 5..9,
            Self::Repeat => 9..12,
            Self::RepeatByProtocol => 12..15,
            Self::InnerFailure => 15..17,
            Self::OutageWait => 17..19,
            Self::Caller => 19..32,
            Self::Budget => 32..64,
        }
    }

    #[inline(always)]
    pub(super) const fn largest(self) -> u32 {
        u32::MAX >> (u32::BITS - (self.bits().end - self.bits().start))
    }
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
        (self.0 >> fact.bits().start) as u32 & fact.largest()
    }

    /// One that does not fit is stored as the largest that does.
    #[inline(always)]
    pub(super) fn set_number(&mut self, fact: Fact, number: u32) {
        let placed = |number: u32| u64::from(number) << fact.bits().start;
        self.0 = self.0 & !placed(fact.largest()) | placed(number.min(fact.largest()));
    }
}

/// The worst that another request's retry has returned during one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum InnerFailure {
    None,
    Failed,
    RanOut,
}
