use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tower_ai_core::kit::Shared;
use tower_ai_core::parts::Subscription;
use tower_ai_core::{BoxError, Classify, Context, Error, Plain, SettingError};

use crate::circuit::Circuit;
use crate::{Cause, Permit, ResponseFuture, Settings, State, Status, Transition};

/// One circuit. Clones share it, and it works with or without tower.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower_ai_breaker::Error> {
/// use tower_ai_breaker::{Breaker, Verdict};
///
/// let breaker = Breaker::new("disk");
/// let answer = breaker.run(async { Ok::<_, std::io::Error>(42) }).await?;
///
/// // Or take a permit, and say yourself how the call went.
/// let permit = breaker.try_acquire()?;
/// permit.record(Verdict::Success);
/// assert_eq!(breaker.status().succeeded, 2);
/// # Ok(()) }
/// ```
///
/// A neutral call, such as one that was throttled, rejected or given up by its caller, neither counts
/// nor resets a count, and frees a probe's slot. `Invalid` and `Unfit` are signs of life: one ends a
/// run of failures, and four are as good as a probe's success. Under a set `consecutive_failures`
/// they are neutral.
#[derive(Clone)]
pub struct Breaker {
    pub(crate) circuit: Shared<Circuit>,
}

impl Breaker {
    /// A breaker that opens on a run of failures too long for chance, which at first is 5, or when
    /// nine calls in ten fail. It [probes early](crate::BreakerBuilder::probe_early), from half a second
    /// on, and closes after 2 good probes.
    ///
    /// The name appears in its rejections and log events.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        let circuit = Circuit::new(name.into(), Settings::default(), None, Vec::new());
        Self { circuit }
    }

    /// A circuit of its own with this one's settings, for another kind of call to the same service.
    pub fn sibling(&self, name: impl Into<Arc<str>>) -> Self {
        let settings = (self.circuit).update(|state, _| state.machine.settings().clone());
        let circuit = Circuit::new(name.into(), settings, None, Vec::new());
        Self { circuit }
    }

    /// The circuit's name.
    pub fn name(&self) -> &str {
        &self.circuit.name
    }

    /// Admits one call, or says when to come back.
    #[inline(always)]
    pub fn try_acquire(&self) -> Result<Permit, Error> {
        self.admit(&Context::current())
    }

    #[inline(always)]
    pub(crate) fn admit(&self, context: &Context) -> Result<Permit, Error> {
        let number = self.circuit.admit(context)?;
        Ok(Permit::new(self.circuit.local(), number, context))
    }

    /// Runs `call` if the circuit admits it. Any `Err` is a failure.
    pub fn run<T, E: Into<BoxError>>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, Error>> {
        self.run_with(Plain, call)
    }

    /// Runs `call` if the circuit admits it, and lets `classifier` judge the result.
    pub fn run_with<T, E: Into<BoxError>>(
        &self,
        classifier: impl Classify<(), T>,
        call: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, Error>> {
        let context = Context::current();
        async move {
            let call = self.admit(&context).map(|permit| (permit, call));
            ResponseFuture::new(call, context, classifier).await
        }
    }

    /// The state now.
    pub fn state(&self) -> State {
        self.circuit.update(|state, _| state.machine.state())
    }

    /// The state, counts and recent transitions.
    pub fn status(&self) -> Status {
        self.circuit.status()
    }

    /// Calls `listener` after each transition, for as long as the circuit lives.
    ///
    /// It runs on the task that caused the transition, outside any lock, and may use the breaker.
    /// No timer runs, so the end of the open time is announced by the next call or status read.
    pub fn on_transition(&self, listener: impl Fn(&Transition) + Send + Sync + 'static) {
        // Reading the state announces any transition that is due, so this listener hears only later ones.
        self.state();
        self.circuit.listeners.add(listener);
    }

    /// The same, until the subscription is dropped.
    pub fn subscribe(
        &self,
        listener: impl Fn(&Transition) + Send + Sync + 'static,
    ) -> Subscription {
        self.state();
        self.circuit.listeners.subscribe(listener)
    }

    /// Lays `settings` over those that the breaker was built with, in place of any given here before.
    ///
    /// The state, counts and listeners stay. An open time under way is served out, and a window that
    /// changes starts empty. On an error nothing changes.
    pub fn configure(&self, settings: &Settings) -> Result<(), SettingError> {
        self.circuit.update(|state, now| {
            let new = settings.over(&state.as_built);
            new.check().map(|()| state.machine.retune(now, new))
        })
    }

    /// Says whether [`configure`](Self::configure) would take `settings`, and changes nothing.
    pub fn check(&self, settings: &Settings) -> Result<(), SettingError> {
        self.circuit
            .update(|state, _| settings.over(&state.as_built).check())
    }

    /// A function that gives this breaker until its last clone is dropped, for listeners and
    /// background tasks that must not keep it alive.
    pub fn downgrade(&self) -> impl Fn() -> Option<Self> + Send + Sync + use<> {
        let upgrade = self.circuit.downgrade();
        move || upgrade().map(|circuit| Self { circuit })
    }

    /// Keeps the circuit open for at least `time`; it then recovers as usual. A forced one ignores this.
    pub fn trip(&self, time: Duration) {
        self.circuit
            .update(|state, now| state.machine.trip(now, time, None));
    }

    /// Keeps the circuit open for at least `time`, since another replica opened its own for `gap`.
    pub fn follow_opening(&self, time: Duration, gap: Duration) {
        self.circuit
            .update(|state, now| state.machine.trip(now, time, Some(gap)));
    }

    /// Closes a circuit that is not forced, since another replica found the service well.
    pub fn follow_closing(&self) {
        self.circuit.update(|state, now| {
            if state.machine.state() != State::Closed && !state.machine.is_forced() {
                state.machine.close(now, Cause::Manual);
            }
        });
    }

    /// Closes a circuit that is open for [`Unusable`](crate::Verdict::Unusable), and no other. Call it
    /// when the key has changed.
    pub fn reset_if_unusable(&self) {
        self.circuit.update(|state, now| {
            if state.machine.is_unusable() {
                state.machine.close(now, Cause::Manual);
            }
        });
    }

    /// Rejects every call until [`reset`](Self::reset).
    pub fn force_open(&self) {
        self.circuit
            .update(|state, now| state.machine.force_open(now));
    }

    /// Admits every call, whatever fails, until [`reset`](Self::reset).
    pub fn force_closed(&self) {
        self.circuit
            .update(|state, now| state.machine.force_closed(now));
    }

    /// Closes the circuit, ends any forcing and forgets recent failures. Totals and history stay.
    pub fn reset(&self) {
        self.circuit.update(|state, now| {
            state.failures_in_last_run = 0;
            state.machine.reset(now);
        });
    }
}

impl fmt::Debug for Breaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Breaker")
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}
