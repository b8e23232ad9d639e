//! A queue sheds its stalest callers in a flood, and only then.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower_ai_ratelimit::{Cost, Deadline, Error, Limiter, Quota};

use crate::{ms, secs};

const WINDOW: Quota = Quota::per_minute(300);
const SHAPES: [Quota; 2] = [WINDOW, WINDOW.burst(5)];

fn shedding(quota: Quota) -> Limiter {
    Limiter::builder("api", quota)
        .shed_overload(true)
        .build()
        .unwrap()
}

/// How long a call waited. It checks that the caller is woken twice at most.
async fn wait(limiter: Limiter, cost: Cost) -> Result<Duration, Error> {
    let (start, mut waiting, mut polls) = (Instant::now(), pin!(limiter.acquire(cost)), 0);
    let result = poll_fn(|cx| {
        polls += 1;
        waiting.as_mut().poll(cx)
    });
    let result = result.await.map(|_| start.elapsed());
    assert!(polls <= 3);
    result
}

/// The waits of those served, of callers who come `gap` apart and leave after 20 s.
async fn flood(limiter: &Limiter, gap: Duration, lasts: Duration, tenants: u32) -> Vec<Duration> {
    let mut calls = JoinSet::new();
    for number in 0..lasts.div_duration_f64(gap) as u32 {
        let cost = Cost::default().tenant(&(number % tenants));
        calls.spawn(timeout(secs(20), wait(limiter.clone(), cost)));
        sleep(gap).await;
    }
    calls
        .join_all()
        .await
        .into_iter()
        .flatten()
        .flatten()
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_flood_is_served_fresh_however_many_tenants_make_it() {
    for quota in SHAPES {
        for tenants in [1, 5, u32::MAX] {
            let waits = flood(&shedding(quota), ms(70), secs(240), tenants).await;
            let fresh = waits.iter().filter(|&&wait| wait < secs(5)).count();
            assert!(
                fresh >= 1000,
                "{quota:?} {tenants}: {fresh} of {}",
                waits.len()
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_bare_limiter_stays_first_in_first_out() {
    let waits = flood(&Limiter::from(SHAPES[1]), ms(70), secs(120), 1).await;
    let stale = waits.iter().filter(|&&wait| wait > secs(19)).count();
    assert!(stale > 500, "{stale} of {}", waits.len());
}

#[tokio::test(start_paused = true)]
async fn a_burst_keeps_all_that_fits_though_others_are_turned_away() {
    for quota in SHAPES {
        let (limiter, mut burst) = (shedding(quota), JoinSet::new());
        for _ in 0..2000 {
            burst.spawn(wait(limiter.clone(), Cost::default()));
        }
        for _ in 0..100 {
            sleep(secs(1)).await;
            drop(Deadline::after(secs(3)).scope(limiter.acquire(0)).await);
        }
        let served = burst.join_all().await.into_iter().flatten().count();
        assert!(served >= 595, "{quota:?} {served}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_of_workers_stops_losing_calls_soon_after_a_flood() {
    for quota in SHAPES {
        let (limiter, start, mut workers) = (shedding(quota), Instant::now(), JoinSet::new());
        for _ in 0..100 {
            let limiter = limiter.clone();
            workers.spawn(async move {
                let mut last_loss = Duration::ZERO;
                while start.elapsed() < secs(400) {
                    if limiter.acquire(0).await.is_err() {
                        last_loss = start.elapsed();
                    }
                    sleep(secs(1)).await;
                }
                last_loss
            });
        }
        flood(&limiter, ms(70), secs(120), 1).await;
        let last_loss = workers.join_all().await.into_iter().max().unwrap();
        assert!(
            (secs(60)..secs(160)).contains(&last_loss),
            "{quota:?} {last_loss:?}"
        );
    }
}
