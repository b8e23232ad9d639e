//! Keeps a budget in step with the fleet's. Each has a task on the worker's thread.
//!
//! There may be a budget for each of a great many tenants. So one that is at rest talks to Redis only
//! once on each new connection, to learn what is spent and to put back what a restart has lost.
//!
//! Redis keeps the larger of two figures for a slot, so a cost that is added to an old copy would vanish
//! when a better one is put back. After a lost connection each replica therefore first puts back what it
//! saw, and gives the others a moment to do so, before it adds a cost or asks for a call.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::Script;
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower_ai_budget::Budget;
use tower_ai_budget::sharing::{BudgetReport, Outage, SharedBudget, StoreAnswer};

use crate::WhenDown;
use crate::ledger::GUESSED_REPLICAS;
use crate::link::{Link, LinkPhase, LiveLink, ROUND_GAP};

/// Nothing announces that another replica's call has ended, so waiters ask this often.
const ASK_AGAIN: Duration = Duration::from_millis(50);

/// A replica with money set aside renews its lease this often.
const REFRESH: Duration = Duration::from_secs(5);

/// Time for every replica to notice that its connection has dropped, and to make the next.
const PUT_BACK_TIME: Duration = Duration::from_secs(1);

static SYNC: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/budget.lua")));

pub(crate) fn share(live: &Arc<LiveLink>, budget: &Budget) {
    let Some(shared) = SharedBudget::new(budget) else {
        return;
    };
    let key = live.link.settings.key("budget", budget.name());
    // The task keeps the worker alive, so that the last costs are reported after all else is dropped.
    let kept = Arc::clone(live);
    (live.link).spawn(async move { follow(&kept.link, &key, &shared).await });
}

async fn follow(link: &Link, key: &str, shared: &SharedBudget) {
    let mut phase = link.phase.subscribe();
    let _ = phase.wait_for(|it| *it != LinkPhase::Starting).await;
    let mut exchange = BudgetExchange {
        link,
        key,
        id: format!("{}-{:08x}", link.id, fastrand::u32(..)),
        seen: String::new(),
        heard: Vec::new(),
    };
    // The connection on which Redis last heard that nothing is set aside here.
    let (mut at_rest_on, mut is_at_rest) = (None, shared.is_at_rest());
    loop {
        let mut turn = match is_at_rest {
            true => rest(link, shared, at_rest_on).await,
            false => None,
        };
        let connection = *link.reconnected.borrow();
        if let Some(made) = connection.filter(|made| made.elapsed() < PUT_BACK_TIME) {
            exchange.put_back().await;
            drop(turn.take());
            if !shared.is_at_rest() {
                sleep_until(made + PUT_BACK_TIME).await;
            }
        }
        let (is_last, report) = (shared.is_abandoned(), shared.report());
        let holds_nothing = report.held == 0 && report.wanted().next().is_none();
        let answer = exchange.run(&report).await.ok_or_else(|| outage(link));
        drop(turn);
        let has_failed = answer.is_err();
        at_rest_on = (holds_nothing && !has_failed).then_some(connection);
        let has_waiters = shared.conclude(report, answer);
        is_at_rest = shared.is_at_rest();
        let pause = match (has_waiters, has_failed) {
            _ if is_last => return,
            _ if is_at_rest => continue,
            (_, true) => ROUND_GAP,
            (true, _) => ASK_AGAIN,
            (false, _) => REFRESH,
        };
        wait(link, pause, shared.news()).await;
    }
}

/// Waits for `event` or a new connection, for at most `time`.
async fn wait(link: &Link, time: Duration, event: impl Future<Output = ()>) {
    let mut connections = link.reconnected.subscribe();
    tokio::select! {
        _ = timeout(time, event) => {}
        _ = connections.changed() => {}
    }
}

/// Waits for news, or for the budget's turn on a connection that has not heard of it.
async fn rest<'a>(
    link: &'a Link,
    shared: &SharedBudget,
    at_rest_on: Option<Option<Instant>>,
) -> Option<SemaphorePermit<'a>> {
    let is_due = || link.is_attached() && at_rest_on != Some(*link.reconnected.borrow());
    let turn = async {
        // Even a first look waits, so that a key that Redis refuses is not asked for without pause.
        sleep(ROUND_GAP).await;
        while !is_due() && !shared.is_abandoned() {
            wait(link, REFRESH, std::future::pending()).await;
        }
        link.idle_turns.acquire().await.ok()
    };
    tokio::select! {
        turn = turn => turn,
        () = shared.news() => None,
    }
}

fn outage(link: &Link) -> Outage {
    match link.settings.when_down {
        WhenDown::LocalShare => Outage::OneOf(link.replicas().unwrap_or(GUESSED_REPLICAS)),
        WhenDown::Allow => Outage::Alone,
        WhenDown::Reject => Outage::Refuse,
    }
}

struct BudgetExchange<'a> {
    link: &'a Link,
    key: &'a str,
    /// Each `Budget` counts what it has paid from zero, so two of one name in a process must differ.
    id: String,
    /// What Redis last said was spent, as it stores it.
    seen: String,
    /// The figures that it last answered, as they stand with their costs counted.
    heard: Vec<u64>,
}

impl BudgetExchange<'_> {
    async fn send(&self, figures: &[u64]) -> Option<(usize, u64, String)> {
        let mut script = SYNC.key(self.key);
        script.arg(&self.id).arg(&self.seen).arg(figures);
        self.link.run(&script).await.ok()
    }

    async fn put_back(&self) {
        if !self.seen.is_empty() {
            self.send(&self.heard).await;
        }
    }

    async fn run(&mut self, report: &BudgetReport) -> Option<StoreAnswer> {
        let period = u64::try_from(report.period.as_millis()).ok()?;
        let since = u64::try_from(report.since.as_millis()).ok()?;
        let figures = |counted| {
            vec![
                report.limit,
                period,
                report.paid,
                counted,
                report.held,
                since,
            ]
        };
        let mut asked = figures(report.counted);
        asked.extend(report.wanted());
        let (granted, now, list) = self.send(&asked).await?;
        let numbers = list
            .split_whitespace()
            .map(|it| it.parse().unwrap_or(u64::MAX));
        let numbers: Vec<u64> = numbers.collect();
        let spent = numbers.chunks_exact(2).map(|slot| {
            let left = slot[0].saturating_add(period).saturating_sub(now);
            (Duration::from_millis(left), slot[1])
        });
        let spent = spent.collect();
        (self.seen, self.heard) = (list, figures(report.paid));
        Some(StoreAnswer { granted, spent })
    }
}
