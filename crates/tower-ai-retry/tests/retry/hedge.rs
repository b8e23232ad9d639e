use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use tower::limit::ConcurrencyLimitLayer;
use tower::{Layer, Service};
use tower_ai_retry::{DynError, HedgeDelay, HedgeLayer, Outcome, Rejection, Verdict};

use crate::script::{DOWN, HANG, OK, Script, Step, rejected, throttled};
use crate::{MS, exact, retry, secs, timed};

fn hedge() -> HedgeLayer {
    HedgeLayer::new(secs(1))
}

fn at_percentile(percentile: f64) -> HedgeLayer {
    let delay = HedgeDelay::percentile(percentile, secs(60)).unwrap();
    HedgeLayer::new(delay).policy(exact().no_budget().build().unwrap())
}

/// Shows `layer` calls that all start now and take these many milliseconds.
async fn observe(layer: &HedgeLayer, step: Step, millis: impl IntoIterator<Item = u32>) {
    let call = |n| async move { Script::new([step.after(MS * n)]).through(layer).await };
    join_all(millis.into_iter().map(call)).await;
}

/// How long `layer` waits before it hedges. The call fails, so it does not count as a sample.
async fn delay(layer: &HedgeLayer) -> Duration {
    let script = Script::new([DOWN.after(secs(100)), DOWN]);
    script.through(layer).await.unwrap_err();
    script.times()[1]
}

#[track_caller]
fn assert_rounded_up(delay: Duration, exact: Duration) {
    assert!((exact..=exact.mul_f64(1.1)).contains(&delay), "{delay:?}");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_ends_within_the_delay_is_not_hedged() {
    for step in [OK, OK.after(secs(1)), DOWN.after(secs(1) - MS)] {
        let script = Script::new([step]);
        let _ = script.through(hedge()).await;
        assert_eq!(script.calls(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_good_answer_wins_and_the_loser_is_cancelled_at_once() {
    for (steps, winner, took) in [
        ([HANG, OK.after(secs(2))], 2, 3),
        ([OK.after(secs(9)), HANG], 1, 9),
        ([DOWN.after(secs(2)), OK.after(secs(4))], 2, 5),
        ([OK.after(secs(9)), DOWN], 1, 9),
    ] {
        let script = Script::new(steps);
        let mut future = pin!(hedge().layer(script.clone()).call(()));
        let (result, elapsed) = timed(&mut future).await;
        assert_eq!((result.unwrap(), elapsed), (winner, secs(took)));
        assert_eq!(script.times(), [0, 1].map(secs));
        assert_eq!(script.in_flight(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_hangs_up_cancels_both_calls() {
    let script = Script::new([HANG]);
    let mut future = Box::pin(script.through(hedge()));
    let waited = tokio::time::timeout(secs(60), &mut future).await;
    assert_eq!((waited.is_err(), script.in_flight()), (true, 2));
    drop(future);
    assert_eq!(script.in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_reply_judged_a_failure_does_not_win() {
    let first_only = |result: Result<&usize, &DynError>| match result {
        Ok(1) => Verdict::Success,
        _ => Verdict::Transient,
    };
    let script = Script::new([OK.after(secs(9)), OK]);
    let result = script.through(hedge().classifier(first_only)).await;
    assert_eq!((result.unwrap(), script.calls()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn when_both_fail_the_caller_gets_the_more_telling_error_and_both_attempts() {
    let refusal = rejected(Rejection::QuotaSpent, secs(50));
    let unsent = Step::new(Outcome::new(Verdict::Transient).unsent());
    let invalid = Step::new(Verdict::Invalid.into());
    for (earlier, later, kept) in [
        (DOWN, DOWN, "call 2"),
        (DOWN, unsent, "call 2"),
        (DOWN, refusal, "call 1"),
        (refusal, DOWN, "call 2"),
        (throttled(secs(20)), DOWN, "call 1"),
        (throttled(secs(20)), throttled(secs(20)), "call 2"),
        (throttled(secs(20)), invalid, "call 2"),
    ] {
        let script = Script::new([earlier.after(secs(2)), later.after(secs(2))]);
        let error = script.through(hedge()).await.unwrap_err();
        assert_eq!((&*error.to_string(), error.attempts().len()), (kept, 2));
        assert!(error.outcome().was_sent());
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_above_obeys_the_hint_that_either_call_got() {
    let script = Script::new([DOWN.after(secs(2)), throttled(secs(20)), OK]);
    script.through((retry(exact()), hedge())).await.unwrap();
    assert_eq!(script.times(), [0, 1, 22].map(secs));
}

#[tokio::test(start_paused = true)]
async fn a_hedge_still_waiting_for_room_is_neither_sent_nor_paid_for_once_the_first_call_ends() {
    let layer = hedge().policy(exact().budget(0.0, 1).build().unwrap());
    let script = Script::new([throttled(secs(20)).after(secs(2)), OK]);
    let result = script
        .through((&layer, ConcurrencyLimitLayer::new(1)))
        .await;
    assert_eq!(result.unwrap_err().retry_after(), Some(secs(20)));
    assert_eq!(script.calls(), 1);
    assert_eq!(delay(&layer).await, secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_turns_slow_gets_a_tenth_more_calls_plus_the_reserve() {
    let (script, layer) = (Script::new([OK.after(secs(2))]), hedge());
    for _ in 0..1000 {
        script.through(&layer).await.unwrap();
    }
    assert_eq!(script.calls(), 1109);
}

#[tokio::test(start_paused = true)]
async fn hedges_and_retries_share_one_budget_that_each_request_feeds_once() {
    let policy = exact().build().unwrap();
    let layers = (
        retry(exact()).policy(policy.clone()),
        hedge().policy(policy),
    );
    let script = Script::new([DOWN.after(secs(2))]);
    for _ in 0..1000 {
        script.through(&layers).await.unwrap_err();
    }
    assert_eq!(script.calls(), 1109);
}

#[tokio::test(start_paused = true)]
async fn a_percentile_replaces_the_initial_delay_after_twenty_successes() {
    for (percentile, millis) in [(0.01, 100), (0.25, 500), (0.5, 1000), (0.999, 2000)] {
        let layer = at_percentile(percentile);
        observe(&layer, OK, (2..=20).map(|n| n * 100)).await;
        observe(&layer, DOWN, [5; 50]).await;
        assert_eq!(delay(&layer).await, secs(60));
        observe(&layer, OK, [100]).await;
        assert_rounded_up(delay(&layer).await, MS * millis);
    }
}

#[tokio::test(start_paused = true)]
async fn a_percentile_follows_the_last_256_calls() {
    let layer = at_percentile(0.9999);
    observe(&layer, OK, [900; 20]).await;
    observe(&layer, OK, [100; 236]).await;
    assert_rounded_up(delay(&layer).await, MS * 900);
    observe(&layer, OK, [100; 20]).await;
    assert_rounded_up(delay(&layer).await, MS * 100);
}

#[tokio::test(start_paused = true)]
async fn hedges_that_win_do_not_drag_the_percentile_down() {
    let layer = at_percentile(0.5);
    observe(&layer, OK, [100; 20]).await;
    for _ in 0..40 {
        Script::new([HANG, OK]).through(&layer).await.unwrap();
    }
    assert!(delay(&layer).await >= MS * 100);
}

#[tokio::test(start_paused = true)]
async fn each_request_credits_a_shared_budget_once_in_any_stack() {
    let policy = exact().budget(0.5, 2).build().unwrap();
    let retry = tower_ai_retry::RetryLayer::new().policy(policy.clone());
    let hedge = hedge().policy(policy.clone());
    Script::new([DOWN]).through(&retry).await.unwrap_err();
    assert_eq!(policy.status().budget_left, Some(0));

    let script = Script::new([OK]);
    script.through(&hedge).await.unwrap();
    script.through(&hedge).await.unwrap();
    assert_eq!(policy.status().budget_left, Some(1));
    script.through((&retry, &hedge)).await.unwrap();
    assert_eq!(policy.status().budget_left, Some(1));
    script.through((&hedge, &retry)).await.unwrap();
    let status = policy.status();
    assert_eq!((status.budget_left, status.requests), (Some(2), 5));
}
