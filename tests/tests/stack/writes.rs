//! HTTP requests that create something are not sent twice.

use std::future::ready;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_ai::breaker::{Breaker, State};
use tower_ai::http::{ReplayBody, ReplayLayer};
use tower_ai::retry::RetryLayer;
use tower_ai::{GuardLayer, Rejection};

const ANSWER: &str = r#"{"choices":[{"message":{"content":"Hi"},"finish_reason":"stop"}]}"#;

fn post(path: &str) -> Request<String> {
    Request::post(path).body("{}".to_owned()).unwrap()
}

/// The calls that reach a server which always answers `status`, or for 0 refuses to connect.
async fn calls_under_guard(request: Request<String>, status: u16) -> u32 {
    let calls = Arc::new(AtomicU32::new(0));
    let counted = Arc::clone(&calls);
    let server = service_fn(move |_| {
        counted.fetch_add(1, Relaxed);
        let response = Response::builder().status(status).body(String::new());
        ready(response.map_err(|_| io::Error::from(io::ErrorKind::ConnectionRefused)))
    });
    let _ = GuardLayer::new("ai").layer(server).oneshot(request).await;
    calls.load(Relaxed)
}

#[tokio::test(start_paused = true)]
async fn the_guard_repeats_only_what_creates_nothing_or_did_not_happen() {
    for path in [
        "/v1/batches",
        "/v1/fine_tuning/jobs",
        "/v1/messages/batches",
        "/v1/threads/thread_1/messages",
        "/v1/images/generations",
        "/v1beta/models/m:batchGenerateContent",
    ] {
        assert_eq!(calls_under_guard(post(path), 504).await, 1, "{path}");
        assert_eq!(calls_under_guard(post(path), 429).await, 3, "{path}");
        assert_eq!(calls_under_guard(post(path), 0).await, 3, "{path}");
        let keyed = Request::post(path).header("idempotency-key", "1");
        let keyed = keyed.body(String::new()).unwrap();
        assert_eq!(calls_under_guard(keyed, 504).await, 3, "{path}");
        let get = Request::get(path).body(String::new()).unwrap();
        assert_eq!(calls_under_guard(get, 504).await, 3, "{path}");
    }
    for path in [
        "/v1/chat/completions",
        "/v1/messages",
        "/v1/responses",
        "/v1/embeddings",
        "/v2/rerank",
        "/v1beta/models/m:streamGenerateContent?alt=sse",
        "/model/m/converse",
    ] {
        assert_eq!(calls_under_guard(post(path), 504).await, 3, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_kind_of_works_failures_leave_chat_alone() {
    for path in ["/v1/images/generations", "/v1/audio/speech", "/v1/batches"] {
        let server = service_fn(|request: Request<ReplayBody>| {
            let is_chat = request.uri().path().ends_with("completions");
            let response = Response::builder().status(if is_chat { 200 } else { 500 });
            ready(response.body(ANSWER.to_owned()))
        });
        let breaker = Breaker::builder("ai").open_for(crate::secs(60));
        let breaker = breaker.build().unwrap();
        let guard = GuardLayer::new("ai").breaker(breaker.clone());
        let send = async |path| guard.layer(server).oneshot(post(path)).await;
        for _ in 0..5 {
            assert_eq!(send(path).await.unwrap().status(), 500);
        }
        let refusal = send(path).await.unwrap_err();
        assert_eq!(refusal.retry_after(), Some(crate::secs(60)));
        let chat = send("/openai/deployments/images/chat/completions").await;
        assert_eq!(chat.unwrap().status(), 200);
        assert_eq!(breaker.state(), State::Closed);

        breaker.force_open();
        let refusal = send("/v1/embeddings").await.unwrap_err();
        assert_eq!(refusal.rejection(), Some(Rejection::CircuitOpen));
    }
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_classifier_never_repeats_a_post() {
    for (method, expected) in [("POST", 1), ("PATCH", 1), ("GET", 3)] {
        let server = service_fn(|_| ready(Err::<Response<()>, _>(io::Error::other("reset"))));
        let client = (ReplayLayer::new(), RetryLayer::new()).layer(server);
        let request = Request::builder().method(method).body(String::new());
        let error = client.oneshot(request.unwrap()).await.unwrap_err();
        assert_eq!(error.attempts().len(), expected, "{method}");
    }
}
