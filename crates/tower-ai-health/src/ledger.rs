//! One monitor's figures: a plain state machine that is handed the time.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use tower_ai_breaker::State;
use tower_ai_core::{Usage, Verdict};

use crate::builder::Settings;
use crate::call::{Call, Tally};
use crate::recent::{Recent, Share};
use crate::timeline::Timeline;
use crate::words::{percent, time};
use crate::{Alert, AlertKind, Calls, Condition, Failure, Summary};

/// The p95 is over a limit exactly when more than this share of the calls are.
const P95_TAIL: f64 = 0.05;

/// Ties tokio's clock to the calendar once, so that pausing or setting either cannot reorder events.
#[derive(Clone, Copy)]
pub(crate) struct Epoch(Instant, SystemTime);

impl Epoch {
    pub(crate) fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    pub(crate) fn second(self, at: Instant) -> u64 {
        (at - self.0).as_secs()
    }

    pub(crate) fn date(self, at: Instant) -> SystemTime {
        // A difference of instants saturates, so one of these is zero.
        self.1 + (at - self.0) - (self.0 - at)
    }
}

/// What is known of a watched circuit.
#[derive(Clone)]
struct Gate {
    id: u64,
    name: String,
    state: State,
    /// When it last stopped being closed.
    opened: Instant,
    /// The time of the latest news. Threads may bring older news later.
    as_of: Instant,
}

#[derive(Clone)]
pub(crate) struct Ledger {
    provider: Option<String>,
    epoch: Epoch,
    settings: Settings,
    pub(crate) calls: Calls,
    recent: Recent,
    pub(crate) timeline: Timeline,
    usage: Option<Usage>,
    last_success: Option<Instant>,
    last_failure: Option<Failure>,
    last_was_degraded: bool,
    gates: Vec<Gate>,
    gates_added: u64,
    /// For a ledger that sums the providers: every one of them has an open circuit.
    all_open: bool,
    checked: Instant,
    firing: Vec<Alert>,
    /// Alerts fired or resolved, and not yet taken.
    pub(crate) raised: Vec<Alert>,
}

impl Ledger {
    pub(crate) fn new(provider: Option<&str>, epoch: Epoch, settings: Settings) -> Self {
        Self {
            provider: provider.map(Into::into),
            epoch,
            settings,
            calls: Calls::default(),
            recent: Recent::default(),
            timeline: Timeline::new(),
            usage: None,
            last_success: None,
            last_failure: None,
            last_was_degraded: false,
            gates: Vec::new(),
            gates_added: 0,
            all_open: false,
            checked: epoch.0,
            firing: Vec::new(),
            raised: Vec::new(),
        }
    }

    pub(crate) fn record(&mut self, now: Instant, call: &Call) {
        self.calls.total += 1;
        if let Some(usage) = call.usage {
            self.usage = Some(self.usage.unwrap_or_default() + usage);
        }
        match call.tally {
            Tally::Succeeded => {
                self.calls.succeeded += 1;
                self.calls.degraded += u64::from(call.degraded);
                self.last_success = Some(now);
                self.last_was_degraded = call.degraded;
            }
            Tally::Failed => {
                self.calls.failed += 1;
                self.last_failure = Some(Failure {
                    at: self.epoch.date(now),
                    verdict: call.verdict.unwrap_or(Verdict::Transient),
                    message: call.message.clone(),
                });
            }
            Tally::Excused => return self.calls.excused += 1,
            Tally::Rejected => return self.calls.rejected += 1,
            Tally::Abandoned => return self.calls.abandoned += 1,
        }
        self.recent.push(call, &self.settings);
        self.timeline.push(self.epoch.second(now), call);
    }

    pub(crate) fn microdollars(&self) -> u64 {
        let cost = self.usage.and_then(|usage| usage.cost);
        (cost.unwrap_or(0.0) * 1e6).round() as u64
    }

    pub(crate) fn add_circuit(&mut self, now: Instant, name: &str) -> u64 {
        self.gates_added += 1;
        self.gates.push(Gate {
            id: self.gates_added,
            name: name.into(),
            state: State::Closed,
            opened: now,
            as_of: now,
        });
        self.gates_added
    }

    pub(crate) fn remove_circuit(&mut self, now: Instant, id: u64) {
        self.gates.retain(|gate| gate.id != id);
        self.gates_changed(now);
    }

    /// Returns false for old news, or news of a circuit that is no longer watched.
    pub(crate) fn set_circuit(&mut self, at: Instant, id: u64, state: State) -> bool {
        // An outage that nobody looked at still raises its alert, if only as it ends.
        self.check_circuits(at);
        let is_news = |gate: &&mut Gate| gate.id == id && gate.as_of <= at;
        let Some(gate) = self.gates.iter_mut().find(is_news) else {
            return false;
        };
        if gate.state == State::Closed {
            gate.opened = at;
        }
        (gate.state, gate.as_of) = (state, at);
        self.gates_changed(at);
        true
    }

    pub(crate) fn set_all_open(&mut self, at: Instant, all_open: bool) {
        if std::mem::replace(&mut self.all_open, all_open) != all_open {
            self.gates_changed(at);
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.all_open || self.gates.iter().any(|gate| gate.state == State::Open)
    }

    fn gates_changed(&mut self, at: Instant) {
        let open = self.is_open();
        self.timeline.set_open(self.epoch.second(at), open);
        self.check_circuits(at);
    }

    pub(crate) fn advance(&mut self, now: Instant) {
        self.timeline.advance(self.epoch.second(now));
        self.check_circuits(now);
    }

    fn unclosed(&self) -> impl Iterator<Item = &Gate> {
        self.gates.iter().filter(|gate| gate.state != State::Closed)
    }

    fn check_circuits(&mut self, now: Instant) {
        // News of the past must not undo an alert that a later time raised.
        self.checked = self.checked.max(now);
        let now = self.checked;
        let limit = self.settings.max_open;
        let overdue = self.unclosed().find(|gate| now - gate.opened > limit);
        if overdue.is_some() != self.is_firing(AlertKind::CircuitOpen) {
            let detail =
                overdue.map_or("the circuit has closed".into(), |Gate { name, .. }| {
                    format!("the `{name}` circuit has not closed within {}", time(limit))
                });
            self.flip(now, AlertKind::CircuitOpen, detail);
        }
    }

    pub(crate) fn check_calls(&mut self, now: Instant) {
        let (failed, limit) = (self.recent.failed(), self.settings.max_error_rate);
        if self.has_crossed(AlertKind::ErrorRate, failed, limit) {
            let (Share { hits, total }, limit) = (failed, percent(limit));
            let detail = format!("{hits} of the last {total} calls failed (limit {limit})");
            self.flip(now, AlertKind::ErrorRate, detail);
        }
        if self.has_crossed(AlertKind::Latency, self.recent.slow(), P95_TAIL) {
            let p95 = time(self.recent.wait().map_or(Duration::ZERO, |wait| wait.p95));
            let limit = time(self.settings.max_p95);
            let detail = format!("the p95 wait for an answer is {p95} (limit {limit})");
            self.flip(now, AlertKind::Latency, detail);
        }
    }

    fn has_crossed(&self, kind: AlertKind, share: Share, limit: f64) -> bool {
        let is_past = |rate| match self.is_firing(kind) {
            true => rate <= limit / 2.0,
            false => rate > limit,
        };
        share.total >= self.settings.min_calls && share.rate().is_some_and(is_past)
    }

    pub(crate) fn is_firing(&self, kind: AlertKind) -> bool {
        self.firing.iter().any(|alert| alert.kind == kind)
    }

    /// Fires an alert, or resolves it if it is firing.
    fn flip(&mut self, now: Instant, kind: AlertKind, detail: String) {
        let alert = Alert {
            provider: self.provider.clone(),
            kind,
            resolved: self.is_firing(kind),
            detail,
            at: self.epoch.date(now),
        };
        if alert.resolved {
            self.firing.retain(|firing| firing.kind != kind);
        } else {
            self.firing.push(alert.clone());
        }
        self.raised.push(alert);
    }

    fn condition(&self) -> Condition {
        let shaky = self.timeline.last_call_failed() || self.last_was_degraded;
        if self.timeline.is_outage() {
            Condition::Down
        } else if shaky || !self.firing.is_empty() || self.unclosed().next().is_some() {
            Condition::Degraded
        } else if self.last_success.is_some() {
            Condition::Up
        } else {
            Condition::Unknown
        }
    }

    /// Everything but the circuits and the quota, which their own handles know.
    pub(crate) fn summary(&self) -> Summary {
        let (availability, observed) = self.timeline.availability();
        Summary {
            name: self.provider.as_deref().unwrap_or("overall").into(),
            condition: self.condition(),
            calls: self.calls,
            success_rate: self.recent.failed().others().rate(),
            error_rate: self.recent.failed().rate(),
            latency: self.recent.latency(),
            first_token: self.recent.first_token(),
            availability,
            observed,
            last_success: self.last_success.map(|at| self.epoch.date(at)),
            last_failure: self.last_failure.clone(),
            input_tokens: self.usage.map(|usage| usage.input_tokens),
            output_tokens: self.usage.map(|usage| usage.output_tokens),
            cost: self.usage.and_then(|usage| usage.cost),
            circuits: Vec::new(),
            quota: None,
            alerts: self.firing.clone(),
        }
    }
}
