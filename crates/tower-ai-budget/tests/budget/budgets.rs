use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, advance};
use tower::ServiceExt;
use tower_ai_budget::{Budget, BudgetSpent, Deadline, Error, Period, Rejection};

use crate::{DAY, Job, SECOND, job, paying};

async fn pay(budget: &Budget, dollars: f64) -> Result<(), Error> {
    budget.charge(dollars).reserve().await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn a_thousand_calls_at_once_use_it_all_and_overspend_by_at_most_one() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (limit, dearest) = (1.0 + random.f64() * 4.0, 0.1 + random.f64());
        let budget = Budget::new("team", limit, DAY).unwrap();
        let service = paying({
            let budget = budget.clone();
            move |worst| budget.charge(worst)
        });
        let calls = (0..1000).map(|_| {
            let worst = random.f64() * dearest;
            let takes = Duration::from_millis(random.u64(1..500));
            service.clone().oneshot(Job {
                takes,
                ..job(worst, worst * random.f64())
            })
        });
        let mut billed = 0.0;
        for result in join_all(calls).await {
            match result {
                Ok(outcome) => billed += outcome.usage().unwrap().cost.unwrap(),
                Err(error) => assert!(error.downcast_ref::<BudgetSpent>().is_some(), "{error}"),
            }
        }
        assert!(
            (limit..limit + dearest).contains(&billed),
            "{billed} of {limit}"
        );
        let status = budget.status();
        assert!((status.spent - billed).abs() < 1e-6 && status.reserved == 0.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_blocked_only_by_reservations_waits_until_its_deadline() {
    let budget = Budget::new("team", 1.0, DAY).unwrap();
    let (hold, start) = (budget.charge(1.0).reserve().await.unwrap(), Instant::now());
    let error = Deadline::after(5 * SECOND)
        .scope(pay(&budget, 0.1))
        .await
        .unwrap_err();
    assert_eq!(
        (error.rejection(), start.elapsed()),
        (Some(Rejection::QueueFull), 5 * SECOND)
    );

    // A waiter that nobody polls holds up nobody, and gives its share back when dropped.
    let mut forgotten = Box::pin(pay(&budget, 0.3));
    assert!((&mut forgotten).now_or_never().is_none());
    let (second, ()) = tokio::join!(pay(&budget, 0.25), async { hold.settle(0.25) });
    second.unwrap();
    drop(forgotten);
    assert_eq!(
        (budget.status().spent, budget.status().reserved),
        (0.5, 0.0)
    );
}

#[tokio::test(start_paused = true)]
async fn each_cost_counts_for_one_period_and_the_refusal_says_when_it_ends() {
    let budget = Budget::new("team", 200.0, 30 * DAY).unwrap();
    pay(&budget, 150.0).await.unwrap();
    advance(9 * DAY).await;
    pay(&budget, 50.0).await.unwrap();
    let error = pay(&budget, 1.0).await.unwrap_err();
    let wait = error.retry_after().unwrap();
    assert_eq!(wait, 21 * DAY + 30 * DAY / 200);
    assert_eq!(error.to_string(), "the `team` budget of $200 is spent");
    assert!(!error.outcome().is_retryable());
    advance(wait - SECOND).await;
    pay(&budget, 1.0).await.unwrap_err();
    advance(SECOND).await;
    pay(&budget, 1.0).await.unwrap();
    assert_eq!(budget.status().spent, 51.0);
}

#[tokio::test(start_paused = true)]
async fn restored_costs_keep_their_age_through_a_change_of_period() {
    let budget = Budget::new("team", 10.0, 30 * DAY).unwrap();
    for (days, dollars) in [
        (2, 1.0),
        (31, 8.0),
        (20, 2.0),
        (0, f64::NAN),
        (0, -3.0),
        (9, 4.0),
    ] {
        budget.restore(SystemTime::now() - days * DAY, dollars);
    }
    assert_eq!(budget.status().spent, 7.0);
    budget.set_limit(5.0, 10 * DAY).unwrap();
    assert_eq!(budget.status().spent, 5.0);
    pay(&budget, 0.1).await.unwrap_err();
    advance(2 * DAY).await;
    assert_eq!(budget.status().spent, 1.0);
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    for (dollars, per, setting) in [
        (f64::NAN, DAY, "dollars"),
        (-1.0, DAY, "dollars"),
        (f64::INFINITY, DAY, "dollars"),
        (1.0, Duration::ZERO, "per"),
        (1.0, Duration::MAX, "per"),
    ] {
        assert_eq!(
            Budget::new("team", dollars, per).unwrap_err().setting(),
            setting
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_of_over_ten_times_what_is_left_is_refused_until_enough_has_aged_out() {
    let budget = Budget::new("team", 10.0, 10 * DAY).unwrap();
    pay(&budget, 4.0).await.unwrap();
    advance(DAY).await;
    pay(&budget, 5.0).await.unwrap();
    budget.charge(10.0).reserve().await.unwrap().settle(0.0);
    for (worst, days) in [
        (10.01, Some(9)),
        (50.0, Some(9)),
        (50.01, Some(10)),
        (100.01, None),
    ] {
        let error = pay(&budget, worst).await.unwrap_err();
        assert_eq!(error.downcast_ref::<BudgetSpent>().unwrap().left, 1.0);
        assert_eq!(
            error.retry_after().map(|it| it.as_secs() / DAY.as_secs()),
            days
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_month_s_budget_counts_only_what_was_paid_in_that_month() {
    let budget = Budget::new("team", 1.0, Period::Month).unwrap();
    budget.restore(SystemTime::now() - 32 * DAY, 0.5);
    pay(&budget, 1.0).await.unwrap();
    let month_left = pay(&budget, 0.1).await.unwrap_err().retry_after().unwrap();
    assert!(month_left <= budget.status().period && budget.status().spent == 1.0);

    let rolling = Budget::new("team", 1.0, 90 * DAY).unwrap();
    pay(&rolling, 0.25).await.unwrap();
    advance(month_left + 2 * DAY).await;
    assert_eq!(budget.status().spent, 0.0);
    pay(&rolling, 0.5).await.unwrap();
    rolling.set_limit(1.0, Period::Month).unwrap();
    assert_eq!(rolling.status().spent, 0.5);
}
