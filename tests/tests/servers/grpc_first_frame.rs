//! Calls that get their headers and then no message, between real tonic ends on paused time.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::time::Instant;
use tonic::body::Body;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_ai::breaker::{Breaker, BreakerLayer};
use tower_ai::grpc::{AttemptLayer, CallLayer, Grpc};
use tower_ai::http::{ReplayBody, ReplayLayer};
use tower_ai::retry::{Backoff, Jitter, RetryLayer, RetryPolicy, TimeoutLayer};
use tower_ai::{Deadline, Repeat};

use crate::echo::{Client, Echo, Step, feed, in_memory};
use crate::{HOUR, millis, opens_after, tally};

const HOLD: Duration = millis(100);

fn fail_after(wait: u64, code: Code) -> Step {
    Step::EndEmpty(millis(wait), Some(Status::new(code, "scripted")))
}

fn watch() -> Step {
    Step::EndEmpty(HOUR, None)
}

fn once(text: &str) -> Request<stream::Iter<std::array::IntoIter<String, 1>>> {
    Request::new(stream::iter([text.to_owned()]))
}

/// The server has our layers too.
async fn connect(echo: &Echo) -> Channel {
    in_memory((CallLayer::new(), AttemptLayer::new()).layer(echo.clone())).await
}

/// Retry makes 3 attempts, 1 ms apart, and each has 20 ms for its headers.
async fn client(echo: &Echo, breaker: &Breaker, grpc: Grpc) -> Client {
    let policy = RetryPolicy::builder().backoff(Backoff::constant(millis(1)));
    let policy = policy.jitter(Jitter::None).build().unwrap();
    let channel = ServiceBuilder::new()
        .layer(CallLayer::new())
        .layer(ReplayLayer::new().max_bytes(1024))
        .layer(RetryLayer::new().policy(policy).classifier(grpc))
        .layer(BreakerLayer::new(breaker.clone()).classifier(grpc))
        .layer(AttemptLayer::new())
        .layer(TimeoutLayer::new(millis(20)))
        .map_request(|request: http::Request<ReplayBody>| request.map(Body::new))
        .service(connect(echo).await);
    Client::new(BoxCloneSyncService::new(channel))
}

async fn timed<T>(call: impl Future<Output = Result<T, Status>>) -> (T, Duration) {
    let start = Instant::now();
    (call.await.unwrap(), start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn unavailable_before_any_message_is_retried() {
    for wait in [0, 3, 40, 99] {
        let echo = Echo::new(vec![fail_after(wait, Code::Unavailable); 2]);
        let breaker = opens_after(9);
        let mut client = client(&echo, &breaker, Grpc::new()).await;
        let (received, code) = client.stream(&["a", "b"]).await;
        assert_eq!((received.concat().as_str(), code), ("ab", Code::Ok));
        assert_eq!(tally(&breaker), [1, 2, 0], "{wait}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_status_is_judged_as_in_the_headers_and_keeps_its_metadata() {
    let grpc = Grpc::new().also_retry(Code::Aborted);
    for code in (1..=16).map(Code::from_i32) {
        let status = Status::with_details(code, "scripted", "details".into());
        let mut results = Vec::new();
        for step in [
            Step::Refuse(1, status.clone()),
            Step::EndEmpty(millis(5), Some(status)),
        ] {
            let is_late = matches!(step, Step::EndEmpty(..));
            let (echo, breaker) = (Echo::new(vec![step; 3]), opens_after(9));
            let mut client = client(&echo, &breaker, grpc).await;
            let status = client.hello().await.unwrap_err();
            assert_eq!((status.code(), status.message()), (code, "scripted"));
            assert_eq!(status.details(), b"details");
            assert_eq!(status.metadata().contains_key("zone"), is_late);
            results.push((echo.seen().len(), tally(&breaker)));
        }
        assert_eq!(results[0], results[1], "{code:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn pushback_in_the_trailers_is_kept_to() {
    let mut status = Status::resource_exhausted("busy");
    let metadata = status.metadata_mut();
    metadata.insert("grpc-retry-pushback-ms", 700.into());
    let echo = Echo::new([Step::EndEmpty(millis(5), Some(status))]);
    let mut client = client(&echo, &opens_after(9), Grpc::new()).await;
    assert_eq!(timed(client.hello()).await.1, millis(705));
}

#[tokio::test(start_paused = true)]
async fn a_connection_lost_before_any_message_is_retried() {
    let breaker = opens_after(9);
    let service = ServiceBuilder::new()
        .layer(ReplayLayer::new())
        .layer(RetryLayer::new().classifier(Grpc::new()))
        .layer(BreakerLayer::new(breaker.clone()).classifier(Grpc::new()))
        .layer(AttemptLayer::new())
        .service_fn(async |_| {
            let lost = Err::<Frame<Bytes>, io::Error>(io::ErrorKind::ConnectionReset.into());
            Ok::<_, io::Error>(http::Response::new(StreamBody::new(stream::iter([lost]))))
        });
    let result = service.oneshot(http::Request::new(String::new())).await;
    assert!(result.unwrap_err().downcast_ref::<io::Error>().is_some());
    assert_eq!(tally(&breaker), [0, 3, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_message_or_an_empty_success_ends_the_hold() {
    let echo = Echo::new([Step::EndEmpty(millis(5), None)]);
    let breaker = opens_after(1);
    let mut client = client(&echo, &breaker, Grpc::new()).await;
    let (mut replies, waited) = timed(client.open(once("a"))).await;
    assert_eq!(
        (replies.message().await.unwrap(), waited),
        (None, millis(5))
    );
    assert!(replies.trailers().await.unwrap().is_some());

    let (reply, waited) = timed(client.hello()).await;
    assert_eq!((reply.get_ref().as_str(), waited), ("hello", millis(0)));
    assert_eq!(tally(&breaker), [2, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_stream_opens_after_the_hold_and_is_then_never_retried() {
    let echo = Echo::new([fail_after(101, Code::Unavailable)]);
    let breaker = opens_after(9);
    let mut client = client(&echo, &breaker, Grpc::new()).await;
    let (mut replies, waited) = timed(client.open(once("a"))).await;
    assert_eq!(waited, HOLD);
    let status = replies.message().await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert_eq!(tally(&breaker), [0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn the_hold_ends_well_before_any_deadline() {
    let echo = Echo::new(vec![watch(); 3]);
    let mut client = client(&echo, &opens_after(1), Grpc::new()).await;

    let mut stated = once("a");
    stated.set_timeout(millis(60));
    assert_eq!(timed(client.open(stated)).await.1, millis(30));

    let mut carried = once("a");
    carried.extensions_mut().insert(Deadline::after(millis(80)));
    assert_eq!(timed(client.open(carried)).await.1, millis(40));

    let scoped = Deadline::after(millis(30)).scope(client.open(once("a")));
    assert_eq!(timed(scoped).await.1, millis(15));
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_sends_only_after_the_headers_gets_them_at_once() {
    let mut client = client(&Echo::default(), &opens_after(1), Grpc::new()).await;
    let (sender, request) = feed();
    let (mut replies, waited) = timed(client.open(request)).await;
    assert_eq!(waited, Duration::ZERO);
    sender.send("first".to_owned()).unwrap();
    assert_eq!(replies.message().await.unwrap().unwrap(), "first");
}

#[tokio::test(start_paused = true)]
async fn headers_are_not_held_for_a_call_that_cannot_be_repeated() {
    let echo = Echo::new(vec![watch(); 2]);
    let mut client = client(&echo, &opens_after(1), Grpc::new()).await;
    let mut marked = once("pay");
    marked.extensions_mut().insert(Repeat::IfUnsent);
    for request in [marked, once(&"x".repeat(2000))] {
        assert_eq!(timed(client.open(request)).await.1, Duration::ZERO);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_sends_its_headers_at_once() {
    let mut client = Client::new(connect(&Echo::new([watch()])).await);
    assert_eq!(timed(client.open(once("a"))).await.1, Duration::ZERO);
}
