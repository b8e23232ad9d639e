//! What the one who submits a request sees.

use std::future::pending;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};
use tower::limit::ConcurrencyLimit;
use tower_ai_fallback::queue::{QueueBuilder, Ticket};
use tower_ai_fallback::{Outcome, Queue, Rejection, Submitted, Verdict};

use crate::support::{Mock, ask, faults, hinted, secs, story};

pub(crate) type Jobs = Queue<u32, &'static str>;

pub(crate) fn builder(mock: &Mock) -> QueueBuilder<u32, &'static str> {
    Queue::builder(mock.clone()).classifier(faults())
}

pub(crate) fn start(builder: QueueBuilder<u32, &'static str>) -> Jobs {
    let (queue, worker) = builder.build().unwrap();
    tokio::spawn(worker.run(pending()));
    queue
}

pub(crate) async fn defer(queue: &Jobs, request: u32) -> Ticket<&'static str> {
    match queue.submit(request).await.unwrap() {
        Submitted::Deferred(ticket) => ticket,
        Submitted::Answered(answer) => panic!("answered by {answer}"),
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_failure_that_time_may_cure_gets_a_ticket_and_at_once() {
    let (mock, began) = (Mock::new("done"), Instant::now());
    let queue = start(builder(&mock));
    let submitted = ask(&queue, 0).await.unwrap();
    assert!(matches!(submitted, Submitted::Answered("done")));
    for verdict in [Verdict::Invalid, Verdict::Unfit, Verdict::Unusable] {
        mock.fail(verdict);
        assert_eq!(queue.submit(0).await.unwrap_err().verdict(), verdict);
    }
    let mut tickets = Vec::new();
    for verdict in [Verdict::Transient, Verdict::Throttled, Verdict::Rejected] {
        mock.fail(verdict);
        tickets.push(defer(&queue, 0).await);
    }
    assert_eq!(began.elapsed(), secs(0));
    mock.heal();
    for ticket in tickets {
        assert_eq!(ticket.await.unwrap(), "done");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unready_service_is_not_waited_for_by_the_caller_but_is_by_the_worker() {
    let mock = Mock::new("done");
    mock.take(secs(10));
    let queue = start(Queue::builder(ConcurrencyLimit::new(mock.clone(), 1)));
    let second = async { defer(&queue, 2).now_or_never().unwrap().await };
    let (_, second) = tokio::join!(biased; queue.submit(1), second);
    assert_eq!(second.unwrap(), "done");
    assert_eq!(mock.calls(), [0, 10]);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_says_so_and_has_room_once_a_ticket_is_answered() {
    let mock = Mock::failing("done", hinted(Verdict::Throttled, 5));
    let queue = start(builder(&mock).capacity(1));
    let ticket = defer(&queue, 1).await;
    let full = queue.submit(2).await.unwrap_err();
    assert_eq!(full.rejection(), Some(Rejection::QueueFull));
    assert_eq!(
        full.to_string(),
        "the `deferred` queue is full; try again in 5.0s"
    );
    assert_eq!(story(full.attempts()), "throttled");

    mock.heal();
    assert!(matches!(queue.submit(3).await, Ok(Submitted::Answered(_))));
    ticket.await.unwrap();
    mock.fail(Verdict::Transient);
    defer(&queue, 4).await;
}

#[tokio::test(start_paused = true)]
async fn a_ticket_gets_a_failure_that_waiting_cannot_cure() {
    let mock = Mock::failing("db", Verdict::Transient);
    let ticket = defer(&start(builder(&mock)), 1).await;
    mock.fail(Verdict::Invalid);
    let error = ticket.await.unwrap_err();
    assert_eq!(error.verdict(), Verdict::Invalid);
    assert_eq!(story(error.attempts()), "transient, invalid");
}

#[tokio::test(start_paused = true)]
async fn a_ticket_fails_at_max_age_whether_its_request_waits_or_runs() {
    for latency in [0, 1000] {
        let (mock, began) = (Mock::failing("db", Verdict::Transient), Instant::now());
        let queue = start(builder(&mock).max_age(secs(10)).capacity(1));
        let ticket = defer(&queue, 1).await;
        mock.take(secs(latency));
        let error = ticket.await.unwrap_err();
        assert_eq!(began.elapsed(), secs(10));
        assert_eq!(
            error.to_string(),
            "deferred for longer than `max_age`; last failure: db broke"
        );
        assert_eq!(error.attempts()[0].error.as_deref(), Some("db broke"));

        mock.take(secs(0));
        let next = defer(&queue, 2).await;
        mock.heal();
        assert_eq!(next.await.unwrap(), "db");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_beyond_max_age_is_returned_at_once() {
    let spent = hinted(Outcome::rejected(Rejection::QuotaSpent), 61);
    let queue = start(builder(&Mock::failing("db", spent)).max_age(secs(60)));
    let error = queue.submit(1).await.unwrap_err();
    assert_eq!(error.retry_after(), Some(secs(61)));
}

#[tokio::test(start_paused = true)]
async fn a_request_is_run_once_even_if_its_ticket_is_dropped() {
    let mock = Mock::failing("db", Verdict::Transient);
    let queue = start(builder(&mock));
    drop(defer(&queue, 1).await);
    mock.heal();
    sleep(secs(100)).await;
    assert_eq!(mock.calls(), [0, 1]);
}

#[tokio::test]
async fn without_a_worker_tickets_fail_and_callers_get_the_services_own_error() {
    let mock = Mock::failing("db", Verdict::Transient);
    let (queue, worker) = builder(&mock).build().unwrap();
    let ticket = defer(&queue, 1).await;
    drop(worker);
    let error = ticket.await.unwrap_err();
    assert_eq!(error.to_string(), "the deferred queue was shut down");
    assert_eq!(queue.submit(2).await.unwrap_err().to_string(), "db broke");
}
