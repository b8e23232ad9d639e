//! The limit that is found for a service that queues, and the lack of one for a service that does not.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower_ai_ratelimit::{Deadline, Limiter, Limits, Verdict};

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
