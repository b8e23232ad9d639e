//! Retry and a breaker on a tonic client, and a quota on its server.
//!
//! `cargo run -p example-tonic`. The service is gRPC's health check, whose generated code comes in
//! a crate. Your own generated client and server take the same layers.

use std::time::Duration;

use tokio::sync::oneshot;
use tonic::body::Body;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::ServiceBuilder;
use tower::util::BoxCloneSyncService;
use tower_ai::breaker::{Breaker, BreakerLayer};
use tower_ai::grpc::{AttemptBody, AttemptLayer, CallLayer, Grpc};
use tower_ai::http::{ReplayBody, ReplayLayer};
use tower_ai::ratelimit::{Limiter, Quota, RateLimitLayer};
use tower_ai::retry::RetryLayer;
use tower_ai::{BoxError, Error, Report};

type Guarded = BoxCloneSyncService<http::Request<Body>, http::Response<AttemptBody<Body>>, Error>;

fn guard(channel: Channel) -> Result<Guarded, BoxError> {
    let breaker = Breaker::builder("health").consecutive_failures(3).build()?;
    let channel = ServiceBuilder::new()
        .layer(CallLayer::new())
        .layer(ReplayLayer::new())
        .layer(RetryLayer::new().classifier(Grpc::new()))
        .layer(BreakerLayer::new(breaker).classifier(Grpc::new()))
        .layer(AttemptLayer::new())
        .map_request(|request: http::Request<ReplayBody>| request.map(Body::new))
        .service(channel);
    Ok(BoxCloneSyncService::new(channel))
}

async fn serve(incoming: TcpIncoming, stop: oneshot::Receiver<()>) -> Result<(), BoxError> {
    let limiter = Limiter::builder("health", Quota::per_second(2))
        .max_wait(Duration::ZERO) // Answer RESOURCE_EXHAUSTED instead of queueing.
        .ignore_hints() // A handler's own RESOURCE_EXHAUSTED must not pause every caller.
        .build()?;
    let layers = ServiceBuilder::new()
        .layer(CallLayer::new())
        .layer(RateLimitLayer::new(limiter).classifier(Grpc::new()))
        .layer(AttemptLayer::new());

    let (_reporter, service) = tonic_health::server::health_reporter();
    Server::builder()
        .layer(layers)
        .add_service(service)
        .serve_with_incoming_shutdown(incoming, async { drop(stop.await) })
        .await?;
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let url = format!("http://{}", incoming.local_addr()?);
    let (stop, stopped) = oneshot::channel();
    let server = tokio::spawn(serve(incoming, stopped));
    let mut client = HealthClient::new(guard(Channel::from_shared(url)?.connect_lazy())?);

    println!("The server takes two calls a second, and tells the third when to come back:");
    for _ in 0..3 {
        show(&mut client).await;
    }
    drop(stop);
    server.await??;
    println!("The server is gone. Three failed attempts open the client's circuit:");
    for _ in 0..2 {
        show(&mut client).await;
    }
    Ok(())
}

async fn show(client: &mut HealthClient<Guarded>) {
    match client.check(HealthCheckRequest::default()).await {
        Ok(response) => {
            let report = response.extensions().get::<Report>();
            for attempt in report.iter().flat_map(|report| &report.attempts) {
                println!("    waited {:.1?}: {}", attempt.waited, attempt.verdict);
            }
            println!("  {:?}", response.get_ref().status());
        }
        Err(status) => println!("  {:?}: {}", status.code(), status.message()),
    }
}
