//! The generic layers around a reqwest client, for an API that has nothing to do with AI.

use std::time::Duration;

use tower::ServiceBuilder;
use tower_ai::Rejection;
use tower_ai::http::Http;
use tower_ai::ratelimit::{Quota, RateLimitLayer};
use tower_ai::reqwest::Layered;
use tower_ai::retry::RetryLayer;
use tower_ai_testkit::{MockProvider, MockServer, Reply};

use crate::support::*;

async fn shop(requests_a_day: u64) -> (MockProvider, MockServer, Layered) {
    let mock = MockProvider::new(Reply::raw(200, "[]"));
    let server = mock.listen().await.unwrap();
    let quota = Quota::new(requests_a_day, Duration::from_secs(24 * 3600));
    let retry = RetryLayer::new().policy(quick_retry());
    let layers = ServiceBuilder::new()
        .layer(retry.classifier(Http::new()))
        .layer(RateLimitLayer::new(quota).classifier(Http::new()));
    (mock, server, Layered::new(reqwest_client(), layers))
}

#[tokio::test]
async fn a_get_is_retried_and_each_attempt_spends_quota() {
    let (mock, server, client) = shop(3).await;
    let orders = || reqwest_client().get(format!("{}/orders", server.url()));
    mock.push(Reply::status(503)).push(Reply::reset());
    let response = client.send(orders()).await.unwrap();
    assert_eq!(response.text().await.unwrap(), "[]");

    let error = client.clone().send(orders()).await.unwrap_err();
    assert_eq!(error.rejection(), Some(Rejection::QuotaSpent));
    assert_eq!(mock.calls(), 3);
}

#[tokio::test]
async fn a_post_is_repeated_only_with_an_idempotency_key() {
    let (mock, server, client) = shop(10).await;
    let order = || reqwest_client().post(server.url()).json(&["tea"]);
    mock.push(Reply::status(503));
    assert_eq!(client.send(order()).await.unwrap().status(), 503);

    mock.push(Reply::status(503));
    let keyed = order().header("idempotency-key", "order-1");
    assert_eq!(client.send(keyed).await.unwrap().status(), 200);
    assert_eq!(mock.requests()[2].body[0], "tea");
}

#[tokio::test]
async fn a_post_that_never_connected_is_repeated_and_its_error_shows_no_key() {
    let (_, mut server, client) = shop(10).await;
    server.kill().await;
    let order = reqwest_client().post(format!("{}/orders?key={KEY}", server.url()));
    let error = client.send(order).await.unwrap_err();
    assert_eq!(error.attempts().len(), 3);
    assert!(error.downcast_ref().is_some_and(reqwest::Error::is_connect));

    let shown = format!("{client:?} {}", Failure::from(error).shown());
    assert!(shown.contains(&server.address().to_string()), "{shown}");
    assert!(!shown.contains(KEY), "{shown}");
}
