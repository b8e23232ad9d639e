//! A queue sheds its stalest callers in a flood, and only then.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_test::task;
use tower::{Layer, ServiceExt, service_fn};
use tower_ai_ratelimit::{
    Context, Cost, Deadline, Error, Limiter, LimiterBuilder, Limits, Patience, Permit, Quota,
    RateLimitLayer, Verdict,
};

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
                    // The flood's own tenant, since another would be spared.
                    if limiter
                        .acquire(Cost::default().tenant(&0_u32))
                        .await
                        .is_err()
                    {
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

#[tokio::test(start_paused = true)]
async fn a_tenant_who_was_spared_by_a_flood_is_not_refused_when_the_flood_leaves() {
    let (limiter, mut batch) = (shedding(SHAPES[1]), JoinSet::new());
    for _ in 0..250 {
        batch.spawn(wait(limiter.clone(), Cost::default().tenant("batch")));
    }
    let waits = flood(&limiter, ms(70), secs(60), 1).await;
    let fresh = waits.iter().filter(|&&wait| wait < secs(1)).count();
    assert!(fresh > 50, "it was a flood");
    assert_eq!(batch.join_all().await.into_iter().flatten().count(), 250);
}

/// A limiter whose one place is taken, and which has turned callers away for four seconds.
async fn after_turning_away(
    builder: LimiterBuilder,
    time: Duration,
    patience: Patience,
    pause: Duration,
) -> (Limiter, Permit) {
    let limiter = builder.default_in_flight(1).build().unwrap();
    let holder = limiter.try_acquire(0).unwrap();
    limiter.pause(pause);
    for _ in 0..20 {
        let wait = Context::new()
            .with_patience(patience)
            .enter(|| limiter.acquire(0));
        Deadline::after(time).scope(wait).await.unwrap_err();
        sleep(ms(200)).await;
    }
    (limiter, holder)
}

#[tokio::test(start_paused = true)]
async fn only_callers_who_were_ready_to_wait_and_were_not_lost_to_a_pause_show_a_flood() {
    for (sheds, time, patience, pause, is_flood) in [
        (true, 100, Patience::Full, 0, true),
        (false, 100, Patience::Full, 0, false),
        (true, 100, Patience::Brief, 0, false),
        (true, 0, Patience::Full, 0, false),
        (true, 100, Patience::Full, 4000, false),
    ] {
        let builder = Limiter::builder("api", Limits::new()).shed_overload(sheds);
        let (limiter, holder) = after_turning_away(builder, ms(time), patience, ms(pause)).await;
        let [mut older, mut newer] = [(); 2].map(|()| task::spawn(limiter.acquire(0)));
        assert!(older.poll().is_pending() && newer.poll().is_pending());
        holder.record(Verdict::Success);
        let case = format!("{sheds} {time} {patience:?} {pause}");
        assert_eq!(newer.poll().is_ready(), is_flood, "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_is_spread_over_a_minutes_window_but_not_over_a_days() {
    for (quota, is_spread) in [(WINDOW, true), (Quota::new(300, secs(86_400)), false)] {
        let builder = Limiter::builder("api", quota).shed_overload(true);
        let (limiter, holder) = after_turning_away(builder, ms(100), Patience::Full, ms(0)).await;
        holder.record(Verdict::Success);
        let start = Instant::now();
        for _ in 0..30 {
            limiter.acquire(0).await.unwrap().record(Verdict::Success);
        }
        assert_eq!(start.elapsed() > secs(3), is_spread, "{quota:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_leave_just_after_a_stale_queue_sent_their_calls_show_a_flood() {
    for (sheds, leave, is_flood) in [
        (true, true, true),
        (true, false, false),
        (false, true, false),
    ] {
        let limiter = Limiter::builder("api", Quota::per_second(1).burst(1)).shed_overload(sheds);
        let layer = RateLimitLayer::new(limiter.build().unwrap());
        let (mut calls, sent) = (JoinSet::new(), Arc::new(Mutex::new(Vec::new())));
        for number in 0..60 {
            let (sent, left) = (Arc::clone(&sent), Arc::new(Notify::new()));
            let leaves = Arc::clone(&left);
            let service = layer.layer(service_fn(move |()| {
                sent.lock().unwrap().push(number);
                if leave {
                    leaves.notify_one();
                }
                async {
                    sleep(ms(100)).await;
                    Ok::<_, Error>(())
                }
            }));
            calls.spawn(async move {
                tokio::select! {
                    _ = service.oneshot(()) => {}
                    () = left.notified() => {}
                }
            });
            sleep(ms(500)).await;
        }
        let is_in_order = sent.lock().unwrap().windows(2).all(|it| it[1] == it[0] + 1);
        assert_eq!(!is_in_order, is_flood, "{sheds} {leave}");
    }
}
