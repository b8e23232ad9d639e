//! Waiting for a store to hear of the last costs. The test plays the store.

use std::pin::pin;

use futures_util::FutureExt;
use tower_ai_budget::Budget;
use tower_ai_budget::sharing::{SharedBudget, StoreAnswer};

use crate::DAY;

#[tokio::test(start_paused = true)]
async fn a_flush_outlasts_a_report_that_left_before_the_last_cost() {
    let budget = Budget::new("team", 1.0, DAY).unwrap();
    let hold = budget.charge(0.5).reserve().await.unwrap();
    let store = SharedBudget::new(&budget).unwrap();
    let answer = |report| {
        let (granted, spent) = (0, Vec::new());
        store.conclude(report, Ok(StoreAnswer { granted, spent }));
    };
    let early = store.report();
    hold.settle(0.25);

    let mut flush = pin!(budget.flush());
    assert!((&mut flush).now_or_never().is_none());
    answer(early);
    assert!((&mut flush).now_or_never().is_none());
    answer(store.report());
    flush.now_or_never().unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_is_not_shared_has_nothing_to_flush() {
    let budget = Budget::new("team", 1.0, DAY).unwrap();
    budget.charge(0.5).reserve().await.unwrap().settle(0.25);
    budget.flush().now_or_never().unwrap().unwrap();
}
