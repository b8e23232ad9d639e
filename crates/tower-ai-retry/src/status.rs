//! What a policy has done: its events, and the counts and metrics that are kept of them.

use std::sync::Arc;
use std::time::Duration;

use tower_ai_core::Verdict;
use tower_ai_core::kit::{Listeners, Meter, Metric, Tally};

const REQUESTS: Metric = ("tower_ai_retry_requests_total", "Requests begun.");
const EVENTS: Metric = (
    "tower_ai_retry_events_total",
    "Retries, hedges, and how they ended.",
);

/// Something that retry or a hedge did. A request that succeeds at once has no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A request sleeps, and is then tried again.
    #[non_exhaustive]
    Retrying {
        /// The attempts so far, not counting rejections.
        attempts: u32,
        /// How the last one went.
        verdict: Verdict,
        /// How long it sleeps.
        wait: Duration,
    },
    /// A request succeeded after a retry.
    #[non_exhaustive]
    Recovered {
        /// The attempts that it took, not counting rejections.
        attempts: u32,
    },
    /// A failure was worth retrying, and was returned all the same.
    #[non_exhaustive]
    GaveUp {
        /// The attempts made, not counting rejections.
        attempts: u32,
        /// How the last one went.
        verdict: Verdict,
        /// What ran out.
        out_of: OutOf,
    },
    /// A hedge was sent.
    #[non_exhaustive]
    Hedged {
        /// How long the first call had run.
        after: Duration,
    },
    /// A hedge gave the answer.
    HedgeWon,
}

/// What a request had run out of when retry gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OutOf {
    /// It had made `max_attempts`.
    Attempts,
    /// The next wait would have passed `max_wait` or the deadline.
    Time,
    /// The budget could not pay for another attempt.
    Budget,
}

/// A snapshot of a policy. The counts cover all its users, since it was built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Requests begun.
    pub requests: u64,
    /// Sleeps before another attempt, those for a spent quota or an open circuit included.
    pub retries: u64,
    /// Requests that succeeded after a retry.
    pub recovered: u64,
    /// Requests that ran out of attempts, time or budget.
    pub gave_up: u64,
    /// Those among them that ran out of budget.
    pub out_of_budget: u64,
    /// Hedges sent.
    pub hedges: u64,
    /// Hedges that gave the answer.
    pub hedges_won: u64,
    /// The extra attempts that the budget has left, if there is one. The default budget is credited
    /// in batches, so it may have a few more.
    pub budget_left: Option<u64>,
}

pub(crate) struct RetryJournal {
    name: Arc<str>,
    pub(crate) listeners: Listeners<Event>,
    /// Only for metrics: the status reads the count of requests from the budget.
    pub(crate) requests: Meter,
    retries: Tally,
    recovered: Tally,
    out_of_attempts: Tally,
    out_of_time: Tally,
    out_of_budget: Tally,
    hedges: Tally,
    hedges_won: Tally,
}

impl RetryJournal {
    pub(crate) fn new(name: &Arc<str>) -> Self {
        let tally = |event| Tally::new(EVENTS, name, &[("event", event)]);
        Self {
            name: Arc::clone(name),
            listeners: Listeners::default(),
            requests: Meter::new(REQUESTS, name, &[]),
            retries: tally("retried"),
            recovered: tally("recovered"),
            out_of_attempts: tally("out_of_attempts"),
            out_of_time: tally("out_of_time"),
            out_of_budget: tally("out_of_budget"),
            hedges: tally("hedged"),
            hedges_won: tally("hedge_won"),
        }
    }

    /// Logs an event, counts it, and tells the listeners.
    pub(crate) fn record(&self, event: Event) {
        let policy = &*self.name;
        let tally = match event {
            Event::Retrying {
                attempts,
                verdict,
                wait,
            } => {
                tracing::info!(%verdict, attempts, ?wait, policy, "retrying");
                &self.retries
            }
            Event::Recovered { .. } => &self.recovered,
            Event::GaveUp {
                attempts,
                verdict,
                out_of,
            } => {
                let (tally, reason) = match out_of {
                    OutOf::Attempts => (&self.out_of_attempts, "no attempts left"),
                    OutOf::Time => (&self.out_of_time, "no time left"),
                    OutOf::Budget => (&self.out_of_budget, "budget spent"),
                };
                tracing::warn!(%verdict, attempts, reason, policy, "giving up");
                tally
            }
            Event::Hedged { after } => {
                tracing::info!(?after, policy, "hedging");
                &self.hedges
            }
            Event::HedgeWon => &self.hedges_won,
        };
        tally.increment();
        self.listeners.tell(&event);
    }

    pub(crate) fn status(&self, requests: u64, budget_left: Option<u64>) -> Status {
        let out_of_budget = self.out_of_budget.get();
        Status {
            requests,
            retries: self.retries.get(),
            recovered: self.recovered.get(),
            gave_up: self.out_of_attempts.get() + self.out_of_time.get() + out_of_budget,
            out_of_budget,
            hedges: self.hedges.get(),
            hedges_won: self.hedges_won.get(),
            budget_left,
        }
    }
}
