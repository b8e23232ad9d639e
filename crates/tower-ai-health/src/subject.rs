//! What one monitor is about, a provider or the whole: a ledger behind a lock, with the breakers
//! and the limiter that it watches.
//!
//! Those are never used under a lock, since reading a breaker may call our own listener.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_breaker::Breaker;
use tower_ai_core::kit::{Subscription, lock};
use tower_ai_ratelimit::Limiter;

use crate::alert::AlertOutbox;
use crate::call::EndedCall;
use crate::circuits::CircuitReading;
use crate::epoch::Epoch;
use crate::ledger::{Findings, Ledger, OverallView, Surroundings};
use crate::meters::HealthMeters;
use crate::settings::HealthSettings;
use crate::spend::{Consumed, microdollars};
use crate::timeline::Timeline;
use crate::waiting::{Census, Waiting};
use crate::{AlertKind, Circuit, CircuitChange, Incident, QuotaLeft, Summary};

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
    breakers: Vec<(u64, Breaker)>,
    subscriptions: Vec<(u64, Subscription)>,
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

impl Subject {
    /// `provider` is `None` for the overall subject.
    pub(crate) fn new(provider: Option<&str>, epoch: Epoch, settings: &HealthSettings) -> Self {
        let name: Arc<str> = provider.unwrap_or("overall").into();
        Self {
            has_layer: AtomicBool::new(false),
            waiting: Waiting::new(),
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
        self.meters.call(call, || added(0));
        if call.lost {
            self.meters.lost(added(1));
        }
    }

    /// Counts a call whose alerts and metrics another subject sees to.
    pub(crate) fn record_quietly(&self, now: Instant, second: u64, call: &EndedCall) {
        lock(&self.ledger).record(now, second, call);
    }

    /// Returns the number by which the ledger knows this circuit.
    pub(crate) fn watch_breaker(&self, breaker: &Breaker, outbox: &AlertOutbox) -> u64 {
        let now = Instant::now();
        let rejected = breaker.status().rejected;
        let id = lock(&self.ledger)
            .circuits
            .add(now, breaker.name(), rejected);
        let replaced = {
            let breakers = &mut lock(&self.watched).breakers;
            let namesake = breakers
                .iter()
                .position(|(_, old)| old.name() == breaker.name());
            let oldest = (breakers.len() >= MAX_BREAKERS).then_some(0);
            breakers.push((id, breaker.clone()));
            namesake.or(oldest).map(|at| breakers.remove(at))
        };
        if let Some((old, _)) = replaced {
            self.update(outbox, |ledger| ledger.remove_circuit(now, old));
        }
        id
    }

    /// Keeps the listener of the circuit `id`, and lets go of those of the circuits that it replaced.
    pub(crate) fn keep_while_watched(&self, id: u64, subscription: Subscription) {
        let Watched {
            breakers,
            subscriptions,
            ..
        } = &mut *lock(&self.watched);
        subscriptions.push((id, subscription));
        subscriptions.retain(|(id, _)| breakers.iter().any(|(watched, _)| watched == id));
    }

    pub(crate) fn watch_limiter(&self, limiter: &Limiter) {
        lock(&self.watched).limiter = Some(limiter.clone());
    }

    /// Lets go of the breakers and the limiter, and blanks the gauges that nothing will set again.
    pub(crate) fn stop_watching(&self, now: Instant, outbox: &AlertOutbox) {
        let Watched {
            breakers, limiter, ..
        } = std::mem::take(&mut *lock(&self.watched));
        for (id, breaker) in breakers {
            self.update(outbox, |ledger| ledger.remove_circuit(now, id));
            self.meters.circuit(breaker.name(), None);
        }
        if let Some(limiter) = limiter {
            self.meters.forget_quota(&quota_left(&limiter));
        }
        self.meters.availability(None);
    }

    pub(crate) fn set_circuit(&self, news: CircuitReading, name: &str, outbox: &AlertOutbox) {
        if self.update(outbox, |ledger| ledger.set_circuit(news)) {
            self.meters.circuit(name, Some(news.state));
        }
    }

    /// `None` in maintenance.
    pub(crate) fn is_open(&self) -> Option<bool> {
        lock(&self.ledger).is_open()
    }

    pub(crate) fn set_all_open(&self, at: Instant, all_open: bool, outbox: &AlertOutbox) {
        self.update(outbox, |ledger| ledger.set_all_open(at, all_open));
    }

    pub(crate) fn set_maintenance(&self, now: Instant, in_maintenance: bool, outbox: &AlertOutbox) {
        self.update(outbox, |ledger| ledger.set_maintenance(now, in_maintenance));
    }

    pub(crate) fn overall_view(&self, now: Instant) -> OverallView {
        lock(&self.ledger).overall_view(now)
    }

    /// Catches up with the watched breakers, and returns how many more calls they have turned away.
    pub(crate) fn hear_circuits(&self, at: Instant, outbox: &AlertOutbox) -> u64 {
        let breakers = lock(&self.watched).breakers.clone();
        // All are asked first: one may report a past change, which must precede the ledger's `now`.
        let statuses: Vec<_> = breakers.iter().map(|(_, it)| it.status()).collect();
        let hear = |(&(id, ref breaker), status): (&(u64, Breaker), tower_ai_breaker::Status)| {
            let news = CircuitReading {
                id,
                at,
                state: status.state,
                is_silence: false,
            };
            self.set_circuit(news, breaker.name(), outbox);
            lock(&self.ledger)
                .circuits
                .newly_rejected(id, status.rejected)
        };
        breakers.iter().zip(statuses).map(hear).sum()
    }

    /// What its own calls and handles say. The caller fills in what other subjects know.
    pub(crate) fn look_around(
        &self,
        now: Instant,
        census: Census,
        callers: OverallView,
        outbox: &AlertOutbox,
    ) -> Surroundings {
        let rejected = self.hear_circuits(now, outbox);
        let limiter = lock(&self.watched).limiter.clone();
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
            has_nobody_to_ask: false,
            callers,
            has_incidents: true,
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
        epoch: Epoch,
        incidents: &mut Vec<Incident>,
        read: impl Fn(&Timeline) -> T,
    ) -> (Summary, T) {
        // A copy, so that calls do not wait while it is sorted and plotted.
        let ledger = lock(&self.ledger).clone();
        let watched = lock(&self.watched).clone();
        incidents.extend(ledger.incidents.all().cloned());
        let circuit = |(_, breaker): &(u64, Breaker)| {
            let status = breaker.status();
            let history = status.history.iter().map(|change| CircuitChange {
                at: epoch.date(change.at),
                to: change.to,
            });
            Circuit {
                name: breaker.name().into(),
                state: status.state,
                history: history.collect(),
            }
        };
        let summary = Summary {
            circuits: watched.breakers.iter().map(circuit).collect(),
            quota: watched.limiter.as_ref().map(quota_left),
            ..ledger.summary()
        };
        (summary, read(&ledger.timeline))
    }
}
