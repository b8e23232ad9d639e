//! An old setting, a flood that is over or a waiter who has gone must not affect later calls.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, advance, sleep, timeout};
use tokio_test::{assert_pending, task};
use tower_ai_ratelimit::{
    Context, Cost, Deadline, Limiter, Limits, Outcome, Patience, Quota, Settings, Verdict,
};

use crate::{drain, ms, secs, tokens_a_minute, told};

/// Offers about 14 calls a second, each of which waits 20 s at most. Counts those that are refused.
async fn flood(limiter: &Limiter, lasts: Duration) -> usize {
    let (mut calls, start) = (JoinSet::new(), Instant::now());
    while start.elapsed() < lasts {
        let limiter = limiter.clone();
        calls.spawn(timeout(secs(20), async move {
            limiter.acquire(0).await.is_err()
        }));
        sleep(ms(70)).await;
    }
    let results = calls.join_all().await.into_iter();
    results.filter(|result| *result == Ok(true)).count()
}

fn shedding() -> Limiter {
    let builder = Limiter::builder("api", Quota::per_minute(300));
    builder.shed_overload(true).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn turning_shedding_off_ends_it_during_a_flood() {
    let limiter = shedding();
    let (before, after) = tokio::join!(flood(&limiter, secs(120)), async {
        sleep(secs(120)).await;
        let mut settings = Settings::default();
        settings.shed_overload = Some(false);
        limiter.configure(&settings).unwrap();
        flood(&limiter, secs(60)).await
    });
    assert!(before > 100, "{before}");
    assert_eq!(after, 0);
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_is_long_over_does_not_pace_callers_who_will_not_wait() {
    let limiter = shedding();
    assert!(flood(&limiter, secs(120)).await > 100);
    sleep(secs(600)).await;
    let impatient = Context::new().with_patience(Patience::None);
    for _ in 0..300 {
        drop(impatient.enter(|| limiter.acquire(0)).await.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn a_shorter_window_holds_charges_for_its_own_length() {
    let limiter = Limiter::from(Quota::new(1000, secs(24 * 3600)));
    drop(limiter.try_acquire(0).unwrap());
    limiter.set_limits(Quota::per_second(10)).unwrap();
    assert_eq!(drain(&limiter, 0), 9);
    assert_eq!(told(&limiter, 0), ms(1010));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_does_not_state_the_wait_of_a_caller_who_is_not_ahead() {
    let limits = Limits::from(Quota::per_second(1)).tokens(Quota::per_minute(100));
    let limiter = Limiter::from(limits);
    drop(limiter.try_acquire(100).unwrap());
    let mut large = task::spawn(limiter.acquire(50));
    assert_pending!(large.poll());
    assert!(told(&limiter, 0) > secs(60));
    drop(large);
    assert_eq!(told(&limiter, 0), ms(1010));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_nobody_polls_holds_up_no_other_past_its_deadline() {
    let (limiter, start) = (tokens_a_minute(100), Instant::now());
    // A refund may yet make room for the large call, so it is not refused at once.
    let _running = limiter.try_acquire(Cost::tokens(90).at_least(0)).unwrap();
    let mut large = task::spawn(Deadline::after(secs(5)).scope(limiter.acquire(50)));
    assert_pending!(large.poll());
    drop(limiter.acquire(10).await.unwrap());
    assert!(start.elapsed() <= secs(5), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_pause_set_by_hand_stops_a_scout_that_has_not_left() {
    let limiter = Limiter::builder("api", Limits::new()).max_wait(Duration::MAX);
    let limiter = limiter.build().unwrap();
    let throttled = Outcome::new(Verdict::Throttled).with_retry_after(secs(3600));
    limiter.try_acquire(0).unwrap().record(throttled);
    let mut scout = task::spawn(limiter.acquire(0));
    assert_pending!(scout.poll());
    advance(secs(60)).await;
    assert_eq!(limiter.status().queued, 0);

    limiter.pause(secs(10));
    assert_pending!(scout.poll());
    advance(secs(10)).await;
    assert!(scout.poll().is_ready());
}
