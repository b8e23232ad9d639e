use std::error::Error as _;
use std::io;
use std::time::Duration;

use tokio::net::TcpSocket;
use tonic::{Code, Request, Status};
use tower_ai::grpc::Grpc;
use tower_ai::{Error, Repeat, Report};

use crate::echo::{Client, Echo, Step, endpoint, feed, layered, push_back, pushback, refuse};
use crate::{assert_most_of_an_hour, hourly, millis, opens_after, tally};

#[tokio::test]
async fn a_status_that_follows_a_message_is_a_failure_and_is_not_retried() {
    let echo = Echo::new(vec![Step::EndWith(Status::unavailable("lost")); 2]);
    let breaker = opens_after(2);
    let mut client = Client::guarded(&echo.serve().await, &breaker);
    for _ in 0..2 {
        let (received, code) = client.stream(&["a", "b"]).await;
        assert_eq!(
            (received.concat().as_str(), code),
            ("ab", Code::Unavailable)
        );
    }
    assert_eq!(tally(&breaker), [0, 2, 0]);

    let status = client.hello().await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert_eq!(status.message(), "circuit is open");
    assert_most_of_an_hour(pushback(&status));
    assert_eq!(echo.seen().len(), 2);
}

#[tokio::test]
async fn each_status_counts_the_same_in_headers_and_in_trailers() {
    let failures = [2, 4, 10, 13, 14, 15].map(Code::from_i32);
    for code in (1..=16).map(Code::from_i32) {
        let late = Step::EndWith(Status::new(code, "scripted"));
        for (step, retried) in [(refuse(code), code == Code::Unavailable), (late, false)] {
            let (echo, breaker) = (Echo::new(vec![step; 3]), opens_after(9));
            let mut client = Client::guarded(&echo.serve().await, &breaker);
            let status = client.hello().await.unwrap_err();
            assert_eq!((status.code(), status.message()), (code, "scripted"));

            let calls = if retried { 3 } else { 1 };
            let failed = if failures.contains(&code) { calls } else { 0 };
            assert_eq!(tally(&breaker), [0, failed, calls - failed], "{code:?}");
        }
    }
}

#[tokio::test]
async fn a_unary_call_is_replayed_with_its_message_and_metadata() {
    let read_first = Step::Refuse(1, Status::unavailable("busy"));
    let (echo, breaker) = (Echo::new(vec![read_first; 2]), opens_after(9));
    let mut client = Client::guarded(&echo.serve().await, &breaker);
    let mut request = Request::new("hello".to_owned());
    request.metadata_mut().insert("tenant", 7.into());

    assert_eq!(client.unary(request).await.unwrap().get_ref(), "hello");
    assert_eq!(tally(&breaker), [1, 2, 0]);
    assert!(echo.seen().iter().all(|m| m.get("tenant").unwrap() == "7"));
}

#[tokio::test]
async fn a_message_over_the_replay_cap_is_sent_once_and_whole() {
    let echo = Echo::new([Step::Refuse(1, Status::unavailable("busy"))]);
    let mut client = Client::guarded(&echo.serve().await, &opens_after(9));
    let large = "x".repeat(200_000);
    let status = client.unary(large.clone()).await.unwrap_err();
    assert_eq!((status.message(), echo.seen().len()), ("busy", 1));
    assert_eq!(client.unary(large.clone()).await.unwrap().get_ref(), &large);
}

#[tokio::test]
async fn a_call_marked_unsafe_to_repeat_is_sent_once() {
    let echo = Echo::new([refuse(Code::Unavailable)]);
    let mut client = Client::guarded(&echo.serve().await, &opens_after(9));
    let mut request = Request::new("pay".to_owned());
    request.extensions_mut().insert(Repeat::IfUnsent);
    client.unary(request).await.unwrap_err();
    assert_eq!(echo.seen().len(), 1);
}

#[tokio::test]
async fn more_statuses_can_be_retried() {
    let endpoint = Echo::new([refuse(Code::Aborted)]).serve().await;
    let grpc = Grpc::new().also_retry(Code::Aborted);
    let mut client = Client::new(layered(&endpoint, &opens_after(9), hourly(9), grpc));
    client.hello().await.unwrap();
}

#[tokio::test]
async fn a_conversation_flows_both_ways_after_a_retry_and_past_the_replay_cap() {
    let echo = Echo::new([Step::Refuse(1, Status::unavailable("busy"))]);
    let breaker = opens_after(9);
    let mut client = Client::guarded(&echo.serve().await, &breaker);
    let (sender, request) = feed();
    sender.send("first".to_owned()).unwrap();
    let mut replies = client.open(request).await.unwrap();
    assert_eq!(replies.message().await.unwrap().unwrap(), "first");

    for turn in 0..20 {
        let text = format!("{turn:200}");
        sender.send(text.clone()).unwrap();
        assert_eq!(replies.message().await.unwrap(), Some(text));
    }
    assert_eq!(tally(&breaker), [0, 1, 0]);
    drop(sender);
    assert_eq!(replies.message().await.unwrap(), None);
    assert_eq!(tally(&breaker), [1, 1, 0]);
}

#[tokio::test]
async fn a_stream_that_the_caller_drops_is_neutral() {
    let breaker = opens_after(1);
    let mut client = Client::guarded(&Echo::default().serve().await, &breaker);
    let (_sender, request) = feed();
    drop(client.open(request).await.unwrap());
    assert_eq!(tally(&breaker), [0, 0, 1]);
}

#[tokio::test]
async fn a_stream_that_the_caller_cancels_is_neutral() {
    let breaker = opens_after(1);
    let mut client = Client::guarded(&Echo::default().serve().await, &breaker);
    let (_sender, mut request) = feed();
    let handle = request.cancellation_handle();
    let mut replies = client.open(request).await.unwrap();
    handle.cancel();
    assert_eq!(replies.message().await.unwrap_err().code(), Code::Cancelled);
    assert_eq!(tally(&breaker), [0, 0, 1]);
}

#[tokio::test]
async fn a_message_that_the_caller_cannot_encode_is_neutral() {
    let endpoint = Echo::new(vec![Step::Hang; 2]).serve().await;
    let breaker = opens_after(1);
    let guarded = Client::guarded(&endpoint, &breaker).0;
    let plain = Client::plain(&endpoint).0;
    let ours = Client(guarded.max_encoding_message_size(1)).hello().await;
    let tonics = Client(plain.max_encoding_message_size(1)).hello().await;
    assert_eq!(ours.unwrap_err().code(), tonics.unwrap_err().code());
    assert_eq!(tally(&breaker), [0, 0, 1]);
}

#[tokio::test]
async fn pushback_takes_the_place_of_the_backoff() {
    for code in [Code::Unavailable, Code::ResourceExhausted] {
        let endpoint = Echo::new([push_back(code, "25")]).serve().await;
        let response = Client::guarded(&endpoint, &opens_after(9)).hello().await;
        let response = response.unwrap();
        let report = response.extensions().get::<Report>().unwrap();
        let waits: Vec<_> = report.attempts.iter().map(|a| a.waited).collect();
        assert_eq!(waits, [Duration::ZERO, millis(25)], "{code:?}");
    }
}

#[tokio::test]
async fn pushback_that_is_negative_unreadable_or_too_long_means_no_retry() {
    for millis in ["-1", "soon", "1.5", "", "99999999999", "3600000"] {
        let echo = Echo::new([push_back(Code::Unavailable, millis)]);
        let mut client = Client::guarded(&echo.serve().await, &opens_after(9));
        assert_eq!(client.hello().await.unwrap_err().message(), "scripted");
        assert_eq!(echo.seen().len(), 1, "{millis}");
    }
}

#[tokio::test]
async fn pushback_adds_no_attempts_and_makes_no_failure_safe_to_repeat() {
    for (code, calls) in [(Code::Unavailable, 3), (Code::Internal, 1)] {
        let echo = Echo::new(vec![push_back(code, "1"); 9]);
        let mut client = Client::guarded(&echo.serve().await, &opens_after(9));
        client.hello().await.unwrap_err();
        assert_eq!(echo.seen().len(), calls);
    }
}

#[tokio::test]
async fn a_spent_quota_is_resource_exhausted() {
    let echo = Echo::default();
    let channel = layered(&echo.serve().await, &opens_after(1), hourly(1), Grpc::new());
    let mut client = Client::new(channel);
    client.hello().await.unwrap();
    let status = client.hello().await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    assert_most_of_an_hour(pushback(&status));
    assert_eq!(echo.seen().len(), 1);
}

#[tokio::test]
async fn a_refused_connection_is_retried_and_is_still_unavailable_with_its_cause() {
    // Bound and not listening, so that nobody else can take the port.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let breaker = opens_after(9);
    let mut client = Client::guarded(&endpoint(socket.local_addr().unwrap()), &breaker);

    let status = client.hello().await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert_eq!(tally(&breaker), [0, 3, 0]);
    let error: &Error = status.source().unwrap().downcast_ref().unwrap();
    let cause = error.downcast_ref::<io::Error>().unwrap();
    assert_eq!(cause.kind(), io::ErrorKind::ConnectionRefused);
    assert_eq!(
        tower_ai::grpc::status_for(error).0,
        Code::Unavailable as i32
    );
}

/// A channel is a `Buffer`, which panics if a clone is called without being readied.
#[tokio::test]
async fn every_clone_of_a_channel_is_readied_before_it_is_called() {
    let echo = Echo::new(vec![refuse(Code::Unavailable); 2]);
    let endpoint = echo.serve().await.buffer_size(1).concurrency_limit(1);
    let breaker = opens_after(9);
    let client = Client::guarded(&endpoint, &breaker);
    let calls = (0..20).map(|_| {
        let mut client = client.clone();
        async move { client.hello().await }
    });
    futures_util::future::try_join_all(calls).await.unwrap();
    assert_eq!(tally(&breaker), [20, 2, 0]);
}
