use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic::{Code, Request, Status};
use tower::ServiceBuilder;
use tower_ai::breaker::{Breaker, BreakerLayer};
use tower_ai::grpc::{AttemptLayer, CallLayer, Grpc};
use tower_ai::ratelimit::{Limiter, Limits, RateLimitLayer};

use crate::echo::{Client, Echo, Step, endpoint, feed, pushback, refuse};
use crate::{assert_most_of_an_hour, hourly, listen, millis, opens_after, tally};

async fn guarded(echo: &Echo, breaker: &Breaker, limiter: Limiter) -> Endpoint {
    let layers = ServiceBuilder::new()
        .layer(CallLayer::new())
        .layer(BreakerLayer::new(breaker.clone()).classifier(Grpc::new()))
        .layer(RateLimitLayer::new(limiter).classifier(Grpc::new()))
        .layer(AttemptLayer::new());
    let (listener, address) = listen().await;
    let server = Server::builder().layer(layers).add_service(echo.clone());
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    endpoint(address)
}

#[tokio::test]
async fn failures_in_headers_and_trailers_on_ten_connections_open_one_circuit() {
    let late = Step::EndWith(Status::internal("lost"));
    let steps = [refuse(Code::Internal), late];
    let echo = Echo::new(steps.into_iter().cycle().take(10));
    let endpoint = guarded(&echo, &opens_after(10), hourly(99)).await;
    for _ in 0..10 {
        let (_, code) = Client::plain(&endpoint).stream(&["a", "b"]).await;
        assert_eq!(code, Code::Internal);
    }
    let status = Client::plain(&endpoint).hello().await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert_eq!(status.message(), "circuit is open");
    assert_most_of_an_hour(pushback(&status));
    assert_eq!(echo.seen().len(), 10);
}

#[tokio::test]
async fn one_quota_spans_connections() {
    let breaker = opens_after(1);
    let endpoint = guarded(&Echo::default(), &breaker, hourly(3)).await;
    for _ in 0..3 {
        Client::plain(&endpoint).hello().await.unwrap();
    }
    let status = Client::plain(&endpoint).hello().await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    assert_eq!(status.message(), "quota is spent");
    assert_most_of_an_hour(pushback(&status));
    assert_eq!(tally(&breaker), [3, 0, 1]);
}

#[tokio::test]
async fn a_stream_holds_its_place_in_flight_until_its_trailers() {
    let limiter = Limiter::builder("api", Limits::new().in_flight(1)).max_wait(millis(0));
    let endpoint = guarded(&Echo::default(), &opens_after(1), limiter.build().unwrap()).await;
    let mut client = Client::plain(&endpoint);
    let (sender, request) = feed();
    let mut replies = client.open(request).await.unwrap();
    assert_eq!(client.hello().await.unwrap_err().code(), Code::Unavailable);

    drop(sender);
    assert_eq!(replies.message().await.unwrap(), None);
    client.hello().await.unwrap();
}

#[tokio::test]
async fn an_impatient_caller_cannot_open_the_circuit() {
    let breaker = opens_after(1);
    let endpoint = guarded(&Echo::new([Step::Hang]), &breaker, hourly(9)).await;
    // tonic's channel would give up first, so the header is sent over a bare connection.
    let address = endpoint.uri().authority().unwrap().as_str();
    let socket = tokio::net::TcpStream::connect(address).await.unwrap();
    let (mut sender, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::post(format!("http://{address}/test.Echo/Say"));
    let request = request.header("grpc-timeout", "20m").body(()).unwrap();
    let (response, _) = sender.send_request(request, true).unwrap();

    let status = Status::from_header_map(response.await.unwrap().headers()).unwrap();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    assert_eq!(tally(&breaker), [0, 0, 1]);
}

#[tokio::test]
async fn a_caller_is_not_queued_for_longer_than_its_timeout() {
    let limiter = Limiter::new("api", tower_ai::ratelimit::Quota::per_minute(1));
    let endpoint = guarded(&Echo::default(), &opens_after(1), limiter).await;
    let mut client = Client::plain(&endpoint);
    client.hello().await.unwrap();
    let mut request = Request::new("hello".to_owned());
    request.set_timeout(millis(20_000));
    let status = client.unary(request).await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
}
