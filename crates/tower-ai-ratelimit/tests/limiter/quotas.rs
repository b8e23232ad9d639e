use tokio::time::{Instant, advance};
use tower_ai_ratelimit::{Limiter, Limits, Quota, Rejection, Verdict};

use crate::{HELD, drain, ms, secs, tokens_a_minute, told};

#[tokio::test(start_paused = true)]
async fn a_window_may_be_spent_at_once_and_frees_one_percent_late() {
    let limiter = Limiter::from(Quota::per_minute(60));
    assert_eq!(drain(&limiter, 0), 60);
    assert_eq!(told(&limiter, 0), HELD);
    advance(HELD - ms(1)).await;
    assert_eq!(drain(&limiter, 0), 0);
    advance(ms(1)).await;
    assert_eq!(drain(&limiter, 0), 60);
}

#[tokio::test(start_paused = true)]
async fn a_window_slides() {
    let limiter = tokens_a_minute(100);
    drop(limiter.try_acquire(30));
    advance(secs(20)).await;
    drop(limiter.try_acquire(70));
    assert_eq!(told(&limiter, 30), HELD - secs(20));
    assert_eq!(told(&limiter, 31), HELD);
    advance(HELD - secs(20)).await;
    assert_eq!(limiter.status().tokens_left, Some(30));
}

#[tokio::test(start_paused = true)]
async fn a_bucket_starts_full_refills_evenly_and_never_overfills() {
    let limiter = Limiter::from(Quota::per_second(10).burst(5));
    assert_eq!(drain(&limiter, 0), 5);
    assert_eq!(told(&limiter, 0), ms(100));
    advance(ms(250)).await;
    assert_eq!(limiter.status().requests_left, Some(2));
    assert_eq!(drain(&limiter, 0), 2);
    assert_eq!(told(&limiter, 0), ms(50));
    advance(secs(3600)).await;
    assert_eq!(drain(&limiter, 0), 5);
}

#[tokio::test(start_paused = true)]
async fn a_buckets_rate_is_its_limit_over_its_window() {
    let limiter = Limiter::from(Limits::new().tokens(Quota::per_minute(120).burst(50)));
    drop(limiter.try_acquire(50));
    assert_eq!(told(&limiter, 30), secs(15));
}

#[tokio::test(start_paused = true)]
async fn the_tightest_of_several_quotas_decides() {
    let (second, minute) = (Quota::per_second(2), Quota::per_minute(3));
    let limiter = Limiter::from(Limits::new().requests(second).requests(minute));
    assert_eq!((drain(&limiter, 0), told(&limiter, 0)), (2, ms(1010)));
    advance(secs(2)).await;
    assert_eq!(limiter.status().requests_left, Some(1));
    assert_eq!((drain(&limiter, 0), told(&limiter, 0)), (1, HELD - secs(2)));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_by_one_quota_leaves_the_others_untouched() {
    let limits = Limits::from(Quota::per_minute(10)).tokens(Quota::per_minute(100));
    let limiter = Limiter::from(limits.in_flight(1));
    let held = limiter.try_acquire(60).unwrap();
    let no_place = limiter.try_acquire(1).unwrap_err();
    assert_eq!(no_place.rejection(), Some(Rejection::QueueFull));
    assert_eq!(limiter.status().in_flight, Some(1));
    drop(held);
    let no_tokens = limiter.try_acquire(60).unwrap_err();
    assert_eq!(no_tokens.rejection(), Some(Rejection::QuotaSpent));
    let status = limiter.status();
    assert_eq!(
        (status.requests_left, status.tokens_left),
        (Some(9), Some(40))
    );
    assert_eq!((status.in_flight, status.queued), (Some(0), 0));
}

#[tokio::test(start_paused = true)]
async fn a_cost_that_can_never_fit_is_unfit_at_once_and_blocks_nobody() {
    let (limiter, start) = (tokens_a_minute(100), Instant::now());
    let error = limiter.acquire(200).await.unwrap_err();
    assert_eq!(error.verdict(), Verdict::Unfit);
    assert!(!error.outcome().was_sent());
    assert!(error.to_string().contains("200 tokens"), "{error}");
    assert!(limiter.acquire(100).await.is_ok());
    assert_eq!(start.elapsed(), secs(0));

    let bucket = Limiter::from(Limits::new().tokens(Quota::per_minute(100).burst(10)));
    assert_eq!(
        bucket.acquire(11).await.unwrap_err().verdict(),
        Verdict::Unfit
    );
}

#[tokio::test(start_paused = true)]
async fn changed_limits_keep_what_was_spent_and_when() {
    let limiter = Limiter::from(Quota::per_minute(10));
    assert_eq!(drain(&limiter, 0), 10);
    advance(secs(30)).await;
    limiter.set_limits(Quota::per_minute(12)).unwrap();
    assert_eq!(
        (drain(&limiter, 0), told(&limiter, 0)),
        (2, HELD - secs(30))
    );
    limiter.set_limits(Quota::per_minute(1)).unwrap();
    assert_eq!(told(&limiter, 0), HELD);
    limiter.set_limits(Quota::per_second(1).burst(15)).unwrap();
    assert_eq!(drain(&limiter, 0), 3);
}

#[tokio::test(start_paused = true)]
async fn an_added_quota_does_not_take_over_anothers_charges() {
    let limiter = Limiter::from(Quota::per_minute(10));
    assert_eq!(drain(&limiter, 0), 10);
    let both = Limits::from(Quota::per_second(5)).requests(Quota::per_minute(12));
    limiter.set_limits(both).unwrap();
    assert_eq!(drain(&limiter, 0), 2);
}

#[tokio::test(start_paused = true)]
async fn changed_limits_reach_those_who_wait() {
    let (limiter, start) = (tokens_a_minute(100), Instant::now());
    drop(limiter.try_acquire(100));
    let change = |tokens| {
        let limiter = &limiter;
        async move {
            tokio::time::sleep(secs(1)).await;
            let limits = Limits::new().tokens(Quota::per_minute(tokens));
            limiter.set_limits(limits).unwrap();
        }
    };
    let (raised, ()) = tokio::join!(limiter.acquire(50), change(150));
    assert_eq!((raised.is_ok(), start.elapsed()), (true, secs(1)));
    let (lowered, ()) = tokio::join!(limiter.acquire(50), change(40));
    assert_eq!(lowered.unwrap_err().verdict(), Verdict::Unfit);
    assert_eq!(start.elapsed(), secs(2));
}
