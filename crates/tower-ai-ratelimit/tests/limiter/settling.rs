use tokio::time::advance;
use tower_ai_ratelimit::{Limiter, Limits, Outcome, Quota, Rejection, Usage, Verdict};

use crate::{HELD, drain, secs, tokens_a_minute, used};

fn bucket(size: u64) -> Limiter {
    Limiter::from(Limits::new().tokens(Quota::per_second(1).burst(size)))
}

fn left(limiter: &Limiter) -> u64 {
    limiter.status().tokens_left.unwrap()
}

#[tokio::test(start_paused = true)]
async fn of_five_calls_of_60_against_100_one_goes_and_settles_to_real_usage() {
    let limiter = tokens_a_minute(100);
    let mut permits: Vec<_> = (0..5).flat_map(|_| limiter.try_acquire(60)).collect();
    assert_eq!(permits.len(), 1);
    permits.remove(0).record(used(25));
    assert_eq!(left(&limiter), 75);
}

#[tokio::test(start_paused = true)]
async fn each_verdict_settles_as_the_table_says() {
    let transient = Outcome::new(Verdict::Transient);
    for (outcome, requests, tokens) in [
        (used(10), 9, 90),
        (used(70), 9, 30),
        (Verdict::Success.into(), 9, 60),
        (transient, 9, 60),
        (Verdict::Throttled.into(), 9, 60),
        (Verdict::Unusable.into(), 9, 100),
        (Verdict::Unfit.into(), 9, 100),
        (
            Outcome::new(Verdict::Unfit).with_usage(Usage::new(25, 5)),
            9,
            70,
        ),
        (Verdict::Invalid.into(), 9, 100),
        (Outcome::rejected(Rejection::CircuitOpen), 10, 100),
        (transient.unsent(), 10, 100),
    ] {
        for shape in [|quota| quota, |quota: Quota| quota.burst(quota.limit())] {
            let limits = Limits::from(shape(Quota::per_minute(10)));
            let limiter = Limiter::from(limits.tokens(shape(Quota::per_minute(100))));
            limiter.try_acquire(40).unwrap().record(outcome);
            let left = (limiter.status().requests_left, left(&limiter));
            assert_eq!(left, (Some(requests), tokens), "{outcome:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unsent_call_is_refunded_where_only_requests_are_counted() {
    let limiter = Limiter::from(Quota::per_minute(1));
    limiter.try_acquire(0).unwrap().record(Verdict::Rejected);
    assert_eq!(drain(&limiter, 0), 1);
}

#[tokio::test(start_paused = true)]
async fn an_absurd_usage_costs_one_window() {
    for limiter in [tokens_a_minute(100), bucket(30)] {
        limiter.try_acquire(1).unwrap().record(used(u64::MAX));
        assert_eq!(drain(&limiter, 1), 0);
        advance(HELD).await;
        assert!(drain(&limiter, 1) >= 29);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_goes_to_the_calls_own_slot() {
    let limiter = tokens_a_minute(100);
    let early = limiter.try_acquire(40).unwrap();
    advance(secs(30)).await;
    let late = limiter.try_acquire(40).unwrap();
    late.record(used(10));
    early.record(used(30));
    assert_eq!(left(&limiter), 60);
    advance(HELD - secs(30)).await;
    assert_eq!(left(&limiter), 90);
}

#[tokio::test(start_paused = true)]
async fn a_charge_that_time_has_returned_is_not_refunded_again() {
    for limiter in [tokens_a_minute(50), bucket(50)] {
        let slow = limiter.try_acquire(50).unwrap();
        advance(secs(90)).await;
        drop(limiter.try_acquire(50).unwrap());
        slow.record(used(0));
        assert_eq!(left(&limiter), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bucket_refunds_what_time_has_not() {
    let limiter = bucket(100);
    let first = limiter.try_acquire(50).unwrap();
    advance(secs(20)).await;
    drop(limiter.try_acquire(60).unwrap());
    first.record(used(0));
    // As if the first call had never been made.
    assert_eq!(left(&limiter), 40);
}

#[tokio::test(start_paused = true)]
async fn a_bucket_that_was_never_full_refunds_in_full() {
    let limiter = bucket(100);
    drop(limiter.try_acquire(60));
    let second = limiter.try_acquire(10).unwrap();
    advance(secs(20)).await;
    drop(limiter.try_acquire(5));
    second.record(used(0));
    assert_eq!(left(&limiter), 55);
}

#[tokio::test(start_paused = true)]
async fn a_charge_on_the_edge_of_a_windows_step_is_still_refunded() {
    let limiter = tokens_a_minute(100);
    drop(limiter.try_acquire(10));
    advance(secs(60) / 200).await;
    limiter.try_acquire(50).unwrap().record(used(0));
    assert_eq!(left(&limiter), 90);
}
