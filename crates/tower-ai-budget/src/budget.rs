//! Who may go, who waits and who is refused.
//!
//! A call goes while what is spent and what is set aside come to less than the limit. So the whole
//! budget can be used, and only the last call to go can overspend it. If the limit is reached only
//! by what is set aside, the call waits, since most of a worst case comes back. A call whose worst
//! case is over ten times what is left is refused, so that the last call cannot overspend by much.
//!
//! Say $1 is left, and calls may cost $0.30 but do cost $0.05. Four go at once and the fifth waits.
//! One ends, which leaves $0.95 spent or set aside, so the fifth goes. Fewer run at once as the money
//! runs out, until twenty have been paid for. The rest are then refused.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::sync::oneshot;
use tokio::time::Instant;
use tower_ai_core::kit::{Within, after, lock};
use tower_ai_core::{Deadline, Error, Patience, SettingError};

use crate::Period;
use crate::home::Home;
use crate::ledger::{MOST_DOLLARS, Nanos, SpendLog, dollars, nanos};
use crate::refusal::{BudgetSpent, busy, out_of_reach};
use crate::store_state::SharingState;

const MAX_WAITERS: usize = 10_000;

/// A worst case may be this many times the money left, since few calls come near theirs.
const MOST_OVERDRAFT: Nanos = 10;

const LONGEST_PERIOD: Duration = Duration::from_secs(3660 * 24 * 3600);

/// How long a call with no deadline waits for others to settle.
const MAX_WAIT: Duration = Duration::from_secs(120);

/// A short period has slots only milliseconds apart, and waiters should not wake for each.
const SHORTEST_SLEEP: Duration = Duration::from_millis(100);

/// Dollars over a rolling period or a calendar month. Clones share it.
///
/// However many calls run at once, it is overspent by at most one call's worst case, and it refuses a
/// call whose worst case is over ten times what is left. A restart forgets what was spent, unless a
/// `SpendFile` keeps it or `tower-ai-redis` shares it.
#[derive(Clone)]
pub struct Budget(pub(crate) Arc<BudgetInner>);

pub(crate) struct BudgetInner {
    pub(crate) name: Arc<str>,
    pub(crate) state: Mutex<BudgetState>,
}

pub(crate) struct BudgetState {
    pub(crate) limit: Nanos,
    pub(crate) ledger: SpendLog,
    /// The worst cases of this process's calls in flight.
    pub(crate) held: Nanos,
    pub(crate) waiters: VecDeque<BudgetWaiter>,
    pub(crate) sharing: Option<Box<SharingState>>,
    pub(crate) home: Option<Box<dyn Home>>,
}

pub(crate) struct BudgetWaiter {
    pub(crate) worst: Nanos,
    pub(crate) answer: oneshot::Sender<Result<SetAside, Error>>,
}

/// Answers to waiters. They are sent outside the lock: if a waiter has gone, its [`SetAside`] is
/// dropped, and that takes the lock.
pub(crate) type WaiterReplies = Vec<(BudgetWaiter, Result<SetAside, Error>)>;

/// A snapshot of a [`Budget`], in dollars.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// What may be spent in a period.
    pub limit: f64,
    /// How long each cost counts, or how long this month is.
    pub period: Duration,
    /// What was spent in the last period.
    pub spent: f64,
    /// What this process has set aside for calls in flight.
    pub reserved: f64,
    /// How soon money next comes back: at the month's end, or as the oldest cost ages out. `None` while
    /// a rolling period has nothing spent.
    pub renews_in: Option<Duration>,
}

impl Budget {
    /// Allows `dollars` in any stretch of time as long as `per`, or in each [`Period::Month`].
    pub fn new(
        name: impl Into<Arc<str>>,
        dollars: f64,
        per: impl Into<Period>,
    ) -> Result<Self, SettingError> {
        let per = per.into();
        Self::check(dollars, per)?;
        let state = Mutex::new(BudgetState {
            limit: nanos(dollars),
            ledger: SpendLog::new(Instant::now(), per),
            held: 0,
            waiters: VecDeque::new(),
            sharing: None,
            home: None,
        });
        let name = name.into();
        Ok(Self(Arc::new(BudgetInner { name, state })))
    }

    fn check(dollars: f64, per: Period) -> Result<(), SettingError> {
        let is_valid = (0.0..=MOST_DOLLARS).contains(&dollars);
        SettingError::check(is_valid, "dollars", "must be from 0 to a billion")?;
        let is_valid = (Duration::from_secs(1)..=LONGEST_PERIOD).contains(&per.log_length());
        SettingError::check(is_valid, "per", "must be from a second to ten years")
    }

    /// The budget's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Changes the limit and the period. What was spent stays spent.
    pub fn set_limit(&self, dollars: f64, per: impl Into<Period>) -> Result<(), SettingError> {
        let per = per.into();
        Self::check(dollars, per)?;
        self.update(|state, now| {
            state.limit = nanos(dollars);
            if state.ledger.period() != per {
                state.ledger.set_period(now, per);
                if let Some(home) = &state.home {
                    home.write(&state.ledger, now, Duration::ZERO, 0);
                }
            }
        });
        Ok(())
    }

    /// Counts `dollars` that were spent `at` an earlier time, as read from your records at start-up.
    ///
    /// Order does not matter, and a cost older than the period is ignored. So is what the budget's
    /// file holds already, and any cost given to a budget that is shared through Redis.
    pub fn restore(&self, at: SystemTime, dollars: f64) {
        let age = at.elapsed().unwrap_or_default();
        self.update(|state, now| {
            if state.sharing.is_none() && dollars.is_finite() {
                state.restore(now, age, nanos(dollars));
            }
        });
    }

    /// Waits until its file or Redis has the cost of every call that has ended, or fails if it cannot.
    ///
    /// Costs are reported in the background, so a process that exits without this may lose its last.
    /// A budget in memory has nothing to wait for.
    pub async fn flush(&self) -> Result<(), Error> {
        let flushing = lock(&self.0.state).home.as_ref().map(|it| it.flush());
        match flushing {
            Some(flushing) => flushing.await,
            None => flush(self).await,
        }
    }

    /// What is spent and set aside.
    ///
    /// A shared budget gives what Redis last said, and asks it again in the background.
    pub fn status(&self) -> Status {
        self.update(|state, now| {
            let spent = dollars(state.ledger.spent(now));
            let month = state.ledger.month.map(|month| month.length);
            Status {
                limit: dollars(state.limit),
                period: month.unwrap_or(state.ledger.period().log_length()),
                spent,
                reserved: dollars(state.held),
                renews_in: (month.is_some() || spent > 0.0)
                    .then(|| state.ledger.next_expiry(now) - now),
            }
        })
    }

    /// Whether dropping it would forget nothing: no call is under way, and what is spent, if anything,
    /// is in Redis.
    pub fn is_idle(&self) -> bool {
        let mut state = lock(&self.0.state);
        state.is_at_rest() && (state.sharing.is_some() || state.ledger.spent(Instant::now()) == 0)
    }

    pub(crate) fn left(&self) -> Nanos {
        lock(&self.0.state).left(Instant::now())
    }

    /// Sets `worst` aside, after any wait for other calls to settle or for old costs to age out.
    pub(crate) async fn reserve(
        &self,
        worst: Nanos,
        deadline: Option<Deadline>,
        patience: Patience,
    ) -> Result<SetAside, Error> {
        let (answer, mut answered) = oneshot::channel();
        let (has_joined, is_shared) = self.update(|state, _| {
            if state.waiters.len() >= MAX_WAITERS {
                state.waiters.retain(|waiter| !waiter.answer.is_closed());
            }
            let has_room = state.waiters.len() < MAX_WAITERS;
            state
                .waiters
                .extend(has_room.then_some(BudgetWaiter { worst, answer }));
            (has_room, state.sharing.is_some())
        });
        if !has_joined {
            return Err(busy(self.name(), "has too many calls waiting"));
        }
        let wait = match deadline {
            // Even a call that will not queue has to let the store answer.
            _ if patience == Patience::None => Duration::from_secs(is_shared.into()),
            Some(deadline) => deadline.longest_wait(),
            None => MAX_WAIT,
        };
        if let Ok(answer) = answered.try_recv() {
            return answer;
        }
        let give_up = after(Instant::now(), wait);
        loop {
            let now = Instant::now();
            let next_expiry = lock(&self.0.state).ledger.next_expiry(now);
            let look_again = next_expiry.max(now + SHORTEST_SLEEP);
            match Within::new(Some(look_again.min(give_up)), &mut answered).await {
                Some(Ok(answer)) => return answer,
                // A cost that ages out also makes room, and no call need end then to serve the line.
                None if look_again < give_up => self.update(|_, _| ()),
                _ => return Err(busy(self.name(), "is all set aside for calls in flight")),
            }
        }
    }

    /// Changes the state, and then answers the waiters who can be answered.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut BudgetState, Instant) -> T) -> T {
        let (now, mut state) = (Instant::now(), lock(&self.0.state));
        let output = change(&mut state, now);
        let answers = self.serve(&mut state, now);
        if let Some(sharing) = &state.sharing {
            sharing.news.notify_one();
        }
        drop(state);
        deliver(answers);
        output
    }

    pub(crate) fn serve(&self, state: &mut BudgetState, now: Instant) -> WaiterReplies {
        let mut answers = WaiterReplies::new();
        while let Some(waiter) = state.waiters.pop_front() {
            if waiter.answer.is_closed() {
                continue;
            }
            let Some(answer) = self.decide(state, now, waiter.worst) else {
                state.waiters.push_front(waiter);
                break;
            };
            answers.push((waiter, answer));
        }
        answers
    }

    /// The answer for the next in line, unless it has to wait.
    fn decide(
        &self,
        state: &mut BudgetState,
        now: Instant,
        worst: Nanos,
    ) -> Option<Result<SetAside, Error>> {
        let (spent, limit) = (state.ledger.spent(now), state.limit);
        let is_affordable = affords(state.left(now), worst);
        let has_room = match &state.sharing {
            // What is known here may be out of date, even as to being spent: only the store can say.
            Some(sharing) if !sharing.is_cut_off() => return None,
            _ if !is_affordable => return Some(Err(self.refusal(state, now, worst))),
            Some(sharing)
                if !sharing.may_guess(state.ledger.period())
                    || !sharing.fits_alone(spent, 0, limit) =>
            {
                return Some(Err(out_of_reach(self.name())));
            }
            Some(sharing) => sharing.fits_alone(spent, state.held, limit),
            None => spent + state.held < limit,
        };
        has_room.then(|| Ok(self.grant(state, worst)))
    }

    pub(crate) fn grant(&self, state: &mut BudgetState, worst: Nanos) -> SetAside {
        state.held += worst;
        SetAside {
            budget: self.clone(),
            worst,
            cost: 0,
        }
    }

    pub(crate) fn refusal(&self, state: &mut BudgetState, now: Instant, worst: Nanos) -> Error {
        let spent = BudgetSpent {
            name: Arc::clone(&self.0.name),
            limit: dollars(state.limit),
            left: dollars(state.left(now)),
            worst: dollars(worst),
        };
        let low_enough = state
            .limit
            .saturating_sub(worst.saturating_sub(1) / MOST_OVERDRAFT);
        spent.into_error(state.ledger.falls_below(low_enough).map(|at| at - now))
    }
}

impl BudgetState {
    /// Counts `amount`, which was paid `age` ago.
    fn pay(&mut self, now: Instant, age: Duration, amount: Nanos) {
        self.ledger.add(now, age, amount);
        if let Some(home) = self.home.as_ref().filter(|_| amount > 0) {
            home.write(&self.ledger, now, age, amount);
        }
    }

    pub(crate) fn restore(&mut self, now: Instant, age: Duration, mut amount: Nanos) {
        self.ledger.spent(now);
        if self.ledger.counts(now, age) {
            if let Some(home) = &mut self.home {
                amount = home.claim(&self.ledger, now, age, amount);
            }
            self.pay(now, age, amount);
        }
    }

    pub(crate) fn left(&mut self, now: Instant) -> Nanos {
        self.limit.saturating_sub(self.ledger.spent(now))
    }

    /// Whether no call holds money or waits for it, and a store has heard of all that were paid.
    pub(crate) fn is_at_rest(&self) -> bool {
        let is_reported = self
            .sharing
            .as_deref()
            .is_none_or(SharingState::is_reported);
        self.held == 0 && self.waiters.is_empty() && is_reported
    }
}

/// Whether a call that may cost `worst` is let through with so much `left`.
pub(crate) fn affords(left: Nanos, worst: Nanos) -> bool {
    left > 0 && worst <= left.saturating_mul(MOST_OVERDRAFT)
}

pub(crate) fn deliver(answers: WaiterReplies) {
    for (waiter, answer) in answers {
        let _ = waiter.answer.send(answer);
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Budget");
        fields.field("name", &self.name()).finish_non_exhaustive()
    }
}

/// What is set aside for one call. Dropping it pays `cost` and frees the rest.
pub(crate) struct SetAside {
    budget: Budget,
    pub(crate) worst: Nanos,
    pub(crate) cost: Nanos,
}

impl Drop for SetAside {
    fn drop(&mut self) {
        self.budget.update(|state, now| {
            state.held -= self.worst;
            state.pay(now, Duration::ZERO, self.cost);
            if let Some(sharing) = &mut state.sharing {
                sharing.paid = sharing.paid.saturating_add(self.cost);
            }
        });
    }
}

/// Waits until the store has all that `budget` has paid so far, or fails to answer.
pub(crate) async fn flush(budget: &Budget) -> Result<(), Error> {
    let (paid, mut rounds) = match &lock(&budget.0.state).sharing {
        Some(it) if it.acknowledged < it.paid => (it.paid, it.rounds.subscribe()),
        _ => return Ok(()),
    };
    // A report that is on its way may be older than the last cost, so this can take two rounds.
    while rounds.changed().await.is_ok() {
        match &lock(&budget.0.state).sharing {
            Some(sharing) if sharing.acknowledged >= paid => return Ok(()),
            Some(sharing) if !sharing.is_cut_off() => {}
            _ => break,
        }
    }
    Err(out_of_reach(budget.name()))
}
