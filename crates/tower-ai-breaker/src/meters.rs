//! A circuit's metrics. Without the `metrics` feature they take no room and no time.

use std::sync::Arc;

use tower_ai_core::kit::{Meter, Metric};

use crate::State;

const CALLS: Metric = ("tower_ai_breaker_calls_total", "Calls by how they ended.");
const OPENINGS: Metric = (
    "tower_ai_breaker_openings_total",
    "Times that the circuit opened.",
);
const STATE: Metric = ("tower_ai_breaker_state", "0 closed, 1 half-open or 2 open.");

pub(crate) struct BreakerMeters {
    pub(crate) succeeded: Meter,
    pub(crate) failed: Meter,
    pub(crate) rejected: Meter,
    pub(crate) neutral: Meter,
    pub(crate) openings: Meter,
    state: Meter,
}

impl BreakerMeters {
    pub(crate) fn new(name: &Arc<str>) -> Self {
        let calls = |result| Meter::new(CALLS, name, &[("result", result)]);
        let meters = Self {
            succeeded: calls("succeeded"),
            failed: calls("failed"),
            rejected: calls("rejected"),
            neutral: calls("neutral"),
            openings: Meter::new(OPENINGS, name, &[]),
            state: Meter::new(STATE, name, &[]),
        };
        meters.show(State::Closed);
        meters
    }

    pub(crate) fn show(&self, state: State) {
        self.state.set(match state {
            State::Closed => 0.0,
            State::HalfOpen => 1.0,
            State::Open => 2.0,
        });
    }
}
