//! The parts in their order. Each story is told of a function and of a service.

use std::future::{pending, ready};
use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};
use tower_ai_shield::breaker::Breaker;
use tower_ai_shield::ratelimit::Quota;
use tower_ai_shield::retry::{Backoff, Jitter, RetryPolicy};
use tower_ai_shield::{Classify, Deadline, Failure, Rejection, Repeat, Shield, TimedOut};

use crate::{DbError, db, secs};

#[derive(Clone, Copy)]
enum Way {
    Function,
    Service,
}

impl Way {
    const BOTH: [Self; 2] = [Self::Function, Self::Service];

    async fn call<F: Future<Output = Result<u32, DbError>>>(
        self,
        shield: &Shield<impl Classify<(), u32> + Clone>,
        function: impl Fn() -> F + Copy,
    ) -> Result<u32, Failure<DbError>> {
        if let Self::Function = self {
            return shield.run(function).await;
        }
        let result = shield.layer(service_fn(move |()| function())).oneshot(());
        result.await.map_err(|error| match error.downcast() {
            Ok(own) => Failure::Service(own),
            Err(ours) if ours.rejection().is_some() => Failure::Rejected(ours),
            Err(ours) => Failure::TimedOut(ours),
        })
    }
}

fn each_second() -> RetryPolicy {
    let policy = RetryPolicy::builder().backoff(Backoff::constant(secs(1)));
    policy.jitter(Jitter::None).build().unwrap()
}

fn setting_to_raise(result: Result<u32, Failure<DbError>>) -> &'static str {
    let Err(Failure::TimedOut(error)) = result else {
        panic!("{result:?} is no timeout");
    };
    error.downcast_ref::<TimedOut>().unwrap().setting()
}

#[tokio::test(start_paused = true)]
async fn each_attempt_is_timed_charged_and_counted() {
    for way in Way::BOTH {
        let shield = db()
            .repeat(Repeat::Always)
            .retry(each_second())
            .timeout(secs(2));
        let (shield, start) = (shield.limits(Quota::per_minute(10)), Instant::now());
        assert_eq!(
            setting_to_raise(way.call(&shield, pending).await),
            "timeout"
        );
        assert_eq!(start.elapsed(), secs(2 + 1 + 2 + 1 + 2));
        let status = shield.status();
        assert_eq!(
            (status.breaker.failed, status.limiter.requests_left),
            (3, Some(7))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_deadline_covers_all_attempts() {
    for way in Way::BOTH {
        let shield = db()
            .repeat(Repeat::Always)
            .retry(each_second())
            .timeout(secs(2))
            .deadline(secs(4));
        let start = Instant::now();
        assert_eq!(
            setting_to_raise(way.call(&shield, pending).await),
            "deadline"
        );
        assert_eq!(start.elapsed(), secs(4));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_quota_is_not_timed() {
    for way in Way::BOTH {
        let shield = db().timeout(secs(1)).limits(Quota::per_minute(1));
        for _ in 0..2 {
            assert_eq!(way.call(&shield, || ready(Ok(7))).await.unwrap(), 7);
        }
        assert_eq!(shield.status().breaker.failed, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_stops_the_retries_and_then_the_calls() {
    for way in Way::BOTH {
        let breaker = Breaker::builder("db")
            .consecutive_failures(2)
            .open_for(secs(30));
        let shield = db().breaker(breaker.build().unwrap());
        let (shield, calls) = (shield.limits(Quota::per_minute(10)), AtomicU32::new(0));
        let busy = || {
            calls.fetch_add(1, Relaxed);
            ready(Err(DbError::Busy))
        };
        let first = way.call(&shield, busy).await;
        assert!(matches!(first, Err(Failure::Service(DbError::Busy))));
        let Err(Failure::Rejected(second)) = way.call(&shield, busy).await else {
            panic!("the circuit should be open");
        };
        assert_eq!(second.rejection(), Some(Rejection::CircuitOpen));
        let left = shield.status().limiter.requests_left;
        assert_eq!((calls.into_inner(), left), (2, Some(8)));
    }
}

struct Connection(u32);

impl Connection {
    /// Hangs, is busy, and then answers.
    async fn query(&mut self, _text: &str) -> Result<u32, DbError> {
        self.0 += 1;
        match self.0 {
            1 => pending().await,
            2 => Err(DbError::Busy),
            calls => Ok(calls),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_closure_may_borrow_mutably() {
    let (shield, mut connection) = (db().repeat(Repeat::Always).timeout(secs(1)), Connection(0));
    let answer = shield.run_mut(async || connection.query("select").await);
    assert_eq!(answer.await.unwrap(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_borrows_can_be_spawned() {
    async fn handler(connection: &mut Connection, text: &str) -> anyhow::Result<u32> {
        let (shield, connection) = (
            db().repeat(Repeat::Always).timeout(secs(1)),
            tokio::sync::Mutex::new(connection),
        );
        let query = async || anyhow::Ok(connection.lock().await.query(text).await?);
        shield.run(query).await.map_err(Failure::flatten)
    }
    let task = tokio::spawn(async { handler(&mut Connection(0), "select").await });
    assert_eq!(task.await.unwrap().unwrap(), 3);

    let service = db().layer(service_fn(|()| async { Ok::<_, tower::BoxError>(7) }));
    let task =
        tokio::spawn(
            async move { tower::Service::call(&mut service.ready_oneshot().await?, ()).await },
        );
    assert_eq!(task.await.unwrap().unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_healthy_call_allocates_nothing() {
    let shield = db()
        .deadline(secs(9))
        .timeout(secs(2))
        .limits(Quota::per_second(1000));
    let service = shield.layer(service_fn(|()| ready(Ok::<_, DbError>(7))));
    let mut context = Context::from_waker(Waker::noop());
    let allocations = allocation_counter::measure(|| {
        for _ in 0..200 {
            let function = pin!(shield.run(|| ready(Ok::<_, DbError>(7)))).poll(&mut context);
            assert!(matches!(function, Poll::Ready(Ok(7))));
            let layer = pin!(service.clone().oneshot(())).poll(&mut context);
            assert!(matches!(layer, Poll::Ready(Ok(7))));
        }
    });
    assert_eq!(allocations.count_total, 0);
}

#[tokio::test(start_paused = true)]
async fn a_shield_with_no_deadline_invents_none_and_enforces_its_callers() {
    let seconds_allowed = || async {
        let allowed = Deadline::current().map(|deadline| deadline.length());
        Ok(allowed.map_or(0, |length| length.as_secs().try_into().unwrap_or(u32::MAX)))
    };
    for way in Way::BOTH {
        let (shield, start) = (db(), Instant::now());
        assert_eq!(way.call(&shield, seconds_allowed).await.unwrap(), 0);
        let callers = Deadline::after(secs(7));
        let told = callers.scope(way.call(&shield, seconds_allowed)).await;
        assert_eq!(told.unwrap(), 7);
        let hung = callers.scope(way.call(&shield, pending)).await;
        assert_eq!(setting_to_raise(hung), "deadline");
        assert_eq!(start.elapsed(), secs(7));
    }
}
