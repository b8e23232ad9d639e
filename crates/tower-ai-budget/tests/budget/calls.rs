use tokio::time::timeout;
use tower::{Layer, ServiceExt, service_fn};
use tower_ai_budget::{Budget, Error, Outcome, OverCap, Purse, SpendLayer, Usage, Verdict};

use crate::{DAY, Job, SECOND, job, paying};

#[tokio::test(start_paused = true)]
async fn a_call_pays_its_stated_cost_or_else_its_worst_case_if_it_may_be_billed() {
    let ending = |outcome| Job {
        outcome,
        ..job(0.5, 0.0)
    };
    for (job, paid) in [
        (job(0.5, 0.125), 0.125),
        (job(0.5, 0.75), 0.75),
        (job(0.5, f64::NAN), 0.5),
        (ending(Verdict::Success.into()), 0.5),
        (ending(Verdict::Transient.into()), 0.5),
        (ending(Outcome::new(Verdict::Transient).unsent()), 0.0),
        (ending(Verdict::Throttled.into()), 0.0),
        (ending(Verdict::Invalid.into()), 0.0),
        (
            Job {
                takes: DAY,
                ..job(0.5, 0.125)
            },
            0.5,
        ),
        (job(f64::NAN, 0.125), 0.0),
    ] {
        let budget = Budget::new("team", 1.0, DAY).unwrap();
        let payer = budget.clone();
        let call = paying(move |worst| payer.charge(worst)).oneshot(job);
        let _ = timeout(2 * SECOND, call).await;
        let status = budget.status();
        assert_eq!(
            (status.spent, status.reserved),
            (paid, 0.0),
            "{:?}",
            job.outcome
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cap_covers_all_of_a_request_s_calls() {
    let purse = Purse::new(Some(1.0), None);
    let service = paying(move |worst| purse.charge(worst));
    for _ in 0..3 {
        let _ = service.clone().oneshot(job(0.5, 0.25)).await.unwrap();
    }
    let error = service.oneshot(job(0.5, 0.25)).await.unwrap_err();
    let refusal = error.downcast_ref::<OverCap>().unwrap();
    assert_eq!(
        (refusal.worst, refusal.left, error.verdict()),
        (0.5, 0.25, Verdict::Unfit)
    );
}

#[tokio::test(start_paused = true)]
async fn an_estimate_is_charged_to_the_budget_and_the_worst_case_to_the_cap() {
    let budget = Budget::new("team", 10.0, DAY).unwrap();
    let purse = Purse::new(Some(1.0), Some(budget.clone()));
    let mut estimate = Usage::default();
    (estimate.cost, estimate.is_estimate) = (Some(0.125), true);
    drop(
        purse
            .charge(0.75)
            .billed_by(move || estimate)
            .reserve()
            .await,
    );
    let error = purse.charge(0.75).reserve().await.unwrap_err();
    assert_eq!(error.downcast_ref::<OverCap>().unwrap().left, 0.25);
    assert_eq!(budget.status().spent, 0.125);
}

#[tokio::test(start_paused = true)]
async fn a_request_keeps_its_share_after_a_free_failure_unless_its_own_rival_waits_for_it() {
    let budget = Budget::new("team", 1.0, DAY).unwrap();
    let purse = Purse::new(None, Some(budget.clone()));
    purse.prepay(&[1.0]).await.unwrap();
    purse.charge(1.0).reserve().await.unwrap().settle(0.0);
    assert_eq!(budget.status().reserved, 1.0);

    let leader = purse.charge(1.0).reserve().await.unwrap();
    let (rival, ()) =
        tokio::join!(biased; purse.charge(1.0).reserve(), async { leader.settle(0.0) });
    rival.unwrap().settle(0.0);
    drop(purse);
    assert_eq!(
        (budget.status().spent, budget.status().reserved),
        (0.0, 0.0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_worst_case_that_equals_what_is_left_fits_despite_rounding() {
    let purse = Purse::new(Some(0.3), None);
    for _ in 0..3 {
        drop(purse.charge(0.1).reserve().await.unwrap());
    }
    purse.charge(1e-6).reserve().await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn prepaying_sets_aside_no_more_than_the_cap_and_the_first_call_uses_it() {
    let budget = Budget::new("team", 0.5, DAY).unwrap();
    let purse = Purse::new(Some(0.5), Some(budget.clone()));
    purse.prepay(&[4.0]).await.unwrap();
    assert!((budget.status().reserved - 0.5).abs() < 1e-6);
    purse.charge(0.5).reserve().await.unwrap().settle(0.125);
    let status = budget.status();
    assert_eq!((status.spent, status.reserved), (0.125, 0.0));
}

#[tokio::test(start_paused = true)]
async fn prepaying_for_a_call_with_no_price_keeps_nobody_waiting() {
    for worst in [f64::INFINITY, f64::NAN, -1.0] {
        let budget = Budget::new("team", 1.0, DAY).unwrap();
        let purse = Purse::new(None, Some(budget.clone()));
        purse.prepay(&[worst]).await.unwrap();
        assert_eq!(budget.status().reserved, 0.0, "{worst}");
        budget.charge(0.5).reserve().await.unwrap().settle(0.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_dearer_than_what_was_prepaid_sets_its_own_worst_case_aside() {
    let budget = Budget::new("team", 10.0, DAY).unwrap();
    let purse = Purse::new(None, Some(budget.clone()));
    purse.prepay(&[1.0]).await.unwrap();
    let _hold = purse.charge(2.0).reserve().await.unwrap();
    assert_eq!(budget.status().reserved, 2.0);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_names_the_last_failure_that_spent_the_cap() {
    let purse = Purse::new(Some(1.0), None);
    let layer = SpendLayer::new(move |job: &(f64, _, _)| Some(purse.charge(job.0)));
    let service = layer.layer(service_fn(
        async |(_, verdict, message): (_, Verdict, &str)| {
            Err::<(), _>(Error::new(verdict, message))
        },
    ));
    for job in [
        (0.25, Verdict::Transient, "first"),
        (0.25, Verdict::Transient, "second"),
        (0.25, Verdict::Throttled, "free"),
    ] {
        service.clone().oneshot(job).await.unwrap_err();
    }
    let refused = service.oneshot((0.75, Verdict::Transient, "unsent"));
    let message = refused.await.unwrap_err().to_string();
    assert!(message.ends_with("may be billed: second"), "{message}");
}
