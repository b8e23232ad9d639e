use std::convert::Infallible;
use std::time::Duration;

use tonic::{Code, Request, Status};
use tower::{ServiceBuilder, ServiceExt};
use tower_ai::Classify;
use tower_ai::grpc::{AttemptLayer, CallLayer, Grpc};
use tower_ai::retry::DeadlineLayer;

use crate::echo::{Client, Echo, Step, feed, push_back};
use crate::{HOUR, millis, opens_after, tally};

fn hello_within(timeout: Duration) -> Request<String> {
    let mut request = Request::new("hello".to_owned());
    request.set_timeout(timeout);
    request
}

fn with_header(timeout: &str) -> http::Request<()> {
    let request = http::Request::builder().header("grpc-timeout", timeout.as_bytes());
    request.body(()).unwrap()
}

fn allowed(timeout: &str) -> Option<Duration> {
    let deadline = Classify::<_, http::Response<()>>::deadline(&Grpc::new(), &with_header(timeout));
    deadline.map(|deadline| deadline.length())
}

#[tokio::test]
async fn a_callers_timeout_is_deadline_exceeded_and_neutral() {
    let breaker = opens_after(1);
    let mut client = Client::guarded(&Echo::new([Step::Hang]).serve().await, &breaker);
    let status = client.unary(hello_within(millis(20))).await.unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    assert_eq!(tally(&breaker), [0, 0, 1]);
}

#[tokio::test]
async fn the_channels_own_timeout_is_a_failure() {
    let endpoint = Echo::new([Step::Hang]).serve().await.timeout(millis(20));
    let breaker = opens_after(9);
    let mut client = Client::guarded(&endpoint, &breaker);
    let status = client.unary(hello_within(HOUR)).await.unwrap_err();
    assert_eq!(status.code(), Code::Cancelled);
    assert_eq!(tally(&breaker), [0, 1, 0]);
}

#[tokio::test]
async fn a_retry_tells_the_server_only_the_time_that_is_left() {
    let echo = Echo::new([push_back(Code::Unavailable, "30")]);
    let mut client = Client::guarded(&echo.serve().await, &opens_after(9));
    client.unary(hello_within(millis(90_000))).await.unwrap();
    let told = |at: usize| allowed(echo.seen()[at].get("grpc-timeout")?.to_str().ok()?);
    assert!(told(0).unwrap() <= millis(90_000));
    assert!(told(1).unwrap() <= told(0).unwrap() - millis(30));
}

#[tokio::test]
async fn pushback_past_the_timeout_is_not_waited_for() {
    let echo = Echo::new([push_back(Code::Unavailable, "30000")]);
    let mut client = Client::guarded(&echo.serve().await, &opens_after(9));
    let status = client.unary(hello_within(millis(20_000))).await;
    assert_eq!(status.unwrap_err().message(), "scripted");
    assert_eq!(echo.seen().len(), 1);
}

#[tokio::test]
async fn a_stream_that_the_server_ends_at_the_callers_timeout_is_neutral() {
    let echo = Echo::new([Step::EndWith(Status::deadline_exceeded("too late"))]);
    let breaker = opens_after(1);
    let mut client = Client::guarded(&echo.serve().await, &breaker);
    let (sender, mut request) = feed();
    request.set_timeout(HOUR);
    let mut replies = client.open(request).await.unwrap();

    tokio::time::pause();
    tokio::time::advance(HOUR).await;
    tokio::time::resume();
    drop(sender);
    assert_eq!(replies.message().await.unwrap_err().message(), "too late");
    assert_eq!(tally(&breaker), [0, 0, 1]);
}

/// The header that reaches the service beneath the layers, on a clock that stands still.
async fn passed_on(request: http::Request<()>) -> Option<http::HeaderValue> {
    let service = ServiceBuilder::new()
        .layer(CallLayer::new())
        .layer(DeadlineLayer::new(millis(5)).classifier(Grpc::new()))
        .layer(AttemptLayer::new())
        .service_fn(|request: http::Request<()>| async move {
            let mut response = http::Response::new(String::new());
            *response.headers_mut() = request.headers().clone();
            Ok::<_, Infallible>(response)
        });
    let mut response = service.oneshot(request).await.unwrap();
    response.headers_mut().remove("grpc-timeout")
}

#[tokio::test(start_paused = true)]
async fn every_unit_is_read_and_written_in_at_most_eight_digits() {
    for (header, time, restated) in [
        ("7n", Duration::from_nanos(7), "7n"),
        ("99999999u", Duration::from_micros(99_999_999), "99999999u"),
        ("100m", millis(100), "100000u"),
        ("100S", millis(100_000), "100000m"),
        ("6000M", HOUR * 100, "360000S"),
        ("100000H", HOUR * 100_000, "6000000M"),
        ("0S", Duration::ZERO, "1n"),
    ] {
        assert_eq!(allowed(header), Some(time));
        assert_eq!(passed_on(with_header(header)).await.unwrap(), restated);
    }
    assert!(passed_on(with_header("99999999H")).await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_malformed_timeout_is_ignored_and_left_alone() {
    for header in ["", "S", "5", "5s", "-5S", "+5S", "1.5S", "123456789S", "5µ"] {
        assert_eq!(allowed(header), None, "{header}");
        assert_eq!(passed_on(with_header(header)).await.unwrap(), header);
    }
}

/// It ends with the response's headers, and a server told of it would cut a healthy stream.
#[tokio::test(start_paused = true)]
async fn a_deadline_layers_limit_is_not_sent_to_the_server() {
    assert_eq!(passed_on(http::Request::new(())).await, None);
}
