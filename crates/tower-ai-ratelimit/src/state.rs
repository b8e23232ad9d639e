//! A limiter's lock, and the alarm that serves its line when quota comes back.
//!
//! No task owns the line. A waiter's future may sit unpolled, as in `buffered(n)`, and the others
//! must not wait for it. So the alarm is a timer whose waker serves the line itself.

use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::task::{Context, Wake, Waker};

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};
use tower_ai_core::Error;
use tower_ai_core::kit::{Local, Meter, Metric, Tally, lock};

use crate::admission::{BranchId, TRUNK};
use crate::learned::stated::SCOUT_EVERY;
use crate::machine::QuotaMachine;
use crate::queue::waiter::WaiterId;
use crate::queue::{Dispatcher, Line, NextLook};
use crate::refusal::TurnedAway;
use crate::rules::Rules;
use crate::store::Store;

const CALLS: Metric = (
    "tower_ai_limiter_calls_total",
    "Calls admitted and rejected.",
);

pub(crate) struct LimiterInner {
    pub(crate) name: Arc<str>,
    pub(crate) store: Option<Arc<dyn Store>>,
    pub(crate) ignores_hints: AtomicBool,
    /// Only the metric. The count of admissions is in the state, whose lock each one holds anyway.
    pub(crate) admitted: Meter,
    /// Made at the first rejection, which most limiters in a table of keys never have.
    rejected: OnceLock<Box<Tally>>,
    pub(crate) state: Mutex<LimiterState>,
}

pub(crate) struct LimiterState {
    pub(crate) machine: QuotaMachine,
    pub(crate) rules: Arc<Rules>,
    pub(crate) as_built: Arc<Rules>,
    pub(crate) admitted: u64,
    /// Made when the first caller has to wait.
    pub(crate) line: Option<Box<Line>>,
    /// Whether a call may skip the line: nobody waits, and there is no flood to pace.
    pub(crate) is_clear: bool,
    /// Whether its settings are no longer those that it was built with.
    pub(crate) is_changed: bool,
    /// The stores that share each branch's pauses.
    pub(crate) branch_stores: Vec<(BranchId, Weak<dyn Store>)>,
    alarm: Option<Alarm>,
}

struct Alarm {
    at: Instant,
    ticket: WaiterId,
    /// `None` for the moment that it takes to set, which is done outside the lock.
    sleep: Option<Pin<Box<Sleep>>>,
}

impl LimiterState {
    pub(crate) fn new(rules: Arc<Rules>) -> Self {
        Self {
            machine: QuotaMachine::new(Instant::now(), &rules),
            as_built: Arc::clone(&rules),
            rules,
            admitted: 0,
            line: None,
            is_clear: true,
            is_changed: false,
            branch_stores: Vec::new(),
            alarm: None,
        }
    }

    /// Takes new rules that are known to be good.
    pub(crate) fn set_rules(&mut self, now: Instant, rules: Rules) {
        if let Some(line) = self.line.as_mut().filter(|_| !rules.sheds()) {
            line.end_floods();
        }
        self.machine.follow(now, &rules);
        self.rules = Arc::new(rules);
    }

    pub(crate) fn dispatcher(&mut self, now: Instant) -> Dispatcher<'_> {
        // Whoever asks for the line may join it, so no call may skip it until it is found empty again.
        self.is_clear = false;
        Dispatcher {
            line: self.line.get_or_insert_default(),
            machine: &mut self.machine,
            rules: &self.rules,
            now,
        }
    }

    pub(crate) fn queued(&self) -> usize {
        self.line.as_ref().map_or(0, |line| line.queued())
    }
}

impl LimiterInner {
    pub(crate) fn rejections(&self) -> u64 {
        self.rejected.get().map_or(0, |tally| tally.get())
    }

    pub(crate) fn new(name: Arc<str>, store: Option<Arc<dyn Store>>, state: LimiterState) -> Self {
        Self {
            admitted: Meter::new(CALLS, &name, &[("result", "admitted")]),
            rejected: OnceLock::new(),
            ignores_hints: state.as_built.ignores_hints.into(),
            state: Mutex::new(state),
            name,
            store,
        }
    }

    pub(crate) fn learns(&self) -> bool {
        !self.ignores_hints.load(Relaxed)
    }

    /// Counts a refusal, and gives the error that tells the caller.
    pub(crate) fn refuse(&self, refused: TurnedAway) -> Error {
        let new = || Box::new(Tally::new(CALLS, &self.name, &[("result", "rejected")]));
        self.rejected.get_or_init(new).increment();
        refused.into_error(&self.name)
    }

    /// The store that shares a branch's pauses.
    pub(crate) fn pause_store(&self, branch: BranchId) -> Option<Arc<dyn Store>> {
        if branch == TRUNK {
            return self.store.clone();
        }
        let stores = &lock(&self.state).branch_stores;
        stores
            .iter()
            .find(|(id, _)| *id == branch)
            .and_then(|(_, store)| store.upgrade())
    }

    /// Ends each long pause that another process's scout has disproved.
    pub(crate) fn follow_stores(&self) {
        if self.store.is_none() {
            return;
        }
        let (now, mut state) = (Instant::now(), lock(&self.state));
        let paused: Vec<BranchId> = (state.machine.all_branches().zip(TRUNK..))
            .filter_map(|(branch, id)| (branch.pause.left(now) > SCOUT_EVERY).then_some(id))
            .collect();
        drop(state);
        for branch in paused {
            if self
                .pause_store(branch)
                .is_some_and(|store| store.has_resumed())
            {
                lock(&self.state).machine.branch(branch).pause.resume(now);
            }
        }
    }
}

/// Runs `change` under the lock, and then serves whoever need wait no longer.
#[inline]
pub(crate) fn update<T>(
    core: &Local<LimiterInner>,
    change: impl FnOnce(&mut LimiterState, Instant) -> T,
) -> T {
    let mut state = lock(&core.state);
    let now = Instant::now();
    let output = change(&mut state, now);
    if !state.is_clear {
        serve(core, state, now);
    }
    output
}

/// Wakers and timers are only touched outside the lock, since either may call back into it.
fn serve<'a>(
    core: &'a Local<LimiterInner>,
    mut state: MutexGuard<'a, LimiterState>,
    mut now: Instant,
) {
    loop {
        let mut dispatcher = state.dispatcher(now);
        let (look, woken) = (
            dispatcher.serve(),
            std::mem::take(&mut dispatcher.line.woken),
        );
        state.is_clear = dispatcher.line.is_clear();
        // An alarm that is early does no harm, and setting one takes time.
        let will_do = (state.alarm.as_ref().zip(look.as_ref())).is_some_and(|(alarm, look)| {
            alarm.ticket == look.ticket && now < alarm.at && alarm.at <= look.at
        });
        let new = look.as_ref().map(|&NextLook { at, ticket, .. }| Alarm {
            at,
            ticket,
            sleep: None,
        });
        let old = (!will_do).then(|| std::mem::replace(&mut state.alarm, new));
        drop(state);
        drop(old);
        woken.into_iter().for_each(Waker::wake);
        if will_do || look.is_none_or(|look| set_alarm(core, look)) {
            return;
        }
        state = lock(&core.state);
        (state.alarm, now) = (None, Instant::now());
    }
}

/// Starts the alarm's timer. False if its time has already come, so the line must be served again.
fn set_alarm(core: &Local<LimiterInner>, look: NextLook) -> bool {
    let NextLook {
        at,
        ticket,
        runtime,
    } = look;
    let Some(runtime) = runtime else {
        return true;
    };
    let _context = runtime.enter();
    let mut sleep = Box::pin(sleep_until(at));
    // Resetting registers the timer. If its runtime has shut down it then counts as elapsed, whereas
    // polling it would panic.
    sleep.as_mut().reset(at);
    if sleep.is_elapsed() {
        return Instant::now() < at;
    }
    let ring = Waker::from(Arc::new(AlarmWaker {
        core: core.clone(),
        at,
        ticket,
    }));
    let poll = Pin::new(&mut unconstrained(&mut sleep)).poll(&mut Context::from_waker(&ring));
    if poll.is_ready() {
        return false;
    }
    let mut state = lock(&core.state);
    let replaced = match &mut state.alarm {
        Some(alarm) if (alarm.at, alarm.ticket) == (at, ticket) => alarm.sleep.replace(sleep),
        _ => Some(sleep),
    };
    drop(state);
    drop(replaced);
    true
}

struct AlarmWaker {
    core: Local<LimiterInner>,
    at: Instant,
    ticket: WaiterId,
}

impl Wake for AlarmWaker {
    fn wake(self: Arc<Self>) {
        self.core.follow_stores();
        let is_this = |alarm: &mut Alarm| (alarm.at, alarm.ticket) == (self.at, self.ticket);
        drop(update(&self.core, |state, _| state.alarm.take_if(is_this)));
    }
}
