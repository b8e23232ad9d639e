//! Streams that break, are quiet, or are long.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::json;
use tokio::time::Instant;
use tower::{ServiceExt, service_fn};
use tower_ai::{Api, Provider};
use tower_ai_testkit::{Ending, Reply};

use crate::support::*;

const CALLERS: [Api; 3] = [Api::OpenAi, Api::Anthropic, Api::Responses];

fn assert_ends_in_an_error(api: Api, answer: &Answer) {
    let events = answer.events();
    let last = events.last().unwrap();
    assert!(
        answer.status() == 200 && last["error"]["message"].is_string(),
        "{}",
        answer.text()
    );
    assert_eq!(last["type"] == "error", api != Api::OpenAi);
    if api == Api::Responses {
        assert!(last["message"].is_string() && last["sequence_number"] == events.len() - 1);
    }
    assert!(
        ["[DONE]", "message_stop", "response.completed"]
            .iter()
            .all(|it| !answer.text().contains(it))
    );
}

#[tokio::test(start_paused = true)]
async fn a_broken_stream_ends_with_one_error_in_the_callers_protocol() {
    for (api, provider) in CALLERS.into_iter().flat_map(|api| APIS.map(|it| (api, it))) {
        for ending in [Ending::Clean, Ending::Cut, Ending::Silent] {
            let (service, _) = over(provider, Reply::echo().break_after(1, ending));
            let answer = ask(&service, post(api), streamed(api)).await;
            assert!(answer.text().contains("Low"));
            assert_ends_in_an_error(api, &answer);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_head_waits_thirty_seconds_and_then_no_silence_is_over_twenty() {
    for (api, delay) in CALLERS.into_iter().flat_map(|api| [(api, 29), (api, 55)]) {
        let reply = Reply::echo()
            .delay(secs(delay))
            .thinks_silently(secs(50), 1);
        let (service, _) = over(Api::OpenAi, reply);
        let start = Instant::now();
        let response = service
            .oneshot(post(api).body(streamed(api).to_string()).unwrap())
            .await
            .unwrap();
        assert_eq!(start.elapsed().as_secs(), delay.min(30));
        assert_eq!(response.headers().contains_key("x-ai-source"), delay < 30);
        let (mut body, mut last, mut text) = (response.into_body(), Instant::now(), String::new());
        while let Some(Ok(frame)) = body.frame().await {
            assert!(std::mem::replace(&mut last, Instant::now()).elapsed() <= secs(20));
            text += str::from_utf8(frame.data_ref().unwrap()).unwrap();
        }
        assert!(
            text.contains("\n\n: keep-alive\n\n")
                && text.contains("tide")
                && !text.contains("event: error")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_has_a_status_until_the_head_is_sent_and_is_an_event_after() {
    for api in CALLERS {
        let (service, mock) = over(Api::OpenAi, Reply::status(500).delay(secs(40)));
        mock.push(Reply::status(500).delay(secs(20)));
        assert_eq!(ask(&service, post(api), streamed(api)).await.status(), 502);
        assert_ends_in_an_error(api, &ask(&service, post(api), streamed(api)).await);
    }
}

/// The most memory taken while a stream of `words` pieces of 1 KB is read, and how it ended.
fn peak_bytes(api: Api, provider: Api, words: usize) -> (u64, Bytes) {
    let text = "x".repeat(1000);
    let [word, end] = match provider {
        Api::Anthropic => [
            json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}}),
            json!({"type": "message_stop"}),
        ],
        _ => [
            json!({"type": "response.output_text.delta", "delta": text}),
            json!({"type": "response.completed"}),
        ],
    }
    .map(|event| Bytes::from(format!("data: {event}\n\n")));
    let server = service_fn(move |_| {
        let events = stream::repeat(word.clone())
            .take(words)
            .chain(stream::iter([end.clone()]));
        let body = StreamBody::new(events.map(|it| Ok::<_, Infallible>(Frame::data(it))));
        async { Ok::<_, Infallible>(http::Response::new(body)) }
    });
    let service = serve(client([Provider::new(
        "a",
        provider,
        "http://127.0.0.1/v1",
        "m",
    )
    .http_service(server)]));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    let mut last = Bytes::new();
    let read = async {
        let request = post(api).body(streamed(api).to_string()).unwrap();
        let mut body = service.oneshot(request).await.unwrap().into_body();
        while let Some(Ok(frame)) = body.frame().await {
            last = frame.into_data().unwrap();
        }
    };
    (
        allocation_counter::measure(|| runtime.block_on(read)).bytes_max,
        last,
    )
}

#[test]
fn memory_does_not_grow_with_a_streams_length() {
    for (api, provider) in [
        (Api::Anthropic, Api::Anthropic),
        (Api::Responses, Api::Responses),
        (Api::Anthropic, Api::Responses),
    ] {
        let ((short, _), (long, last)) = (
            peak_bytes(api, provider, 10),
            peak_bytes(api, provider, 2000),
        );
        assert!(
            long < short + 10_000 && !last.starts_with(b"event: error"),
            "{api}: {short}, {long}"
        );
    }
}

#[test]
fn a_translated_responses_stream_is_kept_only_up_to_its_limit() {
    let (_, last) = peak_bytes(Api::Responses, Api::Anthropic, 17_000);
    assert!(
        str::from_utf8(&last)
            .unwrap()
            .contains("the most that is translated")
    );
}
