//! The machine behind a lock, with a way past the lock for a healthy circuit.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tokio::time::Instant;
use tower_ai_core::kit::{Counter, Listeners, Shared, Signs};
use tower_ai_core::latency::Latency;
use tower_ai_core::{Context, Error, OutageWait, Patience, Rejection};

use crate::call::{CallEnd, Ended};
use crate::machine::{Admission, BreakerMachine, Candidate, Denial, Moment};
use crate::meters::BreakerMeters;
use crate::rules::Successes;
use crate::sync::{AtomicU64, Mutex, lock};
use crate::{Settings, State, Status, Transition};

/// Flags for what may skip the lock.
const ADMITS_FREELY: u64 = 0b001;
const IGNORES_SUCCESS: u64 = 0b010;
const OPENS_ON_UNUSABLE: u64 = 0b100;

/// So many calls after a failure are timed, to learn how long this service takes to fail.
const TIMED_AFTER_FAILURE: u64 = 64;

pub(crate) struct Circuit {
    pub(crate) name: Arc<str>,
    pub(crate) listeners: Listeners<Transition>,
    meters: BreakerMeters,
    latencies: Box<[Latency]>,
    /// The flags, written under the lock and read without it.
    summary: AtomicU64,
    /// Calls with lower numbers are timed. It is written under the lock too.
    first_untimed: std::sync::atomic::AtomicU64,
    order: Order,
    succeeded: Counter,
    rejected: std::sync::atomic::AtomicU64,
    state: Mutex<CircuitState>,
}

/// The order of calls. It is all that healthy calls on different threads both write, so it has its
/// cache lines to itself.
#[derive(Default)]
#[repr(align(128))]
struct Order {
    begun: std::sync::atomic::AtomicU64,
    /// What `begun` was at the latest whole reply, first content and end of a stream.
    at_reply: std::sync::atomic::AtomicU64,
    at_first_content: std::sync::atomic::AtomicU64,
    at_end_of_stream: std::sync::atomic::AtomicU64,
}

pub(crate) struct CircuitState {
    pub(crate) machine: BreakerMachine,
    pub(crate) as_built: Settings,
    failed: u64,
    neutral: u64,
    last_failure: Option<Instant>,
    /// The number of the first call to begin after the last failure.
    call_after_failure: Option<u64>,
    /// Successes are counted outside the lock, so runs are worked out from this mark.
    succeeded_at_last_failure: u64,
    pub(crate) failures_in_last_run: u64,
}

impl Circuit {
    pub(crate) fn new(
        name: Arc<str>,
        settings: Settings,
        seed: Option<u64>,
        latencies: Vec<Latency>,
    ) -> Shared<Self> {
        let state = CircuitState {
            machine: BreakerMachine::new(settings.clone(), seed),
            as_built: settings,
            failed: 0,
            neutral: 0,
            last_failure: None,
            call_after_failure: None,
            succeeded_at_last_failure: 0,
            failures_in_last_run: 0,
        };
        Shared::new(Self {
            meters: BreakerMeters::new(&name),
            name,
            listeners: Listeners::default(),
            latencies: latencies.into(),
            summary: AtomicU64::new(state.summary()),
            first_untimed: state.first_untimed().into(),
            order: Order::default(),
            succeeded: Counter::default(),
            rejected: Default::default(),
            state: Mutex::new(state),
        })
    }

    fn now(&self) -> Moment {
        Moment {
            at: Instant::now(),
            next_call: self.order.begun.load(Relaxed),
        }
    }

    /// Runs `change` under the lock, then announces any transitions outside it.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut CircuitState, Moment) -> T) -> T {
        let mut state = lock(&self.state);
        let now = self.now();
        state.machine.advance(now);
        let was_closed = state.machine.state() == State::Closed;
        let silence = (was_closed && !state.machine.is_forced())
            .then(|| self.latencies.iter().find_map(Latency::silence))
            .flatten();
        if let Some(silence) = silence {
            state.machine.open_for_silence(now, silence.longest_wait);
        }
        let output = change(&mut state, now);
        if state.machine.state() == State::Closed && (!was_closed || silence.is_some()) {
            self.latencies.iter().for_each(Latency::forget_silence);
        }
        self.summary.store(state.summary(), Release);
        self.first_untimed.store(state.first_untimed(), Relaxed);
        let transitions = state.machine.take_unannounced();
        if transitions.is_empty() {
            return output;
        }
        // Under the lock, or two threads could leave the gauge at the earlier of their states.
        self.meters.show(state.machine.state());
        drop(state);
        if let Some(silence) = silence {
            tracing::warn!(
                circuit = &*self.name,
                unanswered_calls = silence.calls,
                longest_wait = ?silence.longest_wait,
                chance_if_healthy = silence.chance,
                "the service is silent"
            );
        }
        for transition in &transitions {
            self.announce(transition);
        }
        output
    }

    fn announce(&self, transition: &Transition) {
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
            self.meters.openings.increment();
        } else {
            tracing::info!(circuit, %from, %to, ?cause, "circuit changed state");
        }
        self.listeners.tell(transition);
    }

    #[inline]
    fn has(&self, flag: u64) -> bool {
        self.summary.load(Acquire) & flag != 0
    }

    #[inline]
    pub(crate) fn is_timed(&self, number: u64) -> bool {
        number < self.first_untimed.load(Relaxed)
    }

    pub(crate) fn opens_on_unusable(&self) -> bool {
        self.has(OPENS_ON_UNUSABLE)
    }

    #[inline]
    fn admits_freely(&self) -> bool {
        self.has(ADMITS_FREELY) && (self.latencies.is_empty() || !self.is_silent())
    }

    #[inline(never)]
    fn is_silent(&self) -> bool {
        self.latencies.iter().any(|it| it.silence().is_some())
    }

    /// Why a call would be rejected now, if it would. Silence is looked for at the call itself.
    #[inline]
    pub(crate) fn denial(&self) -> Option<Denial> {
        if self.has(ADMITS_FREELY) {
            return None;
        }
        self.denial_locked()
    }

    #[cold]
    fn denial_locked(&self) -> Option<Denial> {
        let (now, caller) = (Instant::now(), candidate(&Context::current()));
        let state = lock(&self.state);
        // Until the open time is over, time changes nothing and there is nothing to announce.
        if state.machine.open_for(now).is_some_and(|it| !it.is_zero()) {
            return state.machine.check(now, caller).err();
        }
        drop(state);
        self.update(|state, now| state.machine.check(now.at, caller).err())
    }

    /// Gives a call its number.
    #[inline(always)]
    pub(crate) fn admit(&self, context: &Context) -> Result<u64, Error> {
        if self.admits_freely() {
            return Ok(self.order.begun.fetch_add(1, Relaxed));
        }
        self.admit_locked(*context)
    }

    #[cold]
    fn admit_locked(&self, context: Context) -> Result<u64, Error> {
        let admitted = self.update(|state, now| {
            let admission = state.machine.check(now.at, candidate(&context))?;
            let number = self.order.begun.fetch_add(1, Relaxed);
            if admission == Admission::Probe {
                state.machine.begin_probe(now.at, number);
            }
            Signs::with(|signs| signs.is_probe = admission != Admission::Ordinary);
            Ok(number)
        });
        admitted.map_err(|denial| self.reject(denial, &context))
    }

    pub(crate) fn reject(&self, Denial { wait, is_tentative }: Denial, context: &Context) -> Error {
        self.rejected.fetch_add(1, Release);
        self.meters.rejected.increment();
        let error = Error::rejected(Arc::clone(&self.name), Rejection::CircuitOpen, Some(wait));
        context.stamp(if is_tentative {
            error.tentative()
        } else {
            error
        })
    }

    #[inline]
    fn mark(&self, mark: &std::sync::atomic::AtomicU64) {
        mark.store(self.order.begun.load(Relaxed), Relaxed);
    }

    /// Records a whole reply if no rule needs to hear of it, and says whether it did.
    #[inline(always)]
    pub(crate) fn record_plain_success(&self) -> bool {
        let is_plain = self.has(IGNORES_SUCCESS);
        if is_plain {
            self.mark(&self.order.at_reply);
            self.count_success();
        }
        is_plain
    }

    #[inline(always)]
    fn count_success(&self) {
        self.succeeded.increment();
        self.meters.succeeded.increment();
    }

    /// Records a whole reply or a failure.
    #[inline(never)]
    pub(crate) fn record(&self, call: Ended) {
        self.record_at(&self.order.at_reply, call);
    }

    /// Records a stream's first content, and says whether it counted as a probe's success.
    pub(crate) fn record_first_content(&self, call: Ended) -> bool {
        self.mark(&self.order.at_first_content);
        !self.has(ADMITS_FREELY)
            && self.update(|state, now| state.machine.record_first_content(now, &call))
    }

    pub(crate) fn record_end_of_stream(&self, call: Ended) {
        self.record_at(&self.order.at_end_of_stream, call);
    }

    #[inline]
    fn record_at(&self, mark: &std::sync::atomic::AtomicU64, call: Ended) {
        if matches!(call.ending, CallEnd::Succeeded | CallEnd::Refused) {
            self.mark(mark);
        }
        if call.ending == CallEnd::Succeeded {
            self.count_success();
            if self.has(IGNORES_SUCCESS) {
                return;
            }
        }
        self.record_locked(call);
    }

    #[cold]
    fn record_locked(&self, call: Ended) {
        match call.ending {
            CallEnd::Succeeded => {}
            CallEnd::Failed(..) => self.meters.failed.increment(),
            CallEnd::Refused | CallEnd::Dropped | CallEnd::Neutral => {
                self.meters.neutral.increment()
            }
        }
        self.update(|state, now| {
            // A success is part of no run, and adding up the count reads every thread's memory.
            let successes = match call.ending {
                CallEnd::Succeeded => Successes::default(),
                _ => self.successes(),
            };
            match call.ending {
                CallEnd::Succeeded => {}
                CallEnd::Refused | CallEnd::Dropped | CallEnd::Neutral => state.neutral += 1,
                CallEnd::Failed(..) => {
                    state.failures_in_last_run = state.consecutive_failures(successes.count) + 1;
                    state.succeeded_at_last_failure = successes.count;
                    state.failed += 1;
                    state.last_failure = Some(now.at);
                    state.call_after_failure = Some(now.next_call);
                }
            }
            state.machine.record(now, &call, successes);
        });
    }

    fn successes(&self) -> Successes {
        let at_reply = self.order.at_reply.load(Relaxed);
        Successes {
            count: self.succeeded.get(),
            begun_at_answer: at_reply.max(self.order.at_first_content.load(Relaxed)),
            begun_at_finish: at_reply.max(self.order.at_end_of_stream.load(Relaxed)),
        }
    }

    pub(crate) fn status(&self) -> Status {
        self.update(|state, now| {
            let (succeeded, rejected) = (self.succeeded.get(), self.rejected.load(Acquire));
            Status {
                state: state.machine.state(),
                forced: state.machine.is_forced(),
                open_for: state.machine.open_for(now.at),
                total: succeeded + rejected + state.failed + state.neutral,
                succeeded,
                failed: state.failed,
                rejected,
                consecutive_successes: succeeded - state.succeeded_at_last_failure,
                consecutive_failures: state.consecutive_failures(succeeded),
                last_failure: state.last_failure,
                opening: state.machine.opening,
                history: state.machine.history(),
            }
        })
    }

    /// Unlike [`Self::update`] it announces nothing, so it may run under a table's lock.
    pub(crate) fn is_idle(&self) -> bool {
        let mut state = lock(&self.state);
        let now = self.now();
        state.machine.advance(now);
        state.machine.is_idle(now.at)
    }
}

fn candidate(context: &Context) -> Candidate {
    Candidate {
        past: context.past(),
        is_last_resort: context.patience() == Patience::Full && !context.has_stand_in(),
        is_patient: context.outage_wait() != OutageWait::Young,
    }
}

impl CircuitState {
    fn summary(&self) -> u64 {
        let settings = self.machine.settings();
        let flags = [
            (ADMITS_FREELY, self.machine.state() == State::Closed),
            (IGNORES_SUCCESS, self.machine.ignores_success()),
            (OPENS_ON_UNUSABLE, settings.open_on_unusable == Some(true)),
        ];
        flags.iter().filter(|flag| flag.1).map(|flag| flag.0).sum()
    }

    fn first_untimed(&self) -> u64 {
        if self.machine.settings().times_every_call() || self.machine.state() != State::Closed {
            return u64::MAX;
        }
        (self.call_after_failure).map_or(0, |number| number + TIMED_AFTER_FAILURE)
    }

    fn consecutive_failures(&self, succeeded: u64) -> u64 {
        if succeeded == self.succeeded_at_last_failure {
            self.failures_in_last_run
        } else {
            0
        }
    }
}
