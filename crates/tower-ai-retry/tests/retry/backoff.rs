use std::time::Duration;

use futures_util::future::join_all;
use tower_ai_retry::{Backoff, Jitter, RetryPolicy, RetryPolicyBuilder};

use crate::script::{DOWN, Script, Step};
use crate::{MS, exact, retry, secs, timed};

/// The sleeps of one request to a service that is down.
async fn sleeps(builder: RetryPolicyBuilder) -> Vec<Duration> {
    let script = Script::new([DOWN]);
    let layer = retry(builder.no_budget().max_wait(Duration::MAX));
    script.through(layer).await.unwrap_err();
    script.times().windows(2).map(|t| t[1] - t[0]).collect()
}

/// Has 1,000 callers meet `step` in one instant, and checks that they return evenly over a range.
pub(crate) async fn assert_spread(
    builder: RetryPolicyBuilder,
    step: Step,
    (from, to): (Duration, Duration),
) {
    let script = Script::new([step]);
    let layer = retry(builder.max_attempts(2).no_budget().seed(1));
    join_all((0..1000).map(|_| script.through(&layer))).await;
    let returns = &script.times()[1000..];
    assert_eq!(returns.len(), 1000);

    let mut tenths = [0; 10];
    for at in returns {
        assert!((from..=to).contains(at), "{at:?}");
        let tenth = (*at - from).div_duration_f64(to - from) * 10.0;
        tenths[(tenth as usize).min(9)] += 1;
    }
    assert!(tenths.iter().all(|n| (60..140).contains(n)), "{tenths:?}");
}

#[tokio::test(start_paused = true)]
async fn the_default_doubles_from_one_second_to_thirty() {
    let expected = [1, 2, 4, 8, 16, 30, 30].map(secs);
    assert_eq!(sleeps(exact().max_attempts(8)).await, expected);
}

#[tokio::test(start_paused = true)]
async fn each_shape_gives_its_exact_delays() {
    for (backoff, millis) in [
        (Backoff::exponential(MS * 70, MS * 300), [70, 140, 280, 300]),
        (Backoff::constant(MS * 70), [70; 4]),
        (Backoff::constant(secs(0)), [0; 4]),
        (Backoff::custom(|made| MS * made * made), [1, 4, 9, 16]),
    ] {
        let builder = exact().max_attempts(5).backoff(backoff);
        assert_eq!(sleeps(builder).await, millis.map(|n| MS * n));
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_fail_together_return_spread_over_the_jitters_range() {
    let default = RetryPolicy::builder;
    assert_spread(default(), DOWN, (MS * 500, MS * 1500)).await;
    assert_spread(default().jitter(Jitter::Full), DOWN, (MS, secs(1))).await;
    let constant = default().backoff(Backoff::constant(secs(10)));
    assert_spread(constant, DOWN, (secs(5), secs(15))).await;
}

#[tokio::test(start_paused = true)]
async fn callers_at_the_cap_neither_pass_it_nor_bunch_up_on_it() {
    let capped = RetryPolicy::builder().backoff(Backoff::exponential(secs(10), secs(10)));
    assert_spread(capped, DOWN, (secs(5), secs(10))).await;
}

#[tokio::test(start_paused = true)]
async fn a_thousand_attempts_on_the_delay_is_still_within_the_cap() {
    let sleeps = sleeps(RetryPolicy::builder().max_attempts(1100).seed(1)).await;
    assert_eq!(sleeps.len(), 1099);
    let capped = secs(15)..=secs(30);
    assert!(sleeps[5..].iter().all(|sleep| capped.contains(sleep)));
}

#[tokio::test(start_paused = true)]
async fn a_seed_repeats_the_jitter_and_without_one_policies_differ() {
    let builder = || RetryPolicy::builder().max_attempts(9);
    let first = sleeps(builder().seed(1)).await;
    assert_eq!(first, sleeps(builder().seed(1)).await);
    assert_ne!(first, sleeps(builder().seed(2)).await);
    assert_ne!(sleeps(builder()).await, sleeps(builder()).await);
}

#[tokio::test(start_paused = true)]
async fn max_wait_bounds_all_the_sleeps_together_and_not_the_calls() {
    for (max_wait, calls, took) in [(secs(7), 4, 407), (secs(7) - MS, 3, 303)] {
        let script = Script::new([DOWN.after(secs(100))]);
        let layer = retry(exact().max_attempts(9).max_wait(max_wait));
        let (_, elapsed) = timed(script.through(layer)).await;
        assert_eq!((script.calls(), elapsed), (calls, secs(took)));
    }
}
