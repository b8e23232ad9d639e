//! What a chain has done: its events, and the counts and metrics that are kept of them.

use std::sync::Arc;

use tower_ai_core::Verdict;
use tower_ai_core::kit::{Listeners, Metric, Tally};

const CALLS: Metric = (
    "tower_ai_chain_calls_total",
    "Calls to each member, by how they ended.",
);
const EVENTS: Metric = (
    "tower_ai_chain_events_total",
    "Requests that fell back, got a rival, or went unanswered.",
);

/// Something that a [`Chain`](super::Chain) did. A request that its first choice answers has no event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChainEvent {
    /// A member gave no answer, or one of its layers rejected the call.
    #[non_exhaustive]
    Failed {
        /// The member's name.
        member: Arc<str>,
        /// How the call went.
        verdict: Verdict,
    },
    /// A member answered in place of the request's first choice.
    #[non_exhaustive]
    FellBack {
        /// The member's name.
        member: Arc<str>,
    },
    /// A member was asked while an overdue call still ran.
    #[non_exhaustive]
    RivalSent {
        /// The member's name.
        member: Arc<str>,
    },
    /// No member was left to ask.
    Unanswered,
}

/// A snapshot of a [`Chain`](super::Chain). The counts are since it was built.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChainStatus {
    /// Each member, in order.
    pub members: Vec<MemberStatus>,
    /// Requests that a member answered in place of their first choice.
    pub fell_back: u64,
    /// Rivals sent.
    pub rivals: u64,
    /// Requests for which no member was left to ask.
    pub unanswered: u64,
}

/// How one member's calls ended. A call that was dropped is in no count.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberStatus {
    /// The member's name.
    pub name: Arc<str>,
    /// Calls that succeeded.
    pub answered: u64,
    /// Calls that ended in any other way than success or rejection.
    pub failed: u64,
    /// Calls that were not sent, as for an open circuit.
    pub rejected: u64,
}

pub(super) struct ChainJournal {
    pub(super) listeners: Listeners<ChainEvent>,
    members: Vec<MemberTallies>,
    fell_back: Tally,
    rivals: Tally,
    unanswered: Tally,
}

struct MemberTallies {
    member: Arc<str>,
    answered: Tally,
    failed: Tally,
    rejected: Tally,
}

impl ChainJournal {
    pub(super) fn new<'a>(name: &Arc<str>, members: impl Iterator<Item = &'a Arc<str>>) -> Self {
        let calls = |member: &Arc<str>| {
            let tally = |result| Tally::new(CALLS, name, &[("member", member), ("result", result)]);
            MemberTallies {
                member: Arc::clone(member),
                answered: tally("answered"),
                failed: tally("failed"),
                rejected: tally("rejected"),
            }
        };
        let events = |event| Tally::new(EVENTS, name, &[("event", event)]);
        Self {
            listeners: Listeners::default(),
            members: members.map(calls).collect(),
            fell_back: events("fell_back"),
            rivals: events("rival_sent"),
            unanswered: events("unanswered"),
        }
    }

    pub(super) fn call_ended(&self, member: &Arc<str>, verdict: Verdict, is_preferred: bool) {
        let Some(calls) = self.members.iter().find(|it| it.member == *member) else {
            return;
        };
        match verdict {
            Verdict::Success => calls.answered.increment(),
            Verdict::Rejected => calls.rejected.increment(),
            _ => calls.failed.increment(),
        }
        if verdict != Verdict::Success {
            let member = Arc::clone(member);
            self.listeners.tell(&ChainEvent::Failed { member, verdict });
        } else if !is_preferred {
            self.fell_back.increment();
            let member = Arc::clone(member);
            self.listeners.tell(&ChainEvent::FellBack { member });
        }
    }

    pub(super) fn rival_sent(&self, member: &Arc<str>) {
        self.rivals.increment();
        let member = Arc::clone(member);
        self.listeners.tell(&ChainEvent::RivalSent { member });
    }

    pub(super) fn went_unanswered(&self) {
        self.unanswered.increment();
        self.listeners.tell(&ChainEvent::Unanswered);
    }

    pub(super) fn status(&self) -> ChainStatus {
        let member = |calls: &MemberTallies| MemberStatus {
            name: Arc::clone(&calls.member),
            answered: calls.answered.get(),
            failed: calls.failed.get(),
            rejected: calls.rejected.get(),
        };
        ChainStatus {
            members: self.members.iter().map(member).collect(),
            fell_back: self.fell_back.get(),
            rivals: self.rivals.get(),
            unanswered: self.unanswered.get(),
        }
    }
}
