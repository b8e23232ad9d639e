//! Members that are unready, out of quota or slow.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use tower::limit::ConcurrencyLimit;
use tower::{ServiceExt, service_fn};
use tower_ai_core::{Context, Deadline, Patience};
use tower_ai_fallback::{BoxError, Chain, Error, Outcome, Rejection, Verdict};

use crate::support::{Mock, ask, ask_in, chain, faults, hinted, members, secs, story};

/// A chain of `a`, which takes one call at a time, and then `b`.
fn narrow(a: &Mock, b: &Mock) -> Chain<(), &'static str> {
    members(&[])
        .member("a", ConcurrencyLimit::new(a.clone(), 1))
        .member("b", b.clone())
        .build()
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_unready_member_is_skipped_without_delay() {
    let (a, b) = (Mock::new("a"), Mock::new("b"));
    a.take(secs(10));
    let chain = narrow(&a, &b);
    let (first, second) = tokio::join!(biased; ask(&chain, ()), ask(&chain, ()));
    assert_eq!((first.unwrap(), second.unwrap()), ("a", "b"));
    assert_eq!(b.calls(), [0]);
    assert_eq!(ask(&chain, ()).await.unwrap(), "a");
}

#[tokio::test(start_paused = true)]
async fn an_unready_member_is_waited_for_if_nobody_else_answers() {
    let (a, b) = (Mock::new("a"), Mock::failing("b", Verdict::Transient));
    a.take(secs(10));
    let chain = narrow(&a, &b);
    let (_, second) = tokio::join!(biased; ask(&chain, ()), ask(&chain, ()));
    assert_eq!(second.unwrap(), "a");
    assert_eq!((a.calls(), b.calls()), (vec![0, 10], vec![0]));
}

#[tokio::test(start_paused = true)]
async fn that_wait_ends_at_the_deadline_or_never_starts_for_the_impatient() {
    let (a, b) = (Mock::new("a"), Mock::failing("b", Verdict::Unusable));
    a.take(secs(100));
    let chain = narrow(&a, &b);
    let mut holder = Box::pin(ask(&chain, ()));
    assert!((&mut holder).now_or_never().is_none());

    let (start, deadline) = (Instant::now(), Deadline::after(secs(4)));
    let impatient = Context::new().with_patience(Patience::None);
    let error = ask_in(impatient, &chain, ()).await.unwrap_err();
    assert_eq!(error.rejection(), Some(Rejection::QueueFull));
    assert_eq!(start.elapsed(), secs(0));

    let error = deadline.scope(ask(&chain, ())).await.unwrap_err();
    assert_eq!(start.elapsed(), secs(4));
    let attempts = story(error.attempts());
    assert_eq!(attempts, "a rejected, b unusable, a transient");
}

#[tokio::test]
async fn a_task_that_never_yields_does_not_mistake_that_for_backpressure() {
    let chain = narrow(&Mock::new("a"), &Mock::new("b"));
    for _ in 0..1000 {
        assert_eq!(ask(&chain, ()).await.unwrap(), "a");
    }
}

#[tokio::test(start_paused = true)]
async fn when_every_quota_is_spent_the_soonest_is_waited_for() {
    let limited = |name: &'static str, wait: Duration| {
        service_fn(move |()| {
            let patience = Context::current().patience();
            async move {
                if patience < Patience::Full {
                    let spent = Rejection::QuotaSpent;
                    return Err(Error::rejected(name.into(), spent, Some(wait)));
                }
                sleep(wait).await;
                Ok(name)
            }
        })
    };
    let chain = Chain::builder()
        .member("a", limited("a", secs(30)))
        .member("b", limited("b", secs(7)))
        .member("c", limited("c", secs(50)))
        .build()
        .unwrap();
    let start = Instant::now();
    assert_eq!(ask(&chain, ()).await.unwrap(), "b");
    assert_eq!(start.elapsed(), secs(7));

    let hurried = Deadline::after(secs(5)).scope(ask(&chain, ()));
    assert_eq!(hurried.await.unwrap_err().retry_after(), Some(secs(7)));
    assert_eq!(start.elapsed(), secs(7));
}

#[tokio::test(start_paused = true)]
async fn each_member_but_the_last_gets_half_of_the_time_left() {
    let mocks = ["a", "b", "c"].map(Mock::new);
    mocks.iter().for_each(|mock| mock.take(secs(1000)));
    let (start, chain) = (Instant::now(), chain(&mocks.each_ref()));
    let call = Deadline::configured(secs(40)).scope(ask(&chain, ()));
    let error = call.await.unwrap_err();
    assert_eq!(mocks.map(|mock| mock.calls()), [[0], [20], [30]]);
    assert_eq!(start.elapsed(), secs(40));
    let blamed = error.failures().map(|(_, e)| e.outcome().is_fault());
    assert_eq!(blamed.collect::<Vec<_>>(), [true, true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_callers_own_deadline_blames_nobody_and_a_spent_one_asks_nobody() {
    let (a, b) = (Mock::new("a"), Mock::failing("b", Verdict::Unfit));
    a.take(secs(1000));
    let chain = chain(&[&a, &b]);
    for length in [4, 0] {
        let call = Deadline::after(secs(length)).scope(ask(&chain, ()));
        let error = call.await.unwrap_err();
        assert_eq!(error.verdict(), Verdict::Transient);
        assert!(!error.outcome().is_fault());
        assert_eq!((a.calls(), b.calls()), (vec![0], vec![2]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_frees_its_member_and_asks_no_other() {
    let (a, b) = (Mock::new("a"), Mock::new("b"));
    a.take(secs(10));
    let chain = narrow(&a, &b);
    assert!(timeout(secs(1), ask(&chain, ())).await.is_err());
    assert_eq!(ask(&chain, ()).await.unwrap(), "a");
    assert!(b.calls().is_empty());
}

#[tokio::test]
async fn a_members_panic_is_its_callers_alone() {
    let requests = Arc::new(Mutex::new(0));
    let fragile = service_fn(move |()| {
        let mut requests = requests.lock().unwrap();
        *requests += 1;
        let is_first = *requests == 1;
        async move {
            assert!(!is_first, "a bug in the member");
            Ok::<_, BoxError>("a")
        }
    });
    let chain = Chain::builder()
        .classifier(faults())
        .member("a", ConcurrencyLimit::new(fragile, 1))
        .member("b", Mock::new("b"))
        .build()
        .unwrap();
    let crashed = tokio::spawn(chain.clone().oneshot(())).await;
    assert!(crashed.unwrap_err().is_panic());
    assert_eq!(ask(&chain, ()).await.unwrap(), "a");
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_is_asked_again_only_if_it_is_in_doubt() {
    let open = Outcome::rejected(Rejection::CircuitOpen);
    for (said, calls) in [(open, 1), (open.tentative(), 2)] {
        let a = Mock::failing("a", said);
        let b = Mock::failing("b", Verdict::Transient);
        ask(&chain(&[&a, &b]), ()).await.unwrap_err();
        assert_eq!(a.calls().len(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_would_take_all_of_the_time_left_is_not_begun() {
    for (deadline, calls) in [(7, 1), (8, 2)] {
        let a = Mock::failing("a", hinted(Outcome::rejected(Rejection::QuotaSpent), 7));
        let chain = chain(&[&a, &Mock::failing("b", Verdict::Transient)]);
        let call = Deadline::after(secs(deadline)).scope(ask(&chain, ()));
        call.await.unwrap_err();
        assert_eq!(a.calls().len(), calls);
    }
}
