use std::time::Duration;

use tower_ai_ratelimit::{
    Allowance, Allowances, Limiter, Limiters, Limits, Outcome, Quota, Verdict,
};

use crate::{secs, used};

#[test]
fn a_bad_setting_is_named_when_built() {
    let builder = |limits: Limits| Limiter::builder("api", limits);
    for (builder, setting) in [
        (builder(Quota::per_second(0).into()), "requests"),
        (builder(Quota::new(1, secs(0)).into()), "requests"),
        (
            builder(Limits::new().tokens(Quota::per_second(1).burst(0))),
            "tokens",
        ),
        (builder(Limits::new().in_flight(0)), "in_flight"),
        (builder(Limits::new()).max_queue(0), "max_queue"),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
    let limiter = Limiter::from(Quota::per_second(1));
    assert!(limiter.set_limits(Quota::per_second(0)).is_err());
    assert!(limiter.try_acquire(0).is_ok());
    let keyed = Limiters::new(0, move |(): &()| limiter.clone());
    assert_eq!(keyed.unwrap_err().setting(), "max_keys");
}

#[tokio::test(start_paused = true)]
async fn an_unchecked_limit_of_zero_refuses_every_call_and_says_why() {
    for quota in [Quota::per_second(0), Quota::new(1, secs(0)).burst(1)] {
        let limiter = Limiter::from(quota);
        let error = limiter.acquire(0).await.unwrap_err();
        assert!(error.to_string().contains("limit of zero"), "{error}");
        assert_eq!(limiter.status().requests_left, Some(0));
    }
}

#[tokio::test(start_paused = true)]
async fn extreme_settings_and_figures_do_not_panic() {
    let huge = Some(Allowance::new(u64::MAX, Duration::MAX));
    let outcome = used(u64::MAX).with_allowances(Allowances::new(huge, huge));
    for limit in [1, u64::MAX] {
        for window in [Duration::from_nanos(1), Duration::MAX] {
            for quota in [
                Quota::new(limit, window),
                Quota::new(limit, window).burst(limit),
            ] {
                let limits = Limits::from(quota).tokens(quota).in_flight(u64::MAX);
                let limiter = Limiter::builder("api", limits).max_wait(Duration::MAX);
                let limiter = limiter.max_queue(usize::MAX).build().unwrap();
                limiter.try_acquire(limit).unwrap().record(outcome);
                assert!(limiter.try_acquire(limit).is_err() || limit == u64::MAX);
                limiter.pause(Duration::MAX);
                let _ = tokio::time::timeout(secs(1), limiter.acquire(limit)).await;
                limiter.set_limits(Limits::new()).unwrap();
            }
        }
    }
    let limiter = Limiter::from(Limits::new());
    let failed = Outcome::new(Verdict::Throttled).with_retry_after(Duration::MAX);
    limiter.try_acquire(u64::MAX).unwrap().record(failed);
}
