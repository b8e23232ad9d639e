//! A client from tonic's code generator, where users put it.

use tonic::Code;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::ServiceBuilder;
use tower_ai::breaker::{BreakerLayer, BreakerService};
use tower_ai::grpc::{AttemptLayer, AttemptService, CallLayer, CallService, Grpc};

use crate::echo::{endpoint, layered};
use crate::{hourly, listen, opens_after, tally};

async fn serve() -> Endpoint {
    let (listener, address) = listen().await;
    let server = Server::builder().add_service(tonic_health::server::health_reporter().1);
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    endpoint(address)
}

#[tokio::test]
async fn a_client_with_a_breaker_fits_a_struct_field_and_a_spawned_task() {
    #[derive(Clone, Debug)]
    struct App {
        health: HealthClient<CallService<BreakerService<AttemptService<Channel>, Grpc>>>,
    }

    let breaker = opens_after(1);
    let channel = ServiceBuilder::new()
        .layer(CallLayer::new())
        .layer(BreakerLayer::new(breaker.clone()).classifier(Grpc::new()))
        .layer(AttemptLayer::new())
        .service(serve().await.connect_lazy());
    let app = App {
        health: HealthClient::new(channel),
    };
    let check = |mut app: App| {
        tokio::spawn(async move { app.health.check(HealthCheckRequest::default()).await })
    };

    check(app.clone()).await.unwrap().unwrap();
    assert_eq!(tally(&breaker), [1, 0, 0]);
    breaker.force_open();
    let status = check(app).await.unwrap().unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
}

#[tokio::test]
async fn a_client_with_every_layer_streams_in_a_spawned_task() {
    let channel = layered(&serve().await, &opens_after(1), hourly(9), Grpc::new());
    let mut client = HealthClient::new(channel);
    let watch = tokio::spawn(async move {
        let updates = client.watch(HealthCheckRequest::default()).await?;
        updates.into_inner().message().await
    });
    assert!(watch.await.unwrap().unwrap().is_some());
}
