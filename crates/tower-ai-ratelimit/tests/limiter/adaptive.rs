//! The limit that is found for a service that queues, and the lack of one for a service that does not.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_test::{assert_pending, assert_ready, task};
use tower_ai_ratelimit::{Deadline, Limiter, Limits, Permit, Priority, Verdict};

use crate::{ms, secs};

fn adaptive() -> Limiter {
    let builder = Limiter::builder("service", Limits::new());
    builder.adaptive_concurrency(true).build().unwrap()
}

/// Offers 100 calls a second with a deadline of ten jobs, and gives the answers a second.
async fn goodput(limiter: &Limiter, workers: &Arc<Semaphore>, job: Duration, seconds: u32) -> u32 {
    let mut calls = JoinSet::new();
    for _ in 0..100 * seconds {
        let (limiter, workers) = (limiter.clone(), Arc::clone(workers));
        let call = async move {
            let permit = limiter.acquire(0).await.ok()?;
            // Spawned, since the service finishes a job whose caller has left.
            let work = tokio::spawn(async move {
                let _worker = workers.acquire().await;
                sleep(job).await;
            });
            work.await.ok()?;
            permit.record(Verdict::Success);
            Some(())
        };
        calls.spawn(timeout(10 * job, Deadline::after(10 * job).scope(call)));
        sleep(ms(10)).await;
    }
    let ended = std::iter::from_fn(|| calls.try_join_next());
    let answers = ended
        .filter(|call| matches!(call, Ok(Ok(Some(())))))
        .count();
    calls.detach_all();
    answers as u32 / seconds
}

#[tokio::test(start_paused = true)]
async fn the_limit_follows_a_service_that_shrinks_grows_and_slows() {
    let (limiter, workers) = (adaptive(), Arc::new(Semaphore::new(12)));
    assert!(goodput(&limiter, &workers, ms(200), 20).await >= 54);
    assert!((12..=22).contains(&limiter.status().in_flight_limit.unwrap()));
    workers.acquire_many(8).await.unwrap().forget();
    assert!(goodput(&limiter, &workers, ms(200), 30).await >= 18);
    workers.add_permits(12);
    assert!(goodput(&limiter, &workers, ms(200), 30).await >= 72);
    assert!(goodput(&limiter, &workers, ms(800), 60).await >= 18);
}

#[tokio::test(start_paused = true)]
async fn a_service_swamped_before_the_first_answer_is_brought_back() {
    let (limiter, workers) = (adaptive(), Arc::new(Semaphore::new(2)));
    goodput(&limiter, &workers, ms(200), 60).await;
    assert!(goodput(&limiter, &workers, ms(200), 20).await >= 9);
}

#[tokio::test(start_paused = true)]
async fn latencies_that_vary_a_hundredfold_hold_nobody_back() {
    let spread = |chance: f64| ms(50).mul_f64(100_f64.powf(chance));
    let mostly_slow = |chance: f64| if chance < 0.1 { ms(50) } else { secs(5) };
    let mostly_quick = |chance: f64| if chance < 0.9 { ms(50) } else { secs(5) };
    for latency in [spread, mostly_slow, mostly_quick] {
        let (limiter, mut calls, mut random) =
            (adaptive(), JoinSet::new(), fastrand::Rng::with_seed(1));
        for _ in 0..3000 {
            let (takes, start) = (latency(random.f64()), Instant::now());
            let permit = limiter.acquire(0).await.unwrap();
            assert_eq!(start.elapsed(), Duration::ZERO);
            calls.spawn(async move {
                sleep(takes).await;
                permit.record(Verdict::Success);
            });
            sleep(ms(20)).await;
        }
        assert_eq!(limiter.status().in_flight_limit, None);
    }
}

fn begin(limiter: &Limiter, calls: usize) -> Vec<Permit> {
    Vec::from_iter((0..calls).map(|_| limiter.try_acquire(0).unwrap()))
}

/// Has `limiter` find a limit of four, with calls that take a second and eight still in flight.
async fn over_its_limit(limiter: &Limiter) -> Vec<Permit> {
    let quick = begin(limiter, 10);
    sleep(ms(10)).await;
    quick.into_iter().for_each(|it| it.record(Verdict::Success));
    let (slow, running) = (begin(limiter, 10), begin(limiter, 8));
    sleep(secs(1)).await;
    slow.into_iter().for_each(|it| it.record(Verdict::Success));
    assert_eq!(limiter.status().in_flight_limit, Some(4));
    running
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_was_found_is_kept_and_holds_up_no_other_branch() {
    let (limiter, start) = (adaptive(), Instant::now());
    let mut running = over_its_limit(&limiter).await;
    let mut waiter = task::spawn(limiter.acquire(Priority::High));
    running.truncate(4);
    assert_pending!(waiter.poll());
    drop(limiter.branch().acquire(0).await.unwrap());
    assert_eq!(start.elapsed(), ms(1010));
    running.pop();
    assert_ready!(waiter.poll())
        .unwrap()
        .record(Verdict::Success);
}

#[tokio::test(start_paused = true)]
async fn a_line_too_long_for_the_limit_that_was_found_is_a_flood_before_anyone_has_left() {
    // Eight calls end each second, so the last of 400 would wait for 50 s.
    for (max_wait, is_flood) in [(10, true), (60, false)] {
        let builder = Limiter::builder("service", Limits::new()).max_wait(secs(max_wait));
        let limiter = builder.adaptive_concurrency(true).build().unwrap();
        let mut running = over_its_limit(&limiter).await;
        let mut waiters = Vec::new();
        for _ in 0..400 {
            let mut waiter = task::spawn(limiter.acquire(0));
            assert_pending!(waiter.poll());
            waiters.push(waiter);
            sleep(ms(10)).await;
        }
        running.truncate(3);
        assert_eq!(waiters[399].poll().is_ready(), is_flood);
    }
}

#[tokio::test(start_paused = true)]
async fn slow_calls_that_were_abandoned_or_failed_count_and_those_never_sent_do_not() {
    for (ending, counts) in [
        (None, true),
        (Some(Verdict::Transient), true),
        (Some(Verdict::Rejected), false),
    ] {
        let limiter = adaptive();
        let quick = begin(&limiter, 10);
        sleep(ms(10)).await;
        quick.into_iter().for_each(|it| it.record(Verdict::Success));
        let slow = begin(&limiter, 10);
        sleep(secs(1)).await;
        for permit in slow {
            if let Some(verdict) = ending {
                permit.record(verdict);
            }
        }
        assert_eq!(
            limiter.status().in_flight_limit.is_some(),
            counts,
            "{ending:?}"
        );
    }
}
