//! A limiter while it runs: its counts, and new settings.

use tokio::time::Instant;
use tower_ai_ratelimit::{Limiter, Limiters, Limits, Outcome, Quota, Settings, Verdict};

use crate::{drain, secs};

fn a_minute(requests: u64) -> Settings {
    let mut settings = Settings::default();
    settings.requests = Some(vec![Quota::per_minute(requests)]);
    settings
}

#[tokio::test(start_paused = true)]
async fn calls_are_counted_however_they_come() {
    let limiter = Limiter::from(Quota::per_minute(2));
    drop(limiter.acquire(0).await.unwrap());
    assert_eq!(drain(&limiter, 0), 1);
    drop(limiter.acquire(0).await.unwrap());
    let status = limiter.status();
    assert_eq!((status.admitted, status.rejected), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn new_settings_keep_what_was_spent_and_what_they_do_not_name() {
    let limiter = Limiter::from(Limits::from(Quota::per_minute(3)).in_flight(7));
    assert_eq!(drain(&limiter, 0), 3);
    limiter.configure(&a_minute(5)).unwrap();
    assert_eq!(
        limiter.configure(&a_minute(0)).unwrap_err().setting(),
        "requests"
    );
    assert_eq!(
        (drain(&limiter, 0), limiter.status().in_flight_limit),
        (2, Some(7))
    );

    limiter.configure(&Settings::default()).unwrap();
    assert_eq!(limiter.limits().request_quotas(), [Quota::per_minute(3)]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_served_as_soon_as_new_settings_allow() {
    let (limiter, start) = (Limiter::from(Quota::per_minute(1)), Instant::now());
    drain(&limiter, 0);
    let raise = async {
        tokio::time::sleep(secs(5)).await;
        limiter.configure(&a_minute(2)).unwrap();
    };
    drop(tokio::join!(limiter.acquire(0), raise).0.unwrap());
    assert_eq!(start.elapsed(), secs(5));
}

#[tokio::test(start_paused = true)]
async fn the_queue_the_hints_and_adaptive_concurrency_can_be_changed() {
    let limiter = Limiter::from(Limits::new());
    let mut settings = a_minute(1);
    settings.max_wait = Some(secs(0));
    (settings.ignore_hints, settings.adaptive_concurrency) = (Some(true), Some(true));
    limiter.configure(&settings).unwrap();

    let permit = limiter.acquire(0).await.unwrap();
    assert_eq!(limiter.status().in_flight, Some(1));
    permit.record(Outcome::new(Verdict::Throttled).with_retry_after(secs(9)));
    assert_eq!(limiter.status().paused_for, None);
    limiter.acquire(0).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_table_passes_settings_to_old_and_new_keys_and_can_still_evict_them() {
    let limiters = Limiters::new(3, |_| Limiter::from(Quota::per_minute(1))).unwrap();
    let drained = |key| drain(&limiters.get(&key).unwrap(), 0);
    limiters
        .get(&"special")
        .unwrap()
        .configure(&a_minute(9))
        .unwrap();
    assert_eq!(drained("old"), 1);
    limiters.configure(&a_minute(3)).unwrap();
    assert_eq!(["old", "new", "special"].map(drained), [2, 3, 9]);

    tokio::time::sleep(secs(61)).await;
    assert_eq!(drained("later"), 3);
}

#[tokio::test(start_paused = true)]
async fn keys_past_the_bound_share_the_overflow() {
    let limiters = Limiters::new(1, |_| Limiter::from(Quota::per_minute(1))).unwrap();
    let limiters = limiters.overflow(Quota::per_minute(5).into());
    let drained = |key| drain(&limiters.get(&key).unwrap(), 0);
    assert_eq!([1, 2, 3, 1].map(drained), [1, 5, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_builder_can_replace_what_a_limiter_was_built_with() {
    let limiter = Limiter::from(Quota::per_minute(1));
    drain(&limiter, 0);
    let builder = Limiter::builder("new", Quota::per_minute(3)).default_in_flight(9);
    builder.apply_to(&limiter).unwrap();
    limiter.configure(&Settings::default()).unwrap();
    assert_eq!(
        (drain(&limiter, 0), limiter.status().in_flight_limit),
        (2, Some(9))
    );
}
