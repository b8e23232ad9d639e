use std::future::ready;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::advance;
use tower::{Layer, ServiceExt};
use tower_ai_core::Context;
use tower_ai_retry::{Backoff, RetryLayer, RetryPolicy, RetryPolicyBuilder, Verdict};

use crate::script::{DOWN, HANG, OK, Script, Step, throttled};
use crate::{MS, exact, retry, secs, timed};

/// Retries at once, for as long as the budget pays.
fn greedy(ratio: f64, reserve: u32) -> RetryPolicyBuilder {
    let builder = exact().max_attempts(1000).budget(ratio, reserve);
    builder.backoff(Backoff::constant(secs(0)))
}

/// How many retries one request to a dead service gets.
async fn drain(layer: &RetryLayer) -> usize {
    let script = Script::new([DOWN]);
    script.through(layer).await.unwrap_err();
    script.calls() - 1
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_requests_into_an_outage_send_a_tenth_more_plus_the_reserve() {
    for gap in [secs(0), MS, secs(1)] {
        let (script, layer) = (Script::new([DOWN]), RetryLayer::new());
        let mut requests = JoinSet::new();
        for _ in 0..10_000 {
            requests.spawn(layer.layer(script.clone()).oneshot(()));
            advance(gap).await;
        }
        requests.join_all().await;
        // The first request's credit finds the reserve full.
        assert_eq!(script.calls(), 11_009, "{gap:?} apart");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_threads_spend_exactly_the_budget() {
    let script = Script::new([DOWN]);
    let service = retry(greedy(0.0, 500)).layer(script.clone());
    let requests: JoinSet<_> = (0..1000).map(|_| service.clone().oneshot(())).collect();
    requests.join_all().await;
    assert_eq!(script.calls(), 1500);
}

#[tokio::test(start_paused = true)]
async fn nested_layers_keep_to_the_budget_whether_or_not_they_share_it() {
    let shared = retry(exact());
    for layers in [(retry(exact()), retry(exact())), (shared.clone(), shared)] {
        let script = Script::new([DOWN]);
        join_all((0..1000).map(|_| script.through(&layers))).await;
        assert_eq!(script.calls(), 1109);
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_budget_an_outage_is_multiplied() {
    let (script, layer) = (Script::new([DOWN]), retry(exact().no_budget()));
    join_all((0..100).map(|_| script.through(&layer))).await;
    assert_eq!(script.calls(), 300);
}

#[tokio::test(start_paused = true)]
async fn one_services_outage_leaves_anothers_blip_retried() {
    let (a, b, outage) = (RetryLayer::new(), RetryLayer::new(), Script::new([DOWN]));
    join_all((0..100).map(|_| outage.through(&a))).await;
    drain(&a).await;
    let (result, elapsed) = timed(Script::new([DOWN, OK]).through(&a)).await;
    assert_eq!((result.is_ok(), elapsed), (false, secs(0)));
    assert_eq!(Script::new([DOWN, OK]).through(&b).await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn healthy_traffic_refills_the_reserve_and_saves_no_more() {
    let policy = greedy(0.1, 5).build().unwrap();
    let layer = RetryLayer::new().policy(policy.clone());
    assert_eq!(drain(&layer).await, 5);
    for (successes, retries) in [(28, 2), (19, 2), (1000, 5)] {
        for _ in 0..successes {
            policy.run(|| ready(Ok::<_, &str>(()))).await.unwrap();
        }
        assert_eq!(drain(&layer).await, retries);
    }
}

#[tokio::test(start_paused = true)]
async fn the_reserve_regains_one_retry_for_ten_quiet_seconds() {
    let layer = retry(greedy(0.0, 5));
    assert_eq!(drain(&layer).await, 5);
    for (quiet, retries) in [
        (secs(10) - MS, 0),
        (secs(10) - MS, 0),
        (secs(10), 1),
        (secs(39), 3),
        (secs(3600), 5),
    ] {
        advance(quiet).await;
        assert_eq!(drain(&layer).await, retries, "after {quiet:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_reserve_the_ratio_is_paid_in_full() {
    for (ratio, retries) in [(0.0, 0), (0.1, 10), (0.3, 30), (1.0, 100), (2.5, 250)] {
        let (script, layer) = (Script::new([DOWN]), retry(greedy(ratio, 0)));
        for _ in 0..100 {
            script.through(&layer).await.unwrap_err();
        }
        assert_eq!(script.calls() - 100, retries, "at {ratio}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_reserve_healthy_traffic_saves_one_retry() {
    for ratio in [0.1, 1.0] {
        let (script, layer) = (Script::new([OK]), retry(greedy(ratio, 0)));
        join_all((0..100).map(|_| script.through(&layer))).await;
        assert_eq!(drain(&layer).await, 1, "at {ratio}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_is_not_made_is_not_paid_for() {
    let layer = retry(greedy(0.0, 5));
    for step in [throttled(secs(3600)), Step::new(Verdict::Invalid.into())] {
        Script::new([step]).through(&layer).await.unwrap_err();
    }
    assert_eq!(drain(&layer).await, 5);
}

/// The default budget, with retries at once for as long as it pays.
fn unset() -> (RetryPolicy, RetryLayer) {
    let builder = exact().max_attempts(1000);
    let policy = builder.backoff(Backoff::constant(secs(0))).build().unwrap();
    (policy.clone(), RetryLayer::new().policy(policy))
}

async fn succeed(layer: &RetryLayer, requests: usize) {
    for _ in 0..requests {
        Script::new([OK]).through(layer).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn the_default_budget_gives_back_all_the_retries_of_a_request_that_ends_well() {
    let (_, layer) = unset();
    for _ in 0..20 {
        let script = Script::new([DOWN, DOWN, DOWN, OK]);
        script.through(&layer).await.unwrap();
    }
    assert_eq!(drain(&layer).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_rescue_earns_the_default_budget_two_more_retries() {
    let (_, layer) = unset();
    drain(&layer).await;
    succeed(&layer, 10).await;
    Script::new([DOWN, OK]).through(&layer).await.unwrap();
    assert_eq!(drain(&layer).await, 1 + 2);
}

#[tokio::test(start_paused = true)]
async fn the_default_budget_saves_a_tenth_of_each_request_up_to_a_quarter_of_the_last_minutes() {
    let (_, layer) = unset();
    succeed(&layer, 1000).await;
    assert!((105..=110).contains(&drain(&layer).await));

    // Five minutes at ten requests a second earn 300.
    let (_, layer) = unset();
    for _ in 0..300 {
        succeed(&layer, 10).await;
        advance(secs(1)).await;
    }
    assert!((140..=165).contains(&drain(&layer).await));
}

#[tokio::test(start_paused = true)]
async fn what_the_default_budget_saved_lapses_with_its_traffic() {
    let (policy, layer) = unset();
    succeed(&layer, 1000).await;
    assert!(policy.status().budget_left > Some(100));
    advance(secs(600)).await;
    assert_eq!(drain(&layer).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_hangs_credits_the_default_budget() {
    let (_, layer) = unset();
    drain(&layer).await;
    for _ in 0..30 {
        assert!(Script::new([HANG]).through(&layer).now_or_never().is_none());
    }
    assert_eq!(drain(&layer).await, 3);
}

#[tokio::test(start_paused = true)]
async fn the_layers_beneath_are_told_whether_the_budget_could_pay_for_a_retry() {
    for (builder, expected) in [
        (exact().budget(0.0, 0), 0),
        (exact().budget(0.0, 1), 2),
        (exact().no_budget(), 2),
        (exact().max_attempts(99), 15),
    ] {
        let told = tower::service_fn(|()| ready(Ok::<_, &str>(Context::current().retries_left())));
        assert_eq!(
            retry(builder).layer(told).oneshot(()).await.unwrap(),
            expected
        );
    }
}
