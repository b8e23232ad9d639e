//! A tonic client over several backends.

use tonic::transport::Endpoint;
use tonic::{Code, Status, body::Body};
use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt};
use tower_ai::fallback::{Chain, FallbackLayer};
use tower_ai::grpc::{AttemptLayer, CallLayer, Grpc};
use tower_ai::http::{ReplayBody, ReplayLayer};

use crate::echo::{Client, Echo, Layered, Step, refuse};

/// Clients over both backends: by a chain, and by a fallback layer.
fn clients(endpoints: [Endpoint; 2], grpc: Grpc) -> [Client; 2] {
    let [first, second] = endpoints.map(|endpoint| {
        let channel = endpoint.connect_lazy();
        let channel = channel.map_request(|call: http::Request<ReplayBody>| call.map(Body::new));
        ServiceBuilder::new()
            .layer(AttemptLayer::new())
            .service(channel)
    });
    let chain = Chain::builder()
        .member("a", first.clone())
        .member("b", second.clone());
    let chain = chain.classifier(grpc).build().unwrap();
    let outer = ServiceBuilder::new()
        .layer(CallLayer::new())
        .layer(ReplayLayer::new());
    let pair = outer
        .clone()
        .layer(FallbackLayer::new(second).classifier(grpc));
    let stacks: [Layered; 2] = [
        BoxCloneSyncService::new(outer.service(chain)),
        BoxCloneSyncService::new(pair.service(first)),
    ];
    stacks.map(Client::new)
}

#[tokio::test]
async fn when_every_backend_fails_the_caller_gets_a_backends_own_status() {
    for code in [
        Code::Unavailable,
        Code::ResourceExhausted,
        Code::Unauthenticated,
    ] {
        let mut status = Status::with_details(code, "draining", "details".into());
        status.metadata_mut().insert("zone", 7.into());
        let echo = Echo::new(vec![Step::Refuse(0, status); 4]);
        for mut client in clients([echo.serve().await, echo.serve().await], Grpc::new()) {
            let status = client.hello().await.unwrap_err();
            assert_eq!((status.code(), status.message()), (code, "draining"));
            assert_eq!(status.details(), b"details");
            assert_eq!(status.metadata().get("zone").unwrap(), "7");
        }
        assert_eq!(echo.seen().len(), 4);
    }
}

#[tokio::test]
async fn what_is_not_retried_is_not_failed_over_unless_listed() {
    let unsafe_to_repeat = [2, 4, 10, 13, 15].map(Code::from_i32);
    for code in unsafe_to_repeat {
        let (failing, backup) = (Echo::new(vec![refuse(code); 4]), Echo::new([]));
        let endpoints = [failing.serve().await, backup.serve().await];
        for mut client in clients(endpoints.clone(), Grpc::new()) {
            assert_eq!(client.hello().await.unwrap_err().code(), code);
        }
        assert_eq!(backup.seen().len(), 0, "{code:?}");
        for mut client in clients(endpoints, Grpc::new().also_retry(code)) {
            client.hello().await.unwrap();
        }
    }
}
