//! The statuses for the errors of tower's own layers.

use std::convert::Infallible;
use std::future::pending;

use http::{Request, Response};
use tower::util::BoxService;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_ai::breaker::BreakerLayer;
use tower_ai::grpc::{AttemptLayer, CallLayer, Grpc};
use tower_ai::http::RespondLayer;

use crate::{millis, opens_after, tally};

type Failing = BoxService<Request<()>, Response<String>, BoxError>;

async fn hang(_: Request<()>) -> Result<Response<String>, Infallible> {
    pending().await
}

fn shed() -> Failing {
    let full = ServiceBuilder::new().load_shed().concurrency_limit(0);
    full.service_fn(hang).boxed()
}

fn timed_out() -> Failing {
    let brief = ServiceBuilder::new().timeout(millis(5));
    brief.service_fn(hang).boxed()
}

fn timed_out_by_tokio() -> Failing {
    service_fn(async |request| Ok(tokio::time::timeout(millis(5), hang(request)).await??)).boxed()
}

#[tokio::test(start_paused = true)]
async fn load_shed_is_503_and_a_timeout_is_504() {
    for (service, status) in [
        (shed(), 503),
        (timed_out(), 504),
        (timed_out_by_tokio(), 504),
    ] {
        let service = RespondLayer::new().layer(service);
        let response = service.oneshot(Request::new(())).await.unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(
            response.headers().contains_key("retry-after"),
            status == 503
        );
    }
}

#[tokio::test(start_paused = true)]
async fn load_shed_is_unavailable_and_neutral_and_a_timeout_is_deadline_exceeded() {
    for (service, status, counts) in [
        (shed(), "14", [0, 0, 1]),
        (timed_out(), "4", [0, 1, 0]),
        (timed_out_by_tokio(), "4", [0, 1, 0]),
    ] {
        let breaker = opens_after(9);
        let service = ServiceBuilder::new()
            .layer(CallLayer::new())
            .layer(BreakerLayer::new(breaker.clone()).classifier(Grpc::new()))
            .layer(AttemptLayer::new())
            .service(service);
        let response = service.oneshot(Request::new(())).await.unwrap();
        assert_eq!(response.headers()["grpc-status"], status);
        assert_eq!(tally(&breaker), counts);
    }
}

#[test]
fn another_error_with_the_same_words_is_502() {
    for words in ["service overloaded", "request timed out"] {
        let error = tower_ai::Error::wrap(words);
        assert_eq!(tower_ai::http::status_for(&error).0, 502);
    }
}
