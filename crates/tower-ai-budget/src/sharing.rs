//! How `tower-ai-redis` keeps a budget in step with other processes. This is no public API.
//!
//! While the store answers, it alone lets calls go. Its task takes a [`BudgetReport`] of what was paid,
//! what is set aside and who waits, and brings back how many may go and all that is spent. One
//! round trip thus serves a batch of callers, and none of them has to run for another to go.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tower_ai_core::Error;
use tower_ai_core::kit::{after, lock};

use crate::budget::{BudgetWaiter, WaiterReplies, affords, deliver};
use crate::ledger::{Nanos, SpendLog};
use crate::refusal::out_of_reach;
use crate::{Budget, Period};

/// How many waiters one report speaks for.
const BATCH: usize = 256;

pub(crate) struct SharingState {
    pub(crate) news: Arc<Notify>,
    /// All that this process has ever paid, and how much of that the store is known to have.
    pub(crate) paid: Nanos,
    acknowledged: Nanos,
    outage: Option<Outage>,
    /// Whether the store has ever said what is spent.
    is_informed: bool,
    /// Changes each time that the store has answered a report, or has failed to.
    rounds: watch::Sender<()>,
}

/// What a process does while the store does not answer.
#[derive(Clone, Copy, Debug)]
pub enum Outage {
    /// It spends as if this many processes were doing the same.
    OneOf(u32),
    /// It spends as if it were alone, even of a budget that it knows nothing of.
    Alone,
    /// It refuses every call.
    Refuse,
}

impl SharingState {
    pub(crate) fn is_cut_off(&self) -> bool {
        self.outage.is_some()
    }

    pub(crate) fn is_reported(&self) -> bool {
        self.acknowledged == self.paid
    }

    /// Whether it may spend without the store. If it could take a long budget for unspent, each restart
    /// during an outage would bring a fresh one.
    pub(crate) fn may_guess(&self, period: Period) -> bool {
        self.is_informed || !period.is_long() || matches!(self.outage, Some(Outage::Alone))
    }

    /// Whether there is room if every other process has paid and set aside as much as this one.
    pub(crate) fn fits_alone(&self, spent: Nanos, held: Nanos, limit: Nanos) -> bool {
        let processes = match self.outage {
            Some(Outage::OneOf(processes)) => processes,
            Some(Outage::Alone) => 1,
            _ => return false,
        };
        let others = u128::from(processes.saturating_sub(1));
        let unreported = u128::from(self.unreported(spent));
        u128::from(spent) + unreported * others + u128::from(held) * (others + 1) < limit.into()
    }

    /// In a long outage, some of it has aged out of `spent`.
    fn unreported(&self, spent: Nanos) -> Nanos {
        (self.paid - self.acknowledged).min(spent)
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

/// The store's end of a budget.
#[derive(Debug)]
pub struct SharedBudget {
    budget: Budget,
    news: Arc<Notify>,
}

/// What to tell the store, in billionths of a dollar. Telling it twice does no harm.
pub struct BudgetReport {
    /// What may be spent in a period.
    pub limit: u64,
    /// How long each cost counts.
    pub period: Duration,
    /// The start of the month, counted from 1970, if no earlier cost counts. Otherwise zero.
    pub since: Duration,
    /// All that this process has ever paid.
    pub paid: u64,
    /// How much of that needs no counting, even if the store has forgotten this process.
    pub counted: u64,
    /// What it has set aside.
    pub held: u64,
    waiters: Vec<BudgetWaiter>,
}

tower_ai_core::opaque_debug!(BudgetReport);

impl BudgetReport {
    /// The worst cases of the calls that wait, in order.
    pub fn wanted(&self) -> impl Iterator<Item = u64> {
        self.waiters.iter().map(|waiter| waiter.worst)
    }
}

/// What the store said.
#[derive(Debug)]
pub struct StoreAnswer {
    /// How many of the waiters may go.
    pub granted: usize,
    /// What is spent, and for how long each part still counts. The soonest to expire is first.
    pub spent: Vec<(Duration, u64)>,
}

impl SharedBudget {
    /// Hands `budget` over to a store, unless one has it already.
    pub fn new(budget: &Budget) -> Option<Self> {
        let (mut state, news) = (lock(&budget.0.state), Arc::<Notify>::default());
        state.sharing.is_none().then(|| {
            state.sharing = Some(Box::new(SharingState {
                news: Arc::clone(&news),
                paid: 0,
                acknowledged: 0,
                outage: None,
                is_informed: false,
                rounds: watch::Sender::new(()),
            }));
            let budget = budget.clone();
            Self { budget, news }
        })
    }

    /// Waits until there may be something new to report.
    pub async fn news(&self) {
        self.news.notified().await;
    }

    /// Whether nobody else has the budget, so that the next report is the last.
    pub fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.budget.0) == 1
    }

    /// Whether no call holds money or waits for it, and the store has heard of all that were paid.
    pub fn is_at_rest(&self) -> bool {
        lock(&self.budget.0.state).is_at_rest()
    }

    /// Takes the first waiters out of the line, until [`conclude`](Self::conclude).
    pub fn report(&self) -> BudgetReport {
        let state = &mut *lock(&self.budget.0.state);
        let spent = state.ledger.spent(Instant::now());
        let (paid, unreported) = (state.sharing.as_ref())
            .map_or((0, 0), |sharing| (sharing.paid, sharing.unreported(spent)));
        let waiters = std::iter::from_fn(|| state.waiters.pop_front());
        let waiters = waiters.filter(|waiter| !waiter.answer.is_closed());
        let waiters = waiters.take(BATCH).collect();
        BudgetReport {
            limit: state.limit,
            period: state.ledger.period().log_length(),
            since: state.ledger.month.map_or(Duration::ZERO, |it| it.began),
            paid,
            counted: paid - unreported,
            held: state.held,
            waiters,
        }
    }

    /// Acts on the store's answer to `report`, or on its silence. Says whether anyone still waits.
    pub fn conclude(&self, report: BudgetReport, answer: Result<StoreAnswer, Outage>) -> bool {
        let (budget, now) = (&self.budget, Instant::now());
        let mut guard = lock(&budget.0.state);
        let state = &mut *guard;
        let (mut asked, mut answers) = (report.waiters, WaiterReplies::new());
        if let Some(sharing) = &mut state.sharing {
            sharing.outage = answer.as_ref().err().copied();
            sharing.rounds.send_replace(());
            if let Ok(StoreAnswer { granted, spent }) = answer {
                (sharing.acknowledged, sharing.is_informed) = (report.paid, true);
                state.ledger = SpendLog::new(now, state.ledger.period());
                for (left, amount) in spent {
                    state.ledger.push(after(now, left), amount);
                }
                let paid_since = sharing.paid - report.paid;
                state.ledger.add(now, Duration::ZERO, paid_since);
                let (left, has_more) = (state.left(now), !state.waiters.is_empty());
                let all: Vec<_> = asked.drain(..).chain(state.waiters.drain(..)).collect();
                for (place, waiter) in all.into_iter().enumerate() {
                    let answer = match affords(left, waiter.worst) {
                        true if place < granted => Ok(budget.grant(state, waiter.worst)),
                        true => {
                            asked.push(waiter);
                            continue;
                        }
                        false => Err(budget.refusal(state, now, waiter.worst)),
                    };
                    // The store holds money for a call that it granted, until it hears otherwise.
                    if place < granted && (has_more || answer.is_err()) {
                        self.news.notify_one();
                    }
                    answers.push((waiter, answer));
                }
            }
        }
        asked
            .into_iter()
            .rev()
            .for_each(|it| state.waiters.push_front(it));
        answers.extend(budget.serve(state, now));
        let has_waiters = !state.waiters.is_empty();
        drop(guard);
        deliver(answers);
        has_waiters
    }
}
