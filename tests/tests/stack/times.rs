//! How long a request has when nobody set a deadline.

use http::Request;
use tokio::time::Instant;
use tower::{Layer, ServiceExt};
use tower_ai::{ChatRequest, Client, GuardLayer, Rejection};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{alone, provider, secs};

#[tokio::test(start_paused = true)]
async fn a_request_has_600_seconds_or_120_with_an_answer_at_hand() {
    let hung = MockProvider::new(Reply::hang());
    for (ai, is_answered, seconds) in [
        (alone(&hung), false, 600),
        (alone(&hung).serve_stale_for(secs(3600)), false, 600),
        (alone(&hung).static_answer("Busy."), true, 120),
        (
            alone(&hung).static_answer("Busy.").deadline(secs(600)),
            true,
            600,
        ),
    ] {
        let start = Instant::now();
        let result = ai.build().unwrap().chat("1").await;
        assert_eq!(
            (result.is_ok(), start.elapsed()),
            (is_answered, secs(seconds))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cached_answer_is_given_after_120_seconds() {
    let mock = MockProvider::new(Reply::echo());
    let ai = alone(&mock).serve_stale_for(secs(3600)).build().unwrap();
    ai.chat("1").await.unwrap();
    mock.set(Reply::hang());
    let start = Instant::now();
    let reply = ai.chat("1").await.unwrap();
    assert_eq!(
        (reply.source().as_str(), start.elapsed()),
        ("cache", secs(120))
    );
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_quota_stays_within_120_seconds_unless_a_deadline_was_set() {
    for (deadline, answered) in [(None, 2), (Some(secs(600)), 6)] {
        let first = provider("a", &MockProvider::new(Reply::echo())).requests_per_minute(1);
        let ai = Client::builder().provider(first).build().unwrap();
        let request = deadline
            .into_iter()
            .fold(ChatRequest::from("1"), ChatRequest::deadline);
        let results =
            futures_util::future::join_all((0..6).map(|_| ai.chat(request.clone()))).await;
        let refusals = Vec::from_iter(results.iter().filter_map(|it| it.as_ref().err()));
        assert_eq!(6 - refusals.len(), answered);
        assert!(
            refusals
                .iter()
                .all(|it| it.rejection() == Some(Rejection::QuotaSpent))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_guard_sends_a_long_call_once_and_ends_a_hung_one_at_600_seconds() {
    for (takes, is_answered, seconds) in [(70, true, 70), (590, true, 590), (3600, false, 600)] {
        for streams in [false, true] {
            let (mock, start) = (
                MockProvider::new(Reply::echo().delay(secs(takes))),
                Instant::now(),
            );
            let body = serde_json::json!({"model": "m", "stream": streams, "messages": [{"role": "user", "content": "1"}]});
            let request = Request::post("/v1/chat/completions").body(body.to_string());
            let result = GuardLayer::new("a")
                .layer(mock.clone())
                .oneshot(request.unwrap())
                .await;
            assert_eq!(
                (result.is_ok(), mock.calls(), start.elapsed()),
                (is_answered, 1, secs(seconds))
            );
        }
    }
}
