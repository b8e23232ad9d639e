//! Calls that the shield ends itself: whether they are repeated, and who is blamed.

use std::future::pending;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_ai_shield::breaker::{Breaker, State};
use tower_ai_shield::retry::{RetryLayer, TimeoutLayer};
use tower_ai_shield::{
    Classify, Deadline, Outcome, Repeat, Shield, TimedOut, Verdict, on_error, on_result,
};

use crate::{DbError, secs};

const MS: Duration = Duration::from_millis(1);

/// The calls that a hung dependency gets for one run, and for one request through the layer.
async fn calls_when_hung(shield: Shield<impl Classify<(), ()> + Clone>) -> [u32; 2] {
    let (shield, calls) = (shield.timeout(200 * MS), AtomicU32::new(0));
    let hang = || {
        calls.fetch_add(1, Relaxed);
        pending::<Result<(), DbError>>()
    };
    shield.run(hang).await.unwrap_err();
    let as_function = calls.swap(0, Relaxed);
    // Nor may a retry further out repeat what the shield would not.
    let stack = (RetryLayer::new(), shield).layer(service_fn(|()| hang()));
    stack.oneshot(()).await.unwrap_err();
    [as_function, calls.into_inner()]
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_cut_is_repeated_only_if_someone_says_that_it_is_safe() {
    let new = || Shield::new("r");
    let judging = |outcome: Outcome| new().classifier(on_error(move |_: &TimedOut| outcome));
    let transient = Outcome::new(Verdict::Transient);
    assert_eq!(calls_when_hung(new()).await, [1, 1]);
    assert_eq!(calls_when_hung(judging(transient)).await, [1, 1]);
    assert_eq!(calls_when_hung(judging(transient.unsent())).await, [1, 1]);
    let safe = || judging(transient.safe_to_repeat());
    assert_eq!(calls_when_hung(safe()).await, [3, 3]);
    assert_eq!(calls_when_hung(new().repeat(Repeat::Always)).await, [3, 3]);
    let write = safe().repeat(Repeat::IfUnsent);
    assert_eq!(calls_when_hung(write).await, [1, 1]);
    let never = on_result(move |_: Result<&(), _>| transient.with_retryable(false));
    let read = new().classifier(never).repeat(Repeat::Always);
    assert_eq!(calls_when_hung(read).await, [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_beneath_the_shield_is_a_cut_too() {
    let hangs = service_fn(|()| pending::<Result<(), DbError>>());
    let stack = (Shield::new("r"), TimeoutLayer::new(secs(1))).layer(hangs);
    assert_eq!(stack.oneshot(()).await.unwrap_err().attempts().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn reads_and_writes_share_a_circuit_and_a_write_is_repeated_only_if_unsent() {
    let db = Shield::new("db").classifier(on_error(|error: &DbError| match error {
        DbError::NotFound => Outcome::new(Verdict::Transient).unsent(),
        DbError::Busy => Verdict::Transient.into(),
    }));
    for (repeat, error, expected) in [
        (Repeat::IfUnsent, DbError::Busy, 1),
        (Repeat::IfUnsent, DbError::NotFound, 3),
        (Repeat::Always, DbError::Busy, 3),
    ] {
        let before = db.status().breaker.failed;
        let fail = || async { Err::<(), _>(error) };
        db.repeat(repeat).run(fail).await.unwrap_err();
        assert_eq!(db.status().breaker.failed - before, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn overrunning_the_shields_own_deadline_opens_the_circuit_and_a_callers_does_not() {
    for (callers, state) in [(secs(9), State::Open), (900 * MS, State::Closed)] {
        let breaker = Breaker::new("db");
        let shield = Shield::new("db").deadline(secs(1)).breaker(breaker.clone());
        for _ in 0..5 {
            let run = shield.run(pending::<Result<(), DbError>>);
            Deadline::after(callers).scope(run).await.unwrap_err();
        }
        assert_eq!(breaker.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn the_deadline_covers_the_wait_for_readiness() {
    let slow = service_fn(async |took: Duration| {
        sleep(took).await;
        Ok::<_, DbError>(())
    });
    let shield = Shield::new("db").deadline(secs(1));
    let service = shield.layer(ConcurrencyLimit::new(slow, 1));
    let (mut callers, start) = (JoinSet::new(), Instant::now());
    for took in [600 * MS].into_iter().chain([secs(60); 44]) {
        callers.spawn(service.clone().oneshot(took));
    }
    let errors = callers.join_all().await.into_iter().filter_map(Result::err);
    let sent: Vec<_> = errors.map(|error| error.outcome().was_sent()).collect();
    assert_eq!(start.elapsed(), secs(1));
    assert_eq!((sent.len(), sent.iter().filter(|it| **it).count()), (44, 1));
    assert_eq!(
        shield.status().breaker.failed,
        0,
        "it had under half the time"
    );
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_was_another_callers_takes_nothing_from_the_next() {
    let slow = service_fn(async |()| {
        sleep(700 * MS).await;
        Ok::<_, DbError>(())
    });
    let shield = Shield::new("db").deadline(secs(1));
    let mut service = shield.layer(ConcurrencyLimit::new(slow, 1));
    for idle in [secs(0), secs(5), secs(0)] {
        let call = service.ready().await.unwrap().call(());
        let shed = tokio::time::timeout(MS, service.ready());
        let (answer, shed) = tokio::join!(call, shed);
        assert!(answer.is_ok() && shed.is_err());
        sleep(idle).await;
    }
}
