//! An overloaded service whose callers leave on timeouts of their own, of which the limiter is not told.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_ai_ratelimit::{Cost, Error, Limiter, Limits, Priority, Quota, RateLimitLayer, Verdict};

use crate::{ms, secs};

/// What a server does with more calls than it has workers.
#[derive(Clone, Copy, Debug)]
enum Excess {
    Queues,
    SlowsAll,
}

#[derive(Clone, Copy, Debug)]
enum Limit {
    Adaptive,
    InFlight,
    Rate,
}

#[derive(Clone, Copy, Debug)]
struct Setup {
    workers: u32,
    job: Duration,
    excess: Excess,
    finishes_abandoned: bool,
    limit: Limit,
    /// Callers hold permits themselves, with no layer.
    is_by_hand: bool,
}

/// It answers 80 calls a second.
const USUAL: Setup = Setup {
    workers: 8,
    job: ms(100),
    excess: Excess::Queues,
    finishes_abandoned: false,
    limit: Limit::InFlight,
    is_by_hand: false,
};

#[derive(Clone)]
struct Server {
    setup: Setup,
    limiter: Limiter,
    workers: Arc<Semaphore>,
    running: Arc<AtomicU32>,
}

struct Running(Arc<AtomicU32>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Setup {
    fn capacity(self) -> f64 {
        f64::from(self.workers) / self.job.as_secs_f64()
    }

    fn start(self) -> Server {
        let builder = |limits| Limiter::builder("service", limits).shed_overload(true);
        let rate = Quota::per_minute((60.0 * self.capacity()) as u64).burst(self.workers.into());
        let builder = match self.limit {
            Limit::Adaptive => builder(Limits::new()).adaptive_concurrency(true),
            Limit::InFlight => builder(Limits::new().in_flight(self.workers.into())),
            Limit::Rate => builder(rate.into()),
        };
        Server {
            setup: self,
            limiter: builder.build().unwrap(),
            workers: Arc::new(Semaphore::new(self.workers as usize)),
            running: Arc::default(),
        }
    }
}

impl Server {
    async fn work(self) {
        let Setup { workers, job, .. } = self.setup;
        match self.setup.excess {
            Excess::Queues => {
                let _worker = self.workers.acquire().await;
                sleep(job).await;
            }
            Excess::SlowsAll => {
                let running = self.running.fetch_add(1, Relaxed) + 1;
                let _running = Running(self.running);
                sleep(job * running.max(workers) / workers).await;
            }
        }
    }

    async fn answer(self) -> Result<(), Error> {
        match self.setup.finishes_abandoned {
            true => tokio::spawn(self.work()).await.unwrap(),
            false => self.work().await,
        }
        Ok(())
    }

    async fn call(self, cost: Cost) -> Result<(), Error> {
        if self.setup.is_by_hand {
            let permit = self.limiter.acquire(cost).await?;
            self.answer().await?;
            permit.record(Verdict::Success);
            return Ok(());
        }
        let layer = RateLimitLayer::new(self.limiter.clone()).cost(move |(): &()| cost);
        let service = layer.layer(service_fn(move |()| self.clone().answer()));
        service.oneshot(()).await
    }

    /// Offers `load` times the capacity at random, and gives the answers as a share of the capacity.
    /// Callers take the `timeouts` in turn, and `cost` is given a random number.
    async fn offer(
        &self,
        load: f64,
        lasts: Duration,
        timeouts: &[Duration],
        cost: impl Fn(u32) -> Cost,
    ) -> f64 {
        let (start, capacity) = (Instant::now(), self.setup.capacity());
        let (mut calls, mut random) = (JoinSet::new(), fastrand::Rng::with_seed(load.to_bits()));
        let (mut at, mut answers) = (Duration::ZERO, 0);
        for &patience in timeouts.iter().cycle() {
            at += secs(1).mul_f64(-(1.0 - random.f64()).ln() / (load * capacity));
            if at > lasts {
                break;
            }
            sleep_until(start + at).await;
            calls.spawn(timeout(patience, self.clone().call(cost(random.u32(..)))));
            while let Some(call) = calls.try_join_next() {
                answers += u32::from(matches!(call.unwrap(), Ok(Ok(()))));
            }
        }
        f64::from(answers) / (capacity * lasts.as_secs_f64())
    }
}

fn anyone(_: u32) -> Cost {
    Cost::default()
}

#[tokio::test(start_paused = true)]
async fn callers_who_share_one_timeout_are_answered_at_the_servers_capacity() {
    for limit in [Limit::Adaptive, Limit::InFlight] {
        for (patience, is_by_hand) in [(secs(1), false), (secs(1), true), (secs(5), false)] {
            let setup = Setup {
                limit,
                is_by_hand,
                ..USUAL
            };
            let answered = setup
                .start()
                .offer(2.5, secs(10) + 5 * patience, &[patience], anyone)
                .await;
            assert!(answered >= 0.85, "{setup:?} {patience:?}: {answered}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn other_servers_loads_and_timeouts_are_answered_near_capacity_too() {
    use {Excess::*, Limit::*};
    for (workers, job, excess, finishes_abandoned, limit, load, timeouts) in [
        (4, ms(100), SlowsAll, false, Adaptive, 3.0, &[ms(300)][..]),
        (2, ms(100), Queues, true, Adaptive, 2.0, &[ms(1000)]),
        (2, ms(200), Queues, true, InFlight, 10.0, &[ms(700)]),
        (10, secs(2), Queues, true, Rate, 1.3, &[secs(8)]),
        (2, secs(1), Queues, false, InFlight, 1.2, &[secs(30)]),
        (
            2,
            ms(200),
            Queues,
            false,
            InFlight,
            4.0,
            &[ms(300), secs(2), secs(30)],
        ),
    ] {
        let setup = Setup {
            workers,
            job,
            excess,
            finishes_abandoned,
            limit,
            ..USUAL
        };
        let lasts = job * 1500 / workers;
        let answered = setup.start().offer(load, lasts, timeouts, anyone).await;
        assert!(answered >= 0.85, "{setup:?} {load}: {answered}");
    }
}

/// It answers 20 calls a second.
const SMALL: Setup = Setup {
    workers: 2,
    ..USUAL
};

#[tokio::test(start_paused = true)]
async fn the_capacity_becomes_answers_however_many_tenants_share_it() {
    for tenants in [3, 30, 300, u32::MAX] {
        let cost = |random| Cost::default().tenant(&(random % tenants));
        let answered = SMALL.start().offer(2.5, secs(40), &[secs(1)], cost).await;
        assert!(answered >= 0.85, "{tenants}: {answered}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_higher_priority_and_a_modest_tenant_are_answered_beside_tenants_who_overload() {
    let modest = Cost::default().tenant("modest");
    for (spared, load, others) in [
        (Priority::High.into(), 0.4, 1),
        (modest, 0.2, 1),
        (modest, 0.1, 4),
    ] {
        let (server, timeouts) = (SMALL.start(), [secs(1)]);
        let other = |random| Cost::default().tenant(&(random % others));
        let (answered, rest) = tokio::join!(
            server.offer(load, secs(60), &timeouts, |_| spared),
            server.offer(3.0, secs(60), &timeouts, other),
        );
        let alone = SMALL.start().offer(load, secs(60), &timeouts, anyone).await;
        assert!(
            answered >= 0.85 * alone && answered + rest >= 0.85,
            "{spared:?}: {answered} of {alone}, {rest}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn tenants_who_make_one_call_after_another_take_only_their_share_beside_many_who_overload() {
    let (server, mut workers) = (SMALL.start(), JoinSet::new());
    for tenant in ['a', 'b', 'c', 'd'] {
        let (server, cost) = (server.clone(), Cost::default().tenant(&tenant));
        workers.spawn(async move {
            loop {
                drop(server.clone().call(cost).await);
            }
        });
    }
    let cost = |random| Cost::default().tenant(&(random % 12));
    let answered = server.offer(3.0, secs(80), &[secs(5)], cost).await;
    assert!(answered >= 0.65, "{answered}");
}

/// Sends 300 patient calls at once, and checks that all are answered in order.
async fn assert_batch_is_answered(server: &Server, cost: Cost) {
    let mut batch = JoinSet::new();
    for number in 0..300 {
        let call = server.clone().call(cost);
        batch.spawn(async move { call.await.map(|()| (Instant::now(), number)).unwrap() });
    }
    let mut answers = batch.join_all().await;
    answers.sort_unstable();
    assert!(answers.is_sorted_by_key(|&(_, number)| number));
}

#[tokio::test(start_paused = true)]
async fn a_patient_batch_keeps_its_order_beside_callers_who_leave() {
    // Its own tenant's callers, who ask for less than the capacity, or another's, who ask for more.
    for (load, cost) in [
        (0.5, Cost::default()),
        (3.0, Cost::default().tenant("batch")),
    ] {
        let (server, timeouts) = (SMALL.start(), [secs(1)]);
        tokio::join!(server.offer(load, secs(60), &timeouts, anyone), async {
            sleep(secs(10)).await;
            assert_batch_is_answered(&server, cost).await;
        });
    }
}

#[tokio::test(start_paused = true)]
async fn workers_lose_nothing_by_dropping_permits_unrecorded_or_leaving_calls_that_hang() {
    for records in [false, true] {
        let (limiter, mut workers) = (SMALL.start().limiter, JoinSet::new());
        for worker in 0..50 {
            let limiter = limiter.clone();
            workers.spawn(async move {
                for call in worker..worker + 20 {
                    let permit = limiter.acquire(0).await.unwrap();
                    let hangs = call % 3 == 0;
                    sleep(if hangs { secs(1) } else { ms(100) }).await;
                    if records && !hangs {
                        permit.record(Verdict::Success);
                    }
                }
            });
        }
        workers.join_all().await;
    }
}
