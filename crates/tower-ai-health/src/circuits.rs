//! What a monitor's breakers say of themselves.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_breaker::{State, Status, Transition};

use crate::epoch::Epoch;
use crate::{Circuit, CircuitChange};

/// Each breaker's name and status, as read at one moment.
#[derive(Clone, Default)]
pub(crate) struct Circuits(pub(crate) Vec<(String, Status)>);

impl Circuits {
    pub(crate) fn any_unclosed(&self) -> bool {
        self.0.iter().any(|(_, it)| it.opening.is_some())
    }

    /// How each circuit opened that is not closed, nor merely waiting, half-open, for a call that has not
    /// come `within` this time.
    pub(crate) fn troubled(
        &self,
        now: Instant,
        within: Duration,
    ) -> impl Iterator<Item = (&str, Transition)> {
        self.0.iter().filter_map(move |(name, status)| {
            let is_live = status.state == State::Open || now - status.history.last()?.at < within;
            Some((&**name, status.opening.filter(|_| is_live)?))
        })
    }

    /// When any of them changed state.
    pub(crate) fn changes(&self) -> impl Iterator<Item = Instant> {
        (self.0.iter()).flat_map(|(_, status)| status.history.iter().map(|it| it.at))
    }

    pub(crate) fn any_open_at(&self, at: Instant) -> bool {
        self.0.iter().any(|(_, status)| {
            let next = status.history.iter().find(|it| it.at > at);
            next.map_or(status.state, |it| it.from) == State::Open
        })
    }

    pub(crate) fn summary(&self, epoch: Epoch) -> Vec<Circuit> {
        let change = |it: &Transition| CircuitChange {
            at: epoch.date(it.at),
            to: it.to,
        };
        let circuit = |(name, status): &(String, Status)| Circuit {
            name: name.clone(),
            state: status.state,
            history: status.history.iter().map(change).collect(),
        };
        self.0.iter().map(circuit).collect()
    }
}
