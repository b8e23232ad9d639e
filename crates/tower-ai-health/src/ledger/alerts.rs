//! When a ledger's alerts fire and are resolved.

use std::time::Duration;

use tokio::time::Instant;

use super::Ledger;
use super::review::FORGOTTEN;
use crate::circuits::WatchedCircuit;
use crate::recent::Proportion;
use crate::words::{length, percent, time};
use crate::{Alert, AlertKind};

/// The p95 is over a limit exactly when more than this share of the calls are.
const P95_TAIL: f64 = 0.05;

const UNTRIED: &str = "it has not been tried for 5 min, so nothing is known";

impl Ledger {
    pub(super) fn check_circuits(&mut self, now: Instant) {
        // A thread may arrive with an older `now`. Going back to it could resolve an alert that
        // has just fired.
        self.circuits_checked_at = self.circuits_checked_at.max(now);
        if self.overdue_circuit().is_some() != self.is_firing(AlertKind::CircuitOpen) {
            self.toggle(self.circuits_checked_at, AlertKind::CircuitOpen);
        }
    }

    fn overdue_circuit(&self) -> Option<&WatchedCircuit> {
        let now = self.circuits_checked_at;
        let mut troubled = self.circuits.troubled(now, FORGOTTEN);
        troubled
            .find(|circuit| now - circuit.opened > self.settings.max_open && !self.in_maintenance)
    }

    pub(crate) fn check_calls(&mut self, now: Instant) {
        let (failed, limit) = (self.recent.fresh_failed(), self.settings.max_error_rate);
        if self.has_crossed(AlertKind::ErrorRate, failed, limit) {
            self.toggle(now, AlertKind::ErrorRate);
        }
        if self.has_crossed(AlertKind::Latency, self.recent.fresh_slow(), P95_TAIL) {
            self.toggle(now, AlertKind::Latency);
        }
    }

    fn has_crossed(&self, kind: AlertKind, share: Proportion, limit: f64) -> bool {
        let is_past = |rate| match self.is_firing(kind) {
            true => rate <= limit / 2.0,
            false => rate > limit,
        };
        share.total >= self.settings.min_calls && share.rate().is_some_and(is_past)
    }

    /// Follows the incident and the clock, and brings each firing alert's figures up to date.
    pub(super) fn review_alerts(&mut self, now: Instant, is_forgotten: bool) {
        self.check_circuits(now);
        if self.incidents.current().is_some() != self.is_firing(AlertKind::Incident) {
            self.toggle(now, AlertKind::Incident);
        }
        for kind in [AlertKind::ErrorRate, AlertKind::Latency] {
            if is_forgotten && self.is_firing(kind) {
                self.toggle_with(now, kind, UNTRIED.into());
                self.recent.mark_stale();
            }
        }
        for at in 0..self.firing.len() {
            self.firing[at].detail = self.detail(self.firing[at].kind);
        }
    }

    pub(super) fn resolve_all(&mut self, now: Instant, why: &str) {
        while let Some(alert) = self.firing.first() {
            self.toggle_with(now, alert.kind, why.into());
        }
        self.recent.mark_stale();
    }

    pub(crate) fn is_firing(&self, kind: AlertKind) -> bool {
        self.firing.iter().any(|alert| alert.kind == kind)
    }

    fn detail(&self, kind: AlertKind) -> String {
        match kind {
            AlertKind::ErrorRate => {
                let Proportion { hits, total } = self.recent.fresh_failed();
                let limit = percent(self.settings.max_error_rate);
                format!("{hits} of the last {total} calls failed (limit {limit})")
            }
            AlertKind::Latency => {
                let p95 = time(
                    self.recent
                        .fresh_wait()
                        .map_or(Duration::ZERO, |wait| wait.p95),
                );
                let limit = time(self.settings.max_p95);
                format!("the p95 wait for an answer is {p95} (limit {limit})")
            }
            AlertKind::CircuitOpen => match self.overdue_circuit() {
                Some(WatchedCircuit { name, opened, .. }) => {
                    let age = length(self.circuits_checked_at - *opened);
                    let limit = time(self.settings.max_open);
                    format!("the {name} circuit has not closed for {age} (limit {limit})")
                }
                None if self.circuits.unclosed().next().is_some() => UNTRIED.into(),
                None => "the circuit has closed".into(),
            },
            AlertKind::Incident => {
                let latest = self.incidents.all().next();
                latest.map(|it| it.alert_detail()).unwrap_or_default()
            }
        }
    }

    fn toggle(&mut self, now: Instant, kind: AlertKind) {
        self.toggle_with(now, kind, self.detail(kind));
    }

    /// Fires an alert, or resolves it if it is firing.
    fn toggle_with(&mut self, now: Instant, kind: AlertKind, detail: String) {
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
        self.unannounced.push(alert);
    }
}
