//! The timeout and deadline layers.

use std::io;
use std::time::Duration;

use http::{Request, Response};
use tokio::time::advance;
use tower::buffer::BufferLayer;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_ai_core::http::Http;
use tower_ai_retry::{Deadline, DeadlineLayer, Error, TimedOut, TimeoutLayer};

use crate::script::{DOWN, HANG, OK, Script};
use crate::{MS, exact, retry, secs, timed};

/// Which limit ended a call, when, and whether a breaker would count it.
async fn ending(
    call: impl Future<Output = Result<usize, Error>>,
) -> (&'static str, Duration, bool) {
    let (result, elapsed) = timed(call).await;
    let error = result.unwrap_err();
    let setting = error.downcast_ref::<TimedOut>().unwrap().setting();
    (setting, elapsed, error.outcome().is_fault())
}

#[tokio::test(start_paused = true)]
async fn a_timeout_is_the_services_fault_and_a_deadline_is_not() {
    let script = Script::new([OK.after(secs(5) + MS)]);
    let timeout = ending(script.through(TimeoutLayer::new(secs(5)))).await;
    assert_eq!(timeout, ("timeout", secs(5), true));
    let deadline = ending(script.through(DeadlineLayer::new(secs(5)))).await;
    assert_eq!(deadline, ("deadline", secs(5), false));
    assert_eq!(script.in_flight(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_result_at_the_last_instant_passes_through() {
    let layers = (DeadlineLayer::new(secs(5)), TimeoutLayer::new(secs(5)));
    let script = Script::new([OK.after(secs(5)), DOWN.after(secs(5))]);
    assert_eq!(script.through(layers).await.unwrap(), 1);
    let error = script.through(layers).await.unwrap_err();
    assert_eq!(error.to_string(), "call 2");
}

#[tokio::test(start_paused = true)]
async fn the_clock_runs_from_the_call_and_not_from_the_first_poll() {
    let script = Script::new([HANG]);
    let timeout = TimeoutLayer::new(secs(5)).layer(script.clone()).call(());
    let deadline = DeadlineLayer::new(secs(9)).layer(script).call(());
    advance(secs(3)).await;
    assert_eq!(ending(timeout).await.1, secs(2));
    assert_eq!(ending(deadline).await.1, secs(4));
}

#[tokio::test(start_paused = true)]
async fn the_sooner_of_a_timeout_and_a_deadline_ends_the_call() {
    let (script, timeout) = (Script::new([HANG]), TimeoutLayer::new(secs(5)));
    for (deadline, expected) in [
        (4, ("deadline", secs(4), false)),
        (5, ("timeout", secs(5), true)),
        (6, ("timeout", secs(5), true)),
    ] {
        let call = Deadline::after(secs(deadline)).scope(script.through(timeout));
        assert_eq!(ending(call).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn overrunning_a_share_is_a_fault_only_under_a_configured_deadline() {
    let (script, timeout) = (Script::new([HANG]), TimeoutLayer::new(secs(60)));
    let configured = Deadline::configured(secs(8)).share();
    let ended = ending(configured.scope(script.through(timeout))).await;
    assert_eq!(ended, ("deadline", secs(4), true));
    let callers = Deadline::after(secs(8)).share();
    let ended = ending(callers.scope(script.through(timeout))).await;
    assert_eq!(ended, ("deadline", secs(4), false));
}

#[tokio::test(start_paused = true)]
async fn each_attempt_gets_a_whole_timeout_and_the_deadline_keeps_their_record() {
    let script = Script::new([HANG]);
    let layers = (
        DeadlineLayer::new(secs(15)),
        retry(exact().max_attempts(9)),
        TimeoutLayer::new(secs(5)),
    );
    let (result, elapsed) = timed(script.through(layers)).await;
    assert_eq!(script.times(), [0, 6, 13].map(secs));
    assert_eq!(result.unwrap_err().attempts().len(), 3);
    assert_eq!(elapsed, secs(15));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_that_cuts_a_retry_short_still_lists_the_attempts() {
    let layers = (DeadlineLayer::new(secs(5)), retry(exact()));
    let (result, elapsed) = timed(Script::new([DOWN, HANG]).through(layers)).await;
    let error = result.unwrap_err();
    assert_eq!((error.attempts().len(), elapsed), (2, secs(5)));
    assert_eq!(error.downcast_ref::<TimedOut>().unwrap().after(), secs(5));
}

#[tokio::test(start_paused = true)]
async fn the_sooner_deadline_is_in_scope_in_the_call_and_its_future_and_nowhere_else() {
    let left = || Deadline::current().map(|deadline| deadline.remaining());
    let leaf = service_fn(|()| {
        let in_call = left();
        async move { io::Result::Ok([in_call, left()]) }
    });
    for (outer, inner) in [(3, 8), (8, 3)] {
        let [outer, inner] = [outer, inner].map(secs).map(DeadlineLayer::new);
        let seen = (outer, inner).layer(leaf).oneshot(()).await.unwrap();
        assert_eq!((seen, left()), ([Some(secs(3)); 2], None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_crosses_a_buffer_in_the_request_where_a_sooner_one_stands() {
    for (carried, left) in [(3, 3), (60, 8)] {
        let leaf = service_fn(|request: Request<()>| async move {
            let deadline = request.extensions().get::<Deadline>();
            io::Result::Ok(Response::new(deadline.map(Deadline::remaining)))
        });
        let deadline = DeadlineLayer::new(secs(8)).classifier(Http::new());
        let client = (deadline, BufferLayer::new(1)).layer(leaf);
        let request = Request::builder().extension(Deadline::after(secs(carried)));
        let response = client.oneshot(request.body(()).unwrap()).await.unwrap();
        assert_eq!(response.into_body(), Some(secs(left)));
    }
}

#[tokio::test(start_paused = true)]
async fn retry_obeys_a_deadline_that_only_the_request_carries() {
    let leaf = service_fn(|_| async { Err::<Response<()>, _>("down") });
    let client = retry(exact()).classifier(Http::new()).layer(leaf);
    let request = Request::builder().extension(Deadline::after(secs(3)));
    let (result, elapsed) = timed(client.oneshot(request.body(()).unwrap())).await;
    assert_eq!(result.unwrap_err().attempts().len(), 2);
    assert_eq!(elapsed, secs(1));
}
