use std::future::poll_fn;
use std::pin::pin;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_test::{assert_pending, assert_ready, task};
use tower_ai_core::{Context, Deadline, Patience};
use tower_ai_ratelimit::{Cost, Limiter, Limits, Quota, Rejection, Verdict};

use crate::{HELD, drain, ms, secs, tokens_a_minute, told, used};

#[tokio::test(start_paused = true)]
async fn ten_thousand_waiters_go_in_order_with_two_wake_ups_at_most() {
    for quota in [Quota::per_second(100), Quota::per_second(100).burst(1)] {
        let limiter = Limiter::from(quota);
        drain(&limiter, 0);
        let mut waiters = JoinSet::new();
        let (served, order) = std::sync::mpsc::channel();
        for number in 0..10_000 {
            let (limiter, served) = (limiter.clone(), served.clone());
            waiters.spawn(async move {
                let (mut waiting, mut polls) = (pin!(limiter.acquire(0)), 0);
                let counted = poll_fn(|cx| {
                    polls += 1;
                    waiting.as_mut().poll(cx)
                });
                drop(counted.await.unwrap());
                served.send(number).unwrap();
                polls - 1
            });
        }
        let most_wake_ups = waiters.join_all().await.into_iter().max();
        assert!(matches!(most_wake_ups, Some(1..=2)), "{most_wake_ups:?}");
        assert!(order.try_iter().eq(0..10_000));
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_waiter_amid_small_calls_is_served_in_its_turn() {
    let (limiter, start) = (tokens_a_minute(1000), Instant::now());
    let small = limiter.clone();
    tokio::spawn(async move {
        loop {
            let small = small.clone();
            tokio::spawn(async move { drop(small.acquire(10).await) });
            sleep(secs(1)).await;
        }
    });
    sleep(ms(29_500)).await;
    drop(limiter.acquire(900).await.unwrap());
    // Thirty small calls went before it, and twenty of them had to lapse.
    assert_eq!(start.elapsed(), secs(19) + HELD);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_waiter_frees_its_place_and_its_share() {
    let limiter = tokens_a_minute(100);
    drop(limiter.try_acquire(50));
    let mut large = task::spawn(limiter.acquire(100));
    assert_pending!(large.poll());
    assert_eq!(told(&limiter, 50), HELD);
    drop(large);
    let estimate = Cost::tokens(100).at_least(0);
    let (mut head, mut next) = (
        task::spawn(limiter.acquire(estimate)),
        task::spawn(limiter.acquire(50)),
    );
    assert_pending!(head.poll());
    assert_pending!(next.poll());
    assert_eq!(limiter.status().queued, 2);
    drop(head);
    assert!(next.is_woken());
    drop(assert_ready!(next.poll()).unwrap());
    assert_eq!(
        (limiter.status().queued, limiter.status().tokens_left),
        (0, Some(0))
    );
}

#[tokio::test(start_paused = true)]
async fn a_refund_or_a_freed_place_serves_the_head_at_once() {
    let start = Instant::now();
    for limiter in [
        tokens_a_minute(100),
        Limiter::from(Limits::new().in_flight(1)),
    ] {
        let first = limiter.try_acquire(100).unwrap();
        let (second, ()) = tokio::join!(limiter.acquire(90), async {
            sleep(secs(2)).await;
            first.record(used(10));
        });
        assert!(second.is_ok());
    }
    assert_eq!(start.elapsed(), secs(4));
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_says_so() {
    let limiter = Limiter::builder("api", Quota::per_second(1)).max_queue(2);
    let limiter = limiter.build().unwrap();
    drain(&limiter, 0);
    let mut waiters = [(); 2].map(|()| task::spawn(limiter.acquire(0)));
    waiters
        .iter_mut()
        .for_each(|waiter| assert_pending!(waiter.poll()));
    let error = limiter.acquire(0).await.unwrap_err();
    assert_eq!(error.rejection(), Some(Rejection::QueueFull));
    assert_eq!(
        error.to_string(),
        "the `api` queue is full; try again in 3.0s"
    );
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_would_wait_too_long_is_told_at_once_counting_those_ahead() {
    let limiter = Limiter::builder("api", Quota::per_minute(2)).max_wait(HELD);
    let (limiter, start) = (limiter.build().unwrap(), Instant::now());
    drain(&limiter, 0);
    let mut waiters = [(); 2].map(|()| task::spawn(limiter.acquire(0)));
    waiters
        .iter_mut()
        .for_each(|waiter| assert_pending!(waiter.poll()));
    let error = limiter.acquire(0).await.unwrap_err();
    assert_eq!(error.rejection(), Some(Rejection::QuotaSpent));
    assert_eq!(
        (error.retry_after(), start.elapsed()),
        (Some(2 * HELD), secs(0))
    );
    for waiter in waiters {
        assert!(waiter.await.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_or_a_lack_of_patience_bounds_the_wait() {
    for (window, deadline, patience, served) in [
        (secs(60), secs(60), Patience::Full, false),
        (secs(60), secs(61), Patience::Full, true),
        (ms(900), secs(60), Patience::Brief, true),
        (secs(2), secs(60), Patience::Brief, false),
        (ms(10), secs(60), Patience::None, false),
    ] {
        let (limiter, start) = (Limiter::from(Quota::new(1, window)), Instant::now());
        drain(&limiter, 0);
        let wait = Context::new()
            .with_patience(patience)
            .enter(|| limiter.acquire(0));
        let result = Deadline::after(deadline).scope(wait).await;
        assert_eq!(
            (result.is_ok(), start.elapsed() > secs(0)),
            (served, served)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_leaves_time_for_the_call_itself() {
    let limiter = tokens_a_minute(1);
    let first = limiter.try_acquire(1).unwrap();
    sleep(secs(10)).await;
    first.record(Verdict::Success);
    let within = |seconds| task::spawn(Deadline::after(secs(seconds)).scope(limiter.acquire(1)));
    assert!(assert_ready!(within(60).poll()).is_err());
    let mut head = within(61);
    assert_pending!(head.poll());
    // Behind others the wait is less sure, and the margin twice as long.
    let behind = |seconds| task::spawn(Deadline::after(secs(seconds)).scope(limiter.acquire(0)));
    assert!(assert_ready!(behind(70).poll()).is_err());
    assert_pending!(behind(71).poll());
}

#[tokio::test(start_paused = true)]
async fn one_slow_call_is_soon_forgotten_and_never_takes_more_than_half_a_deadline() {
    let limiter = Limiter::from(Limits::from(Quota::per_second(1)).in_flight(9));
    let slow = limiter.try_acquire(0).unwrap();
    sleep(secs(100)).await;
    slow.record(Verdict::Success);
    let within = |time| Deadline::after(time).scope(limiter.acquire(0));
    drain(&limiter, 0);
    assert!(within(ms(1900)).await.is_err());
    for _ in 0..80 {
        within(ms(2100)).await.unwrap().record(Verdict::Success);
    }
    assert!(within(ms(1900)).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_waiter_who_counted_on_a_refund_is_told_when_none_comes() {
    let limiter = Limiter::builder("api", Limits::new().tokens(Quota::per_minute(100)));
    let (limiter, start) = (limiter.max_wait(secs(10)).build().unwrap(), Instant::now());
    for (hold, told_after) in [(secs(3), secs(3)), (secs(20), secs(10))] {
        let (first, start) = (
            limiter.try_acquire(Cost::tokens(100).at_least(20)).unwrap(),
            Instant::now(),
        );
        assert!(limiter.acquire(81).await.is_err());
        let waiter = async { (limiter.acquire(80).await.unwrap_err(), start.elapsed()) };
        let ((error, after), ()) = tokio::join!(waiter, async {
            sleep(hold).await;
            drop(first);
        });
        assert_eq!(
            (after, error.retry_after()),
            (told_after, Some(HELD - told_after))
        );
        sleep(HELD - hold).await;
    }
    assert_eq!(start.elapsed(), 2 * HELD);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_behind_a_more_patient_one_gives_up_in_its_own_time() {
    let (limiter, start) = (tokens_a_minute(100), Instant::now());
    drop(limiter.try_acquire(50));
    let mut head = task::spawn(limiter.acquire(Cost::tokens(100).at_least(0)));
    assert_pending!(head.poll());
    let error = Deadline::after(secs(5))
        .scope(limiter.acquire(1))
        .await
        .unwrap_err();
    assert_eq!(start.elapsed(), ms(4999));
    assert_eq!(error.retry_after(), Some(HELD - ms(4999)));
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_a_place_in_flight_counts_from_when_the_rate_allows() {
    let limiter = Limiter::builder("api", Limits::from(Quota::per_minute(1)).in_flight(1));
    let (limiter, start) = (
        limiter.max_in_flight_wait(secs(5)).build().unwrap(),
        Instant::now(),
    );
    let _held = limiter.try_acquire(0).unwrap();
    let error = timeout(secs(99), limiter.acquire(0))
        .await
        .unwrap()
        .unwrap_err();
    assert_eq!(
        (error.rejection(), start.elapsed()),
        (Some(Rejection::QueueFull), HELD + secs(5))
    );
    assert!(error.to_string().contains("calls in flight"), "{error}");
    limiter.acquire(0).await.unwrap_err();
    assert_eq!(start.elapsed(), HELD + secs(10));
}

#[tokio::test(start_paused = true)]
async fn a_plain_quota_times_only_the_calls_that_had_to_wait() {
    let limiter = Limiter::from(Quota::per_minute(1));
    for queues in [true, false] {
        let permit = limiter.acquire(0).await.unwrap();
        sleep(secs(10)).await;
        permit.record(Verdict::Success);
        let next = Deadline::after(secs(55)).scope(limiter.acquire(0));
        assert_eq!(task::spawn(next).poll().is_pending(), queues);
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_may_wait_for_a_place_for_as_long_as_the_line_moves() {
    let limiter = Limiter::builder("api", Limits::new().in_flight(1)).max_in_flight_stall(secs(5));
    let (limiter, start) = (limiter.build().unwrap(), Instant::now());
    let mut calls = JoinSet::new();
    for lasts in [4, 4, 4, 60, 1, 1] {
        let limiter = limiter.clone();
        calls.spawn(async move {
            let permit = limiter.acquire(0).await;
            let told = (start.elapsed().as_secs(), permit.is_ok());
            sleep(secs(lasts)).await;
            told
        });
    }
    let mut told = calls.join_all().await;
    told.sort_unstable();
    assert_eq!(told[..4], [(0, true), (4, true), (8, true), (12, true)]);
    assert_eq!(told[4..], [(17, false); 2]);
}
