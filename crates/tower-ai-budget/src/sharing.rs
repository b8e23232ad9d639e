//! How `tower-ai-redis` keeps a budget in step with other processes. This is no public API.
//!
//! While the store answers, it alone lets calls go. Its task takes a [`BudgetReport`] of what was paid,
//! what is set aside and who waits, and brings back how many may go and all that is spent. One
//! round trip thus serves a batch of callers, and none of them has to run for another to go.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tower_ai_core::kit::{after, lock};

use crate::Budget;
use crate::budget::{BudgetWaiter, WaiterReplies, affords, deliver};
use crate::ledger::SpendLog;
pub use crate::store_state::Outage;
use crate::store_state::SharingState;

/// How many waiters one report speaks for.
const BATCH: usize = 256;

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
