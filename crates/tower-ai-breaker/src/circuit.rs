//! The machine behind a lock, with a way past the lock for a healthy circuit.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::Counter;
use tower_ai_core::{Error, Rejection};

use crate::builder::Settings;
use crate::machine::{Ending, Machine, Ticket};
use crate::sync::{AtomicU64, Mutex, lock};
use crate::{State, Status, Transition};

const CLOSED: u64 = 0b01;
const IGNORES_SUCCESS: u64 = 0b10;
const FLAG_BITS: u32 = 2;

pub(crate) type Listener = Arc<dyn Fn(&Transition) + Send + Sync>;

pub(crate) struct Circuit {
    pub(crate) name: Arc<str>,
    pub(crate) slow_after: Option<Duration>,
    pub(crate) open_on_unusable: bool,
    /// The machine's latest ticket and flags, written under the lock and read without it.
    summary: AtomicU64,
    succeeded: Counter,
    rejected: std::sync::atomic::AtomicU64,
    guarded: Mutex<Guarded>,
}

pub(crate) struct Guarded {
    pub(crate) machine: Machine,
    pub(crate) listeners: Vec<Listener>,
    failed: u64,
    neutral: u64,
    last_failure: Option<Instant>,
    /// Successes are counted outside the lock, so runs are worked out from this mark.
    succeeded_at_last_failure: u64,
    pub(crate) failures_in_last_run: u64,
}

fn summarise(machine: &Machine) -> u64 {
    let closed = if machine.state() == State::Closed {
        CLOSED
    } else {
        0
    };
    let ignores_success = if machine.ignores_success() {
        IGNORES_SUCCESS
    } else {
        0
    };
    machine.latest_ticket().0 << FLAG_BITS | closed | ignores_success
}

impl Circuit {
    pub(crate) fn new(name: Arc<str>, settings: Settings) -> Self {
        let machine = Machine::new(settings);
        Self {
            name,
            slow_after: settings.slow_after,
            open_on_unusable: settings.open_on_unusable,
            summary: AtomicU64::new(summarise(&machine)),
            succeeded: Counter::default(),
            rejected: Default::default(),
            guarded: Mutex::new(Guarded {
                machine,
                listeners: Vec::new(),
                failed: 0,
                neutral: 0,
                last_failure: None,
                succeeded_at_last_failure: 0,
                failures_in_last_run: 0,
            }),
        }
    }

    /// Runs `change` under the lock, then announces any transitions outside it.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Guarded, Instant) -> T) -> T {
        let mut guarded = lock(&self.guarded);
        let now = Instant::now();
        guarded.machine.advance(now);
        let output = change(&mut guarded, now);
        self.summary.store(summarise(&guarded.machine), Release);
        let transitions = guarded.machine.take_unannounced();
        if !transitions.is_empty() {
            let listeners = guarded.listeners.clone();
            drop(guarded);
            transitions
                .iter()
                .for_each(|transition| self.announce(transition, &listeners));
        }
        output
    }

    fn announce(&self, transition: &Transition, listeners: &[Listener]) {
        let Transition {
            from,
            to,
            cause,
            open_for,
            ..
        } = transition;
        let circuit = &*self.name;
        if *to == State::Open {
            tracing::warn!(circuit, %from, %to, ?cause, ?open_for, "circuit opened");
        } else {
            tracing::info!(circuit, %from, %to, ?cause, "circuit changed state");
        }
        for listener in listeners {
            if catch_unwind(AssertUnwindSafe(|| listener(transition))).is_err() {
                tracing::error!(circuit, "a transition listener panicked");
            }
        }
    }

    /// How long to wait, if a call would be rejected now.
    #[inline]
    pub(crate) fn refusal(&self) -> Option<Duration> {
        if self.summary.load(Acquire) & CLOSED != 0 {
            return None;
        }
        self.refusal_locked()
    }

    #[cold]
    fn refusal_locked(&self) -> Option<Duration> {
        self.update(|guarded, now| Some(guarded.machine.refusal(now)? - now))
    }

    #[inline]
    pub(crate) fn admit(&self) -> Result<Ticket, Error> {
        let summary = self.summary.load(Acquire);
        if summary & CLOSED != 0 {
            return Ok(Ticket(summary >> FLAG_BITS));
        }
        self.admit_locked()
    }

    #[cold]
    fn admit_locked(&self) -> Result<Ticket, Error> {
        self.update(|guarded, now| guarded.machine.admit(now).map_err(|at| at - now))
            .map_err(|wait| self.reject(wait))
    }

    pub(crate) fn reject(&self, wait: Duration) -> Error {
        self.rejected.fetch_add(1, Release);
        Error::rejected(Arc::clone(&self.name), Rejection::CircuitOpen, Some(wait))
    }

    #[inline]
    pub(crate) fn record(&self, ticket: Ticket, ending: Ending, slow: bool) {
        if ending == Ending::Succeeded {
            self.succeeded.increment();
            if self.summary.load(Acquire) & IGNORES_SUCCESS != 0 {
                return;
            }
        }
        self.record_locked(ticket, ending, slow);
    }

    #[cold]
    fn record_locked(&self, ticket: Ticket, ending: Ending, slow: bool) {
        self.update(|guarded, now| {
            match ending {
                Ending::Succeeded => {}
                Ending::Dropped | Ending::Neutral => guarded.neutral += 1,
                Ending::Failed | Ending::Unusable => {
                    let succeeded = self.succeeded.get();
                    guarded.failures_in_last_run = guarded.consecutive_failures(succeeded) + 1;
                    guarded.succeeded_at_last_failure = succeeded;
                    guarded.failed += 1;
                    guarded.last_failure = Some(now);
                }
            }
            guarded.machine.record(now, ticket, ending, slow);
        });
    }

    pub(crate) fn status(&self) -> Status {
        self.update(|guarded, now| {
            let (succeeded, rejected) = (self.succeeded.get(), self.rejected.load(Acquire));
            Status {
                state: guarded.machine.state(),
                forced: guarded.machine.is_forced(),
                open_for: guarded.machine.open_for(now),
                total: succeeded + rejected + guarded.failed + guarded.neutral,
                succeeded,
                failed: guarded.failed,
                rejected,
                consecutive_successes: succeeded - guarded.succeeded_at_last_failure,
                consecutive_failures: guarded.consecutive_failures(succeeded),
                last_failure: guarded.last_failure,
                history: guarded.machine.history(),
            }
        })
    }

    /// Unlike [`Self::update`] it announces nothing, so it may run under a table's lock.
    pub(crate) fn is_idle(&self) -> bool {
        let mut guarded = lock(&self.guarded);
        let now = Instant::now();
        guarded.machine.advance(now);
        self.summary.store(summarise(&guarded.machine), Release);
        guarded.machine.is_idle(now)
    }
}

impl Guarded {
    fn consecutive_failures(&self, succeeded: u64) -> u64 {
        if succeeded == self.succeeded_at_last_failure {
            self.failures_in_last_run
        } else {
            0
        }
    }
}
