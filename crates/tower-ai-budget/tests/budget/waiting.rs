use tokio::time::Instant;
use tower_ai_budget::Budget;

use crate::SECOND;

#[tokio::test(start_paused = true)]
async fn a_waiter_goes_when_a_cost_ages_out_though_no_call_ends() {
    let (budget, start) = (
        Budget::new("team", 1.0, 10 * SECOND).unwrap(),
        Instant::now(),
    );
    drop(budget.charge(0.5).reserve().await.unwrap());
    let _long_call = budget.charge(0.5).reserve().await.unwrap();
    drop(budget.charge(0.1).reserve().await.unwrap());
    assert_eq!(start.elapsed(), 10 * SECOND + SECOND / 20);
}

#[tokio::test(start_paused = true)]
async fn so_it_does_if_the_cost_was_paid_while_it_waited() {
    let (budget, start) = (
        Budget::new("team", 1.0, 10 * SECOND).unwrap(),
        Instant::now(),
    );
    let short_call = budget.charge(0.5).reserve().await.unwrap();
    let _long_call = budget.charge(0.5).reserve().await.unwrap();
    let (waiter, ()) = tokio::join!(budget.charge(0.1).reserve(), async {
        tokio::time::sleep(3 * SECOND).await;
        drop(short_call);
    });
    drop(waiter.unwrap());
    assert_eq!(start.elapsed(), 13 * SECOND + SECOND / 20);
}
