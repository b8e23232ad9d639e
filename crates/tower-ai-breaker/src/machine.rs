//! The circuit's states. It is handed `now` and does no I/O.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::{after, scale};

use crate::builder::Settings;
use crate::trip::Trip;
use crate::{Cause, State, Transition};

const HISTORY: usize = 64;

/// What a caller is told to wait while every probe slot is taken. Probes usually end long before
/// their slots expire.
const PROBE_WAIT: Duration = Duration::from_secs(1);

/// Proof of admission, from a count that each transition and each probe raises.
///
/// A result counts only if its ticket was issued in the present phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(crate) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Succeeded,
    Failed,
    Unusable,
    /// The caller stopped waiting.
    Dropped,
    Neutral,
}

#[derive(Debug)]
enum Phase {
    Closed,
    Open {
        until: Instant,
    },
    HalfOpen {
        slots: VecDeque<Slot>,
        successes: u32,
    },
    ForcedOpen,
    ForcedClosed,
}

#[derive(Debug)]
struct Slot {
    probe: Ticket,
    expires: Instant,
}

#[derive(Debug)]
pub(crate) struct Machine {
    settings: Settings,
    phase: Phase,
    first_of_phase: Ticket,
    latest: Ticket,
    trip: Trip,
    failed_recoveries: u32,
    jitter: fastrand::Rng,
    history: VecDeque<Transition>,
    unannounced: Vec<Transition>,
}

impl Machine {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings,
            phase: Phase::Closed,
            first_of_phase: Ticket(0),
            latest: Ticket(0),
            trip: Trip::new(settings.rules),
            failed_recoveries: 0,
            jitter: settings
                .seed
                .map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
            history: VecDeque::new(),
            unannounced: Vec::new(),
        }
    }

    /// Applies what time alone changes. Call it before anything else.
    pub(crate) fn advance(&mut self, now: Instant) {
        match &mut self.phase {
            &mut Phase::Open { until } if now >= until => {
                let phase = Phase::HalfOpen {
                    slots: VecDeque::new(),
                    successes: 0,
                };
                self.enter(until, phase, Cause::OpenTimeOver);
            }
            Phase::HalfOpen { slots, .. } => {
                slots.drain(..slots.partition_point(|slot| slot.expires <= now));
            }
            _ => {}
        }
    }

    /// When to come back, if a call would be rejected now.
    pub(crate) fn refusal(&self, now: Instant) -> Option<Instant> {
        match &self.phase {
            Phase::Open { until } => Some(*until),
            Phase::ForcedOpen => Some(after(now, self.settings.open_for)),
            Phase::HalfOpen { slots, .. } if slots.len() >= self.settings.probes as usize => slots
                .front()
                .map(|oldest| oldest.expires.min(now + PROBE_WAIT)),
            _ => None,
        }
    }

    pub(crate) fn admit(&mut self, now: Instant) -> Result<Ticket, Instant> {
        if let Some(come_back) = self.refusal(now) {
            return Err(come_back);
        }
        if let Phase::HalfOpen { slots, .. } = &mut self.phase {
            self.latest.0 += 1;
            slots.push_back(Slot {
                probe: self.latest,
                expires: after(now, self.settings.probe_timeout),
            });
        }
        Ok(self.latest)
    }

    pub(crate) fn record(&mut self, now: Instant, ticket: Ticket, ending: Ending, slow: bool) {
        if ticket < self.first_of_phase {
            return;
        }
        let succeeded = match ending {
            Ending::Succeeded => Some(true),
            Ending::Failed | Ending::Unusable => Some(false),
            Ending::Dropped | Ending::Neutral => None,
        };
        let slow = slow && ending != Ending::Neutral;
        match &mut self.phase {
            Phase::Closed if ending == Ending::Unusable => self.open(now, Cause::Unusable),
            Phase::Closed if succeeded.is_some() || slow => {
                if let Some(cause) = self.trip.record(now, succeeded, slow) {
                    self.open(now, cause);
                }
            }
            Phase::HalfOpen { .. } if succeeded == Some(false) || slow => {
                self.failed_recoveries = self.failed_recoveries.saturating_add(1);
                self.open(now, Cause::ProbeFailed);
            }
            Phase::HalfOpen { slots, successes } => {
                slots.retain(|slot| slot.probe != ticket);
                *successes += u32::from(succeeded.is_some());
                if *successes >= self.settings.successes_to_close {
                    self.enter(now, Phase::Closed, Cause::Recovered);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn trip(&mut self, now: Instant, time: Duration) {
        let until = after(now, time);
        match &mut self.phase {
            Phase::ForcedOpen | Phase::ForcedClosed => {}
            Phase::Open { until: current } => *current = until.max(*current),
            _ => self.enter(now, Phase::Open { until }, Cause::Manual),
        }
    }

    pub(crate) fn force_open(&mut self, now: Instant) {
        self.enter(now, Phase::ForcedOpen, Cause::Manual);
    }

    pub(crate) fn force_closed(&mut self, now: Instant) {
        self.enter(now, Phase::ForcedClosed, Cause::Manual);
    }

    pub(crate) fn reset(&mut self, now: Instant) {
        self.enter(now, Phase::Closed, Cause::Manual);
    }

    fn open(&mut self, now: Instant, cause: Cause) {
        let Settings {
            open_for,
            max_open_for,
            ..
        } = self.settings;
        let time = match max_open_for {
            Some(cap) if self.failed_recoveries > 0 => {
                let grown = scale(open_for, f64::from(self.failed_recoveries).exp2()).min(cap);
                scale(grown, 1.0 - 0.2 * self.jitter.f64()).max(open_for)
            }
            _ => open_for,
        };
        self.enter(
            now,
            Phase::Open {
                until: after(now, time),
            },
            cause,
        );
    }

    fn enter(&mut self, at: Instant, phase: Phase, cause: Cause) {
        let from = self.state();
        self.phase = phase;
        self.latest.0 += 1;
        self.first_of_phase = self.latest;
        self.trip.clear();
        let to = self.state();
        if to == State::Closed {
            self.failed_recoveries = 0;
        }
        if from != to {
            let transition = Transition {
                from,
                to,
                at,
                cause,
                open_for: self.open_for(at),
            };
            if self.history.len() == HISTORY {
                self.history.pop_front();
            }
            self.history.push_back(transition);
            self.unannounced.push(transition);
        }
    }

    pub(crate) fn state(&self) -> State {
        match self.phase {
            Phase::Closed | Phase::ForcedClosed => State::Closed,
            Phase::Open { .. } | Phase::ForcedOpen => State::Open,
            Phase::HalfOpen { .. } => State::HalfOpen,
        }
    }

    pub(crate) fn is_forced(&self) -> bool {
        matches!(self.phase, Phase::ForcedOpen | Phase::ForcedClosed)
    }

    pub(crate) fn open_for(&self, now: Instant) -> Option<Duration> {
        match self.phase {
            Phase::Open { until } => Some(until - now),
            _ => None,
        }
    }

    pub(crate) fn latest_ticket(&self) -> Ticket {
        self.latest
    }

    /// Whether a success would change nothing here.
    pub(crate) fn ignores_success(&self) -> bool {
        self.state() == State::Closed && self.trip.ignores_success()
    }

    /// Whether forgetting this circuit would expose no service that it now protects.
    pub(crate) fn is_idle(&self, now: Instant) -> bool {
        match &self.phase {
            Phase::Closed => true,
            // A key that tripped and was never used again must not hold its place for ever.
            Phase::HalfOpen { slots, .. } => {
                let unused_for = self.history.back().map(|since| now - since.at);
                slots.is_empty() && unused_for >= Some(self.settings.open_for)
            }
            _ => false,
        }
    }

    pub(crate) fn history(&self) -> Vec<Transition> {
        self.history.iter().copied().collect()
    }

    pub(crate) fn take_unannounced(&mut self) -> Vec<Transition> {
        std::mem::take(&mut self.unannounced)
    }
}
