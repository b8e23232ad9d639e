//! What one monitor is about, a provider or the whole: a ledger behind a lock, with the breakers
//! and the limiter that it watches.
//!
//! Those are never used under a lock, since reading a breaker may call a listener that reads the status.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_breaker::Breaker;
use tower_ai_core::Usage;
use tower_ai_core::kit::lock;
use tower_ai_ratelimit::Limiter;

use crate::alert::AlertOutbox;
use crate::call::EndedCall;
use crate::circuits::Circuits;
use crate::epoch::Epoch;
use crate::ledger::{Findings, Ledger, OverallView, Surroundings};
use crate::meters::HealthMeters;
use crate::settings::HealthSettings;
use crate::spend::{Consumed, microdollars};
use crate::timeline::Timeline;
use crate::waiting::{Census, Waiting};
use crate::{AlertKind, Incident, QuotaLeft, QuotaLimit, Summary};

const MAX_BREAKERS: usize = 16;

/// A wait in a queue, or a pause, that is shorter than this is only a limiter's pacing.
const NOTICEABLE: Duration = Duration::from_secs(2);

pub(crate) struct Subject {
    name: Arc<str>,
    pub(crate) has_layer: AtomicBool,
    pub(crate) waiting: Waiting,
    ledger: Mutex<Ledger>,
    watched: Mutex<Watched>,
    meters: HealthMeters,
}

#[derive(Clone, Default)]
struct Watched {
    /// Each with how many of the calls that it has turned away have been counted.
    breakers: Vec<(Breaker, Arc<AtomicU64>)>,
    limiter: Option<Limiter>,
}

fn quota_left(limiter: &Limiter) -> QuotaLeft {
    let status = limiter.status();
    QuotaLeft {
        requests: status.requests_left,
        tokens: status.tokens_left,
        in_flight: status.in_flight,
        queued: status.queued as u64,
        longest_wait: status.longest_wait,
        paused_for: status.paused_for,
    }
}

fn quota_limits(limiter: &Limiter) -> Vec<QuotaLimit> {
    let limits = limiter.limits();
    let requests = limits.request_quotas().iter().map(|it| ("requests", it));
    let all = requests.chain(limits.token_quotas().iter().map(|it| ("tokens", it)));
    all.map(|(unit, quota)| QuotaLimit {
        unit,
        limit: quota.limit(),
        period: quota.window(),
    })
    .collect()
}

impl Subject {
    /// `provider` is `None` for the overall subject.
    pub(crate) fn new(provider: Option<&str>, epoch: Epoch, settings: &HealthSettings) -> Self {
        let name: Arc<str> = provider.unwrap_or("overall").into();
        Self {
            has_layer: AtomicBool::new(false),
            waiting: Waiting::default(),
            ledger: Mutex::new(Ledger::new(provider, epoch, settings.clone())),
            watched: Mutex::default(),
            meters: HealthMeters::new(provider.and(Some(&name))),
            name,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Runs `change` under the lock, then announces any alerts outside it.
    fn update<T>(&self, outbox: &AlertOutbox, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = lock(&self.ledger);
        let output = change(&mut ledger);
        if !ledger.unannounced.is_empty() {
            // Posted under the lock, so that no alert is resolved before it has fired.
            outbox.post(std::mem::take(&mut ledger.unannounced));
            drop(ledger);
            self.export_alerts();
            outbox.deliver();
        }
        output
    }

    pub(crate) fn consumed(&self) -> Consumed {
        Consumed::of(&lock(&self.ledger).summary())
    }

    pub(crate) fn count_overruled(&self) {
        lock(&self.ledger).calls.overruled += 1;
        self.meters.overruled();
    }

    pub(crate) fn record(&self, now: Instant, second: u64, call: &EndedCall, outbox: &AlertOutbox) {
        let (before, after) = self.update(outbox, |ledger| {
            let before = ledger.costs();
            ledger.record(now, second, call);
            ledger.check_calls(now);
            (before, ledger.costs())
        });
        let added = |at: usize| microdollars(after[at]) - microdollars(before[at]);
        self.meters.call(call, added(0));
        if call.lost {
            self.meters.lost(added(1));
        }
    }

    pub(crate) fn add_usage(&self, usage: Usage) {
        let mut ledger = lock(&self.ledger);
        let before = microdollars(ledger.costs()[0]);
        ledger.add_usage(usage, false);
        let added = microdollars(ledger.costs()[0]) - before;
        drop(ledger);
        self.meters.usage(&usage, added, false);
    }

    /// Counts a call whose alerts and metrics another subject sees to.
    pub(crate) fn record_quietly(&self, now: Instant, second: u64, call: &EndedCall) {
        lock(&self.ledger).record(now, second, call);
    }

    pub(crate) fn watch_breaker(&self, breaker: &Breaker) {
        let counted = Arc::new(breaker.status().rejected.into());
        let breakers = &mut lock(&self.watched).breakers;
        breakers.retain(|(old, _)| old.name() != breaker.name());
        breakers.push((breaker.clone(), counted));
        breakers.drain(..breakers.len().saturating_sub(MAX_BREAKERS));
    }

    pub(crate) fn watch_limiter(&self, limiter: &Limiter) {
        lock(&self.watched).limiter = Some(limiter.clone());
    }

    /// Lets go of the breakers and the limiter, and blanks the gauges that nothing will set again.
    pub(crate) fn stop_watching(&self) {
        let Watched { breakers, limiter } = std::mem::take(&mut *lock(&self.watched));
        for (breaker, _) in breakers {
            self.meters.circuit(breaker.name(), None);
        }
        if let Some(limiter) = limiter {
            self.meters.forget_quota(&quota_left(&limiter));
        }
        self.meters.availability(None);
    }

    pub(crate) fn set_max_p95(&self, wait: Option<Duration>) {
        lock(&self.ledger).settings.max_p95 = wait;
    }

    /// An answer of its that takes longer is slow.
    pub(crate) fn slow_after(&self) -> Option<Duration> {
        lock(&self.ledger).findings.slow_after
    }

    pub(crate) fn set_maintenance(&self, now: Instant, in_maintenance: bool, outbox: &AlertOutbox) {
        self.update(outbox, |ledger| ledger.set_maintenance(now, in_maintenance));
    }

    pub(crate) fn overall_view(&self, now: Instant) -> OverallView {
        lock(&self.ledger).overall_view(now)
    }

    /// What its own calls and handles say. The caller fills in what other subjects know.
    pub(crate) fn look_around(&self, census: Census, callers: OverallView) -> Surroundings {
        let Watched { breakers, limiter } = lock(&self.watched).clone();
        let (mut circuits, mut rejected) = (Circuits::default(), 0);
        for (breaker, counted) in breakers {
            let status = breaker.status();
            self.meters.circuit(breaker.name(), Some(status.state));
            rejected +=
                (status.rejected).saturating_sub(counted.fetch_max(status.rejected, Relaxed));
            circuits.0.push((breaker.name().into(), status));
        }
        let quota = limiter.as_ref().map(quota_left);
        quota.inspect(|quota| self.meters.quota(quota));
        let queued = quota.and_then(|quota| Some((quota.queued, quota.longest_wait?)));
        Surroundings {
            census,
            rejected,
            is_paused: quota.is_some_and(|quota| quota.paused_for >= Some(NOTICEABLE)),
            queued: queued
                .filter(|(_, wait)| *wait >= NOTICEABLE)
                .unwrap_or_default(),
            circuits,
            callers,
            ..Surroundings::default()
        }
    }

    /// Judges the present, and sets the gauges.
    pub(crate) fn review(
        &self,
        now: Instant,
        around: &Surroundings,
        outbox: &AlertOutbox,
    ) -> Findings {
        let (findings, availability, incidents) = self.update(outbox, |ledger| {
            let opened = ledger.incidents.total_opened;
            ledger.review(now, around);
            let (availability, _) = ledger.timeline.availability();
            (
                ledger.findings,
                availability,
                ledger.incidents.total_opened - opened,
            )
        });
        self.meters.availability(availability);
        self.meters.findings(&findings, incidents);
        self.export_alerts();
        findings
    }

    fn export_alerts(&self) {
        for kind in AlertKind::ALL {
            let firing = lock(&self.ledger).is_firing(kind);
            self.meters.alert(kind, firing);
        }
    }

    /// Also adds its incidents to `incidents`.
    pub(crate) fn summary<T>(
        &self,
        incidents: &mut Vec<Incident>,
        read: impl Fn(&Timeline) -> T,
    ) -> (Summary, T) {
        // A copy, so that calls do not wait while it is sorted and plotted.
        let ledger = lock(&self.ledger).clone();
        let limiter = lock(&self.watched).limiter.clone();
        incidents.extend(ledger.incidents.all().cloned());
        let summary = Summary {
            quota: limiter.as_ref().map(quota_left),
            quota_limits: limiter.as_ref().map(quota_limits).unwrap_or_default(),
            ..ledger.summary()
        };
        (summary, read(&ledger.timeline))
    }
}
