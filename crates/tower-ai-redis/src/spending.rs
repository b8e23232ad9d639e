//! Keeps a budget in step with the fleet's. Each has a task on the worker's thread.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::Script;
use tokio::time::timeout;
use tower_ai_budget::Budget;
use tower_ai_budget::sharing::{BudgetReport, Outage, SharedBudget, StoreAnswer};

use crate::WhenDown;
use crate::ledger::GUESSED_REPLICAS;
use crate::link::{Link, LinkPhase, LiveLink, ROUND_GAP};

/// Nothing announces that another replica's call has ended, so waiters ask this often.
const ASK_AGAIN: Duration = Duration::from_millis(50);

/// An idle replica renews its lease, and learns what is left in case Redis goes down.
const REFRESH: Duration = Duration::from_secs(5);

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
    };
    loop {
        let (is_last, report) = (shared.is_abandoned(), shared.report());
        let answer = exchange.run(&report).await.ok_or_else(|| outage(link));
        let has_failed = answer.is_err();
        let pause = match (shared.conclude(report, answer), has_failed) {
            _ if is_last => return,
            (_, true) => ROUND_GAP,
            (true, _) => ASK_AGAIN,
            (false, _) => REFRESH,
        };
        let _ = timeout(pause, shared.news()).await;
    }
}

fn outage(link: &Link) -> Outage {
    match link.settings.when_down {
        WhenDown::LocalShare => Outage::OneOf(link.replicas().unwrap_or(GUESSED_REPLICAS)),
        WhenDown::Allow => Outage::OneOf(1),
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
}

impl BudgetExchange<'_> {
    async fn run(&mut self, report: &BudgetReport) -> Option<StoreAnswer> {
        let period = u64::try_from(report.period.as_millis()).ok()?;
        let mut script = SYNC.key(self.key);
        let figures = [
            report.limit,
            period,
            report.paid,
            report.counted,
            report.held,
        ];
        let figures: Vec<_> = figures.into_iter().chain(report.wanted()).collect();
        script.arg(&self.id).arg(&self.seen).arg(figures);
        let (granted, now, list): (usize, u64, String) = self.link.run(&script).await.ok()?;
        let numbers = list
            .split_whitespace()
            .map(|it| it.parse().unwrap_or(u64::MAX));
        let numbers: Vec<u64> = numbers.collect();
        let spent = numbers.chunks_exact(2).map(|slot| {
            let left = slot[0].saturating_add(period).saturating_sub(now);
            (Duration::from_millis(left), slot[1])
        });
        let spent = spent.collect();
        self.seen = list;
        Some(StoreAnswer { granted, spent })
    }
}
