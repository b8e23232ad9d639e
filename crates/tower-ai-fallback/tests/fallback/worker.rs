//! When deferred requests are run, and how the worker ends.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower::service_fn;
use tower_ai_fallback::queue::Ticket;
use tower_ai_fallback::{Error, Outcome, Queue, Verdict};

use crate::queue::{Jobs, builder, defer, start};
use crate::support::{Mock, hinted, secs};

async fn defer_many(queue: &Jobs, count: u32) -> Vec<Ticket<&'static str>> {
    let mut tickets = Vec::new();
    for request in 0..count {
        tickets.push(defer(queue, request).await);
    }
    tickets
}

/// A queue whose service ends each call as `fault` says, given the request and the second.
fn scripted(fault: impl Fn(u32, u64) -> Option<Outcome> + Clone + Send + 'static) -> Jobs {
    let began = Instant::now();
    start(Queue::builder(service_fn(move |request| {
        let fault = fault(request, began.elapsed().as_secs());
        std::future::ready(fault.map_or(Ok("done"), |fault| Err(Error::new(fault, "no"))))
    })))
}

#[tokio::test(start_paused = true)]
async fn an_outage_sees_one_request_after_each_backoff_however_many_wait() {
    let mock = Mock::failing("db", Verdict::Transient);
    let _tickets = defer_many(&start(builder(&mock)), 50).await;
    sleep(secs(100)).await;
    assert_eq!(mock.calls()[50..], [1, 3, 7, 15, 31, 61, 91]);
}

#[tokio::test(start_paused = true)]
async fn a_hint_is_waited_out_though_it_is_longer_than_any_backoff() {
    let mock = Mock::failing("db", hinted(Verdict::Throttled, 45));
    let _tickets = defer_many(&start(builder(&mock)), 2).await;
    sleep(secs(100)).await;
    assert_eq!(mock.calls(), [0, 0, 45, 90]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_joins_a_backlog_waits_out_its_own_hint() {
    let mock = Mock::failing("db", Verdict::Transient);
    let queue = start(builder(&mock));
    let _first = defer(&queue, 1).await;
    mock.fail(hinted(Verdict::Throttled, 20));
    let second = defer(&queue, 2).await;
    mock.heal();
    second.await.unwrap();
    assert_eq!(mock.calls(), [0, 0, 1, 20]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_hinted_arrivals_does_not_starve_the_backlog() {
    let throttled = hinted(Verdict::Throttled, 5);
    let queue = scripted(move |request, second| (request >= second as u32).then_some(throttled));
    let first = defer(&queue, 0).await;
    for request in 1..=6 {
        sleep(secs(1)).await;
        defer(&queue, request).await;
    }
    assert!(first.now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn an_absurd_hint_fails_its_own_request_and_holds_up_no_other() {
    let forever = Outcome::new(Verdict::Throttled).with_retry_after(Duration::MAX);
    let queue = scripted(move |request, second| match (request, second) {
        (_, 0) => Some(Verdict::Transient.into()),
        (0, _) => Some(forever),
        _ => None,
    });
    let began = Instant::now();
    let results = join_all(defer_many(&queue, 2).await).await;
    assert!(matches!(&results[..], [Err(error), Ok(_)] if error.verdict() == Verdict::Throttled));
    assert_eq!(began.elapsed(), secs(3));
}

#[tokio::test(start_paused = true)]
async fn a_new_outage_does_not_inherit_the_backoff_of_the_last() {
    let mock = Mock::failing("db", Verdict::Transient);
    let queue = start(builder(&mock).max_age(secs(100)));
    defer(&queue, 1).await.await.unwrap_err();
    let ticket = defer(&queue, 2).await;
    mock.heal();
    ticket.await.unwrap();
    assert_eq!(mock.calls().last(), Some(&101));
}

#[tokio::test(start_paused = true)]
async fn each_success_widens_the_flow_up_to_the_concurrency() {
    let mock = Mock::failing("db", Verdict::Transient);
    let tickets = defer_many(&start(builder(&mock).concurrency(5)), 17).await;
    mock.heal();
    mock.take(secs(10));
    join_all(tickets).await;
    let calls = mock.calls();
    let waves: Vec<_> = calls[17..]
        .chunk_by(|a, b| a == b)
        .map(<[_]>::len)
        .collect();
    assert_eq!(waves, [1, 2, 4, 5, 5]);
}

#[tokio::test(start_paused = true)]
async fn throttled_requests_keep_their_order() {
    let served = Arc::new(Mutex::new(Vec::new()));
    let (log, began) = (Arc::clone(&served), Instant::now());
    // Three succeed, so the next four are running together when they are throttled.
    let queue = start(Queue::builder(service_fn(move |request| {
        let (log, second) = (Arc::clone(&log), began.elapsed().as_secs());
        async move {
            sleep(secs(second.min(1))).await;
            if second == 0 || second == 3 {
                return Err(Error::new(Verdict::Throttled, "slow down"));
            }
            log.lock().unwrap().push((second, request));
            Ok("done")
        }
    })));
    join_all(defer_many(&queue, 10).await).await;
    let mut served = served.lock().unwrap().clone();
    served.sort();
    assert!(served.iter().map(|&(_, r)| r).eq(0..10), "{served:?}");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_always_fails_does_not_hold_up_the_rest() {
    let down = Outcome::new(Verdict::Transient);
    let queue = scripted(move |request, second| (request == 0 || second == 0).then_some(down));
    let (began, tickets) = (Instant::now(), defer_many(&queue, 10).await);
    let results = join_all(tickets.into_iter().skip(1)).await;
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(began.elapsed(), secs(3));
}

#[tokio::test(start_paused = true)]
async fn a_panic_fails_one_ticket_and_loses_no_other_request() {
    let queue = scripted(|request, second| {
        assert!(request != 0 || second == 0, "a bug in the service");
        (second == 0).then_some(Verdict::Transient.into())
    });
    let results = join_all(defer_many(&queue, 2).await).await;
    let error = results[0].as_ref().unwrap_err();
    assert_eq!(error.to_string(), "the service panicked");
    assert!(!error.outcome().is_retryable());
    assert!(results[1].is_ok());
}

#[tokio::test(start_paused = true)]
async fn shutdown_hands_back_what_runs_and_what_waits_oldest_first() {
    let mock = Mock::failing("db", Verdict::Transient);
    let (queue, worker) = builder(&mock).build().unwrap();
    let mut tickets = defer_many(&queue, 5).await;
    mock.heal();
    mock.take(secs(10));
    let unfinished = worker.run(sleep(secs(15))).await;

    assert_eq!(mock.calls()[5..], [1, 11, 11]);
    assert_eq!(tickets.remove(0).await.unwrap(), "db");
    let expected: Vec<_> = tickets.iter().map(Ticket::id).zip(1..).collect();
    assert_eq!(unfinished, expected);
    for result in join_all(tickets).await {
        assert_eq!(result.unwrap_err().verdict(), Verdict::Rejected);
    }
}

#[tokio::test]
async fn shutdown_hands_back_what_the_worker_had_not_yet_seen() {
    let mock = Mock::failing("db", Verdict::Transient);
    let (queue, worker) = builder(&mock).build().unwrap();
    let ticket = defer(&queue, 7).await;
    assert_eq!(worker.run(async {}).await, [(ticket.id(), 7)]);
}

#[tokio::test(start_paused = true)]
async fn the_worker_finishes_the_backlog_and_ends_once_every_queue_is_dropped() {
    let mock = Mock::failing("db", Verdict::Transient);
    let (queue, worker) = builder(&mock).build().unwrap();
    let ticket = defer(&queue, 1).await;
    drop(queue);
    mock.heal();
    assert_eq!(worker.run(pending()).await, []);
    assert_eq!(ticket.await.unwrap(), "db");
}
