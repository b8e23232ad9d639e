//! What is known of a monitor's circuits.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_breaker::State;

#[derive(Clone)]
pub(crate) struct WatchedCircuit {
    id: u64,
    pub(crate) name: String,
    state: State,
    /// When it last stopped being closed.
    pub(crate) opened: Instant,
    pub(crate) opened_on_silence: bool,
    changed: Instant,
    /// The time of the latest news. Threads may bring older news later.
    as_of: Instant,
    /// The breaker's count of the calls that it has turned away.
    rejected: u64,
}

/// A circuit's state at some time.
#[derive(Clone, Copy)]
pub(crate) struct CircuitReading {
    pub(crate) id: u64,
    pub(crate) at: Instant,
    pub(crate) state: State,
    pub(crate) is_silence: bool,
}

#[derive(Clone, Default)]
pub(crate) struct WatchedCircuits {
    circuits: Vec<WatchedCircuit>,
    added: u64,
}

impl WatchedCircuits {
    pub(crate) fn add(&mut self, now: Instant, name: &str, rejected: u64) -> u64 {
        self.added += 1;
        self.circuits.push(WatchedCircuit {
            id: self.added,
            name: name.into(),
            state: State::Closed,
            opened: now,
            opened_on_silence: false,
            changed: now,
            as_of: now,
            rejected,
        });
        self.added
    }

    pub(crate) fn remove(&mut self, id: u64) {
        self.circuits.retain(|circuit| circuit.id != id);
    }

    /// Returns false for old news, or news of a circuit that is no longer watched.
    pub(crate) fn hear(&mut self, news: CircuitReading) -> bool {
        let is_news =
            |circuit: &&mut WatchedCircuit| circuit.id == news.id && circuit.as_of <= news.at;
        let Some(circuit) = self.circuits.iter_mut().find(is_news) else {
            return false;
        };
        if circuit.state == State::Closed {
            (circuit.opened, circuit.opened_on_silence) = (news.at, false);
        }
        if circuit.state != news.state {
            circuit.changed = news.at;
        }
        circuit.opened_on_silence |= news.is_silence;
        (circuit.state, circuit.as_of) = (news.state, news.at);
        true
    }

    /// How many more calls a circuit has turned away than when it was last asked.
    pub(crate) fn newly_rejected(&mut self, id: u64, rejected: u64) -> u64 {
        let circuit = self.circuits.iter_mut().find(|circuit| circuit.id == id);
        circuit.map_or(0, |circuit| {
            let more = rejected.saturating_sub(circuit.rejected);
            circuit.rejected += more;
            more
        })
    }

    pub(crate) fn unclosed(&self) -> impl Iterator<Item = &WatchedCircuit> {
        self.circuits
            .iter()
            .filter(|circuit| circuit.state != State::Closed)
    }

    /// Those unclosed circuits that are not merely waiting, half-open, for a call that never comes.
    pub(crate) fn troubled(
        &self,
        now: Instant,
        within: Duration,
    ) -> impl Iterator<Item = &WatchedCircuit> {
        let is_live = move |circuit: &&WatchedCircuit| {
            circuit.state == State::Open || now - circuit.changed < within
        };
        self.unclosed().filter(is_live)
    }

    pub(crate) fn any_open(&self) -> bool {
        self.circuits
            .iter()
            .any(|circuit| circuit.state == State::Open)
    }
}
