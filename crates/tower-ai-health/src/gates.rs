//! What is known of a monitor's circuits.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_breaker::State;

#[derive(Clone)]
pub(crate) struct Gate {
    id: u64,
    pub(crate) name: String,
    pub(crate) state: State,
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
pub(crate) struct News {
    pub(crate) id: u64,
    pub(crate) at: Instant,
    pub(crate) state: State,
    pub(crate) is_silence: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Gates {
    gates: Vec<Gate>,
    added: u64,
}

impl Gates {
    pub(crate) fn add(&mut self, now: Instant, name: &str, rejected: u64) -> u64 {
        self.added += 1;
        self.gates.push(Gate {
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
        self.gates.retain(|gate| gate.id != id);
    }

    /// Returns false for old news, or news of a circuit that is no longer watched.
    pub(crate) fn hear(&mut self, news: News) -> bool {
        let is_news = |gate: &&mut Gate| gate.id == news.id && gate.as_of <= news.at;
        let Some(gate) = self.gates.iter_mut().find(is_news) else {
            return false;
        };
        if gate.state == State::Closed {
            (gate.opened, gate.opened_on_silence) = (news.at, false);
        }
        if gate.state != news.state {
            gate.changed = news.at;
        }
        gate.opened_on_silence |= news.is_silence;
        (gate.state, gate.as_of) = (news.state, news.at);
        true
    }

    /// How many more calls a circuit has turned away than when it was last asked.
    pub(crate) fn newly_rejected(&mut self, id: u64, rejected: u64) -> u64 {
        let gate = self.gates.iter_mut().find(|gate| gate.id == id);
        gate.map_or(0, |gate| {
            let more = rejected.saturating_sub(gate.rejected);
            gate.rejected += more;
            more
        })
    }

    pub(crate) fn unclosed(&self) -> impl Iterator<Item = &Gate> {
        self.gates.iter().filter(|gate| gate.state != State::Closed)
    }

    /// Those unclosed circuits that are not merely waiting, half-open, for a call that never comes.
    pub(crate) fn troubled(&self, now: Instant, within: Duration) -> impl Iterator<Item = &Gate> {
        let is_live = move |gate: &&Gate| gate.state == State::Open || now - gate.changed < within;
        self.unclosed().filter(is_live)
    }

    pub(crate) fn any_open(&self) -> bool {
        self.gates.iter().any(|gate| gate.state == State::Open)
    }
}
