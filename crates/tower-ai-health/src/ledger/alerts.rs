//! When a ledger's alerts fire and are resolved.

use std::time::Duration;

use tokio::time::Instant;

use super::Ledger;
use super::review::FORGOTTEN;
use crate::recent::Proportion;
use crate::words::{length, percent, time};
use crate::{Alert, AlertKind};

/// The p95 is over a limit exactly when more than this share of the calls are.
const P95_TAIL: f64 = 0.05;

const UNTRIED: &str = "it has not been tried for 5 min, so nothing is known";

impl Ledger {
    /// Its name, and for how long it has not been closed.
    fn overdue_circuit(&self) -> Option<(&str, Duration)> {
        let troubled = self.circuits.troubled(self.reviewed_at, FORGOTTEN);
        let mut ages = troubled.map(|(name, opening)| (name, self.reviewed_at - opening.at));
        ages.find(|(_, age)| *age > self.settings.max_open && !self.in_maintenance)
    }

    pub(crate) fn check_calls(&mut self, now: Instant) {
        let (failed, limit) = (self.recent.fresh_failed(), self.settings.max_error_rate);
        if self.has_crossed(AlertKind::ErrorRate, failed, limit) {
            self.toggle(now, AlertKind::ErrorRate);
        }
        // Work is uneven, and a p95 that nobody has set a limit on swings with it.
        let tolerated = self.settings.max_p95.map_or(0.5, |_| P95_TAIL);
        if self.has_crossed(AlertKind::Latency, self.recent.fresh_slow(), tolerated) {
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
        if self.overdue_circuit().is_some() != self.is_firing(AlertKind::CircuitOpen) {
            self.toggle(now, AlertKind::CircuitOpen);
        }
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
                let limit = match (self.settings.max_p95, self.recent.usual_p95) {
                    (None, Some(usual)) => format!("usually {}", time(usual)),
                    (limit, _) => format!("limit {}", time(limit.unwrap_or_default())),
                };
                format!("the p95 wait for an answer is {p95} ({limit})")
            }
            AlertKind::CircuitOpen => match self.overdue_circuit() {
                Some((name, age)) => {
                    let (age, limit) = (length(age), time(self.settings.max_open));
                    format!("the {name} circuit has not closed for {age} (limit {limit})")
                }
                None if self.circuits.any_unclosed() => UNTRIED.into(),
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
