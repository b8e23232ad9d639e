//! A ledger behind a lock, with the handles that it watches. Those are never used under a lock.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use tokio::time::Instant;
use tower_ai_breaker::{Breaker, State};
use tower_ai_core::kit::lock;
use tower_ai_ratelimit::Limiter;

use crate::alert::Outbox;
use crate::builder::Settings;
use crate::call::Call;
use crate::ledger::{Epoch, Ledger};
use crate::meters::Meters;
use crate::timeline::Timeline;
use crate::{AlertKind, Circuit, CircuitChange, QuotaLeft, Summary};

const MAX_BREAKERS: usize = 16;

pub(crate) struct Subject {
    name: Arc<str>,
    pub(crate) has_layer: AtomicBool,
    ledger: Mutex<Ledger>,
    watched: Mutex<Watched>,
    meters: Meters,
}

#[derive(Clone, Default)]
struct Watched {
    breakers: Vec<(u64, Breaker)>,
    limiter: Option<Limiter>,
}

impl Watched {
    fn quota(&self) -> Option<QuotaLeft> {
        let status = self.limiter.as_ref()?.status();
        Some(QuotaLeft {
            requests: status.requests_left,
            tokens: status.tokens_left,
            in_flight: status.in_flight,
            queued: status.queued as u64,
            paused_for: status.paused_for,
        })
    }
}

impl Subject {
    /// `provider` is `None` for the overall subject.
    pub(crate) fn new(provider: Option<&str>, epoch: Epoch, settings: &Settings) -> Self {
        let name: Arc<str> = provider.unwrap_or("overall").into();
        Self {
            has_layer: AtomicBool::new(false),
            ledger: Mutex::new(Ledger::new(provider, epoch, settings.clone())),
            watched: Mutex::default(),
            meters: Meters::new(provider.and(Some(&name))),
            name,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Runs `change` under the lock, then announces any alerts outside it.
    fn update<T>(&self, outbox: &Outbox, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = lock(&self.ledger);
        let output = change(&mut ledger);
        if !ledger.raised.is_empty() {
            // Posted under the lock, so that no alert is resolved before it has fired.
            outbox.post(std::mem::take(&mut ledger.raised));
            drop(ledger);
            self.export_alerts();
            outbox.deliver();
        }
        output
    }

    pub(crate) fn count_overruled(&self) {
        lock(&self.ledger).calls.overruled += 1;
        self.meters.overruled();
    }

    pub(crate) fn record(&self, now: Instant, call: &Call, outbox: &Outbox) {
        let microdollars = self.update(outbox, |ledger| {
            let before = ledger.microdollars();
            ledger.record(now, call);
            ledger.check_calls(now);
            ledger.microdollars() - before
        });
        self.meters.call(call, microdollars);
    }

    /// Counts a call whose alerts and metrics another subject sees to.
    pub(crate) fn record_quietly(&self, now: Instant, call: &Call) {
        lock(&self.ledger).record(now, call);
    }

    /// Returns the number by which the ledger knows this circuit.
    pub(crate) fn watch_breaker(&self, breaker: &Breaker, outbox: &Outbox) -> u64 {
        let now = Instant::now();
        let id = self.update(outbox, |ledger| ledger.add_circuit(now, breaker.name()));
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

    pub(crate) fn watch_limiter(&self, limiter: &Limiter) {
        lock(&self.watched).limiter = Some(limiter.clone());
    }

    pub(crate) fn set_circuit(
        &self,
        at: Instant,
        (id, name): (u64, &str),
        state: State,
        outbox: &Outbox,
    ) {
        if self.update(outbox, |ledger| ledger.set_circuit(at, id, state)) {
            self.meters.circuit(name, state);
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        lock(&self.ledger).is_open()
    }

    pub(crate) fn set_all_open(&self, at: Instant, all_open: bool, outbox: &Outbox) {
        self.update(outbox, |ledger| ledger.set_all_open(at, all_open));
    }

    /// Catches up with the clock and the watched handles, and sets the gauges.
    pub(crate) fn refresh(&self, now: Instant, outbox: &Outbox) {
        let watched = lock(&self.watched).clone();
        // All are asked first: one may report a past change, which must precede the ledger's `now`.
        let states: Vec<_> = watched
            .breakers
            .iter()
            .map(|(_, breaker)| breaker.state())
            .collect();
        for ((id, breaker), state) in watched.breakers.iter().zip(states) {
            self.set_circuit(now, (*id, breaker.name()), state, outbox);
        }
        let (availability, _) = self.update(outbox, |ledger| {
            ledger.advance(now);
            ledger.timeline.availability()
        });
        self.meters.availability(availability);
        self.export_alerts();
        if let Some(quota) = watched.quota() {
            self.meters.quota(&quota);
        }
    }

    fn export_alerts(&self) {
        for kind in AlertKind::ALL {
            let firing = lock(&self.ledger).is_firing(kind);
            self.meters.alert(kind, firing);
        }
    }

    pub(crate) fn summary<T>(&self, epoch: Epoch, read: impl Fn(&Timeline) -> T) -> (Summary, T) {
        // A copy, so that calls do not wait while it is sorted and plotted.
        let ledger = lock(&self.ledger).clone();
        let watched = lock(&self.watched).clone();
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
            quota: watched.quota(),
            ..ledger.summary()
        };
        (summary, read(&ledger.timeline))
    }
}
