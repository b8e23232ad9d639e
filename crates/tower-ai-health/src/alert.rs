use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde::Serialize;
use tower_ai_core::kit::lock;

use crate::wire;

/// How many alerts wait for a listener that is stuck. Past that, the oldest are dropped.
const MAX_UNDELIVERED: usize = 1024;

/// A limit was passed, or is met again. Each alert fires once and is resolved once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Alert {
    /// The provider's name, or `None` for the overall monitor.
    pub provider: Option<String>,
    /// Which limit.
    pub kind: AlertKind,
    /// Whether this ends the alert that fired earlier.
    pub resolved: bool,
    /// What was measured, in words. In a [`Summary`](crate::Summary) it is kept up to date.
    pub detail: String,
    /// When it was noticed.
    #[serde(serialize_with = "wire::time")]
    pub at: SystemTime,
}

/// The limit behind an [`Alert`].
///
/// Any alert is also resolved once its provider, or its half-open circuit, has gone untried for five
/// minutes. After that, or after maintenance, those on errors and latency count only later calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AlertKind {
    /// The error rate is over `max_error_rate`. Resolved at half that rate, so that it cannot flap.
    ErrorRate,
    /// Over 5% of calls waited longer than `max_p95`. With none set, over half waited longer than 5 s and
    /// than twice the usual p95. Resolved at half that share.
    ///
    /// The usual p95 is the median over the last 40 minutes or so of traffic, so a lasting change
    /// becomes usual after 20.
    Latency,
    /// A circuit has been open or half-open for longer than `max_open`. Resolved when it closes.
    CircuitOpen,
    /// An [`Incident`](crate::Incident) has opened. Resolved when it closes.
    Incident,
}

impl AlertKind {
    pub(crate) const ALL: [Self; 4] = [
        Self::ErrorRate,
        Self::Latency,
        Self::CircuitOpen,
        Self::Incident,
    ];

    /// The name in snake case, for logs and labels.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::ErrorRate => "error_rate",
            Self::Latency => "latency",
            Self::CircuitOpen => "circuit_open",
            Self::Incident => "incident",
        }
    }
}

impl fmt::Display for Alert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.resolved { "resolved" } else { "alert" };
        let name = self.provider.as_deref().unwrap_or("overall");
        write!(f, "{state}: {name}: {}", self.detail)
    }
}

type AlertListener = Arc<dyn Fn(&Alert) + Send + Sync>;

/// Hands alerts to the log and the listeners, in the order raised and outside every lock.
#[derive(Default)]
pub(crate) struct AlertOutbox(Mutex<Mail>);

#[derive(Default)]
struct Mail {
    undelivered: VecDeque<Alert>,
    listeners: Vec<AlertListener>,
    delivering: bool,
}

impl AlertOutbox {
    pub(crate) fn subscribe(&self, listener: AlertListener) {
        lock(&self.0).listeners.push(listener);
    }

    pub(crate) fn post(&self, alerts: Vec<Alert>) {
        let undelivered = &mut lock(&self.0).undelivered;
        undelivered.extend(alerts);
        undelivered.drain(..undelivered.len().saturating_sub(MAX_UNDELIVERED));
    }

    pub(crate) fn deliver(&self) {
        let mut mail = lock(&self.0);
        if std::mem::replace(&mut mail.delivering, true) {
            return;
        }
        while let Some(alert) = mail.undelivered.pop_front() {
            let listeners = mail.listeners.clone();
            drop(mail);
            log(&alert);
            for listener in listeners {
                // The panic hook has reported it, and the call that raised the alert is not to blame.
                let _ = catch_unwind(AssertUnwindSafe(|| listener(&alert)));
            }
            mail = lock(&self.0);
        }
        mail.delivering = false;
    }
}

fn log(alert: &Alert) {
    let provider = alert.provider.as_deref().unwrap_or("overall");
    let (kind, detail) = (alert.kind.as_str(), alert.detail.as_str());
    if alert.resolved {
        tracing::info!(provider, kind, detail, "alert resolved");
    } else {
        tracing::warn!(provider, kind, detail, "alert fired");
    }
}
