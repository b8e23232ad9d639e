use ai_http_service::{Ai, Api, ChatStream, FinishReason, Price, Timeouts};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tower_ai_core::{Attempt, Classify, Outcome, Verdict};

use crate::support::*;

/// Every kind of keep-alive, a few seconds apart, for ever.
fn pings() -> impl Iterator<Item = Step> + Clone {
    let events = [
        json!({"type": "ping"}),
        json!({"type": "keepalive"}),
        json!({"choices": [{"delta": {"content": ""}}]}),
    ];
    let kinds = events.map(event).into_iter().chain([PING.to_owned()]);
    kinds.flat_map(|ping| [wait(4), send(ping)]).cycle()
}

fn usage(input: u64, output: u64) -> Step {
    send(event(
        json!({"choices": [], "usage": {"prompt_tokens": input, "completion_tokens": output}}),
    ))
}

#[tokio::test(start_paused = true)]
async fn only_pings_run_into_the_first_token_timeout() {
    let script = Script::sse(pings());
    let start = Instant::now();
    assert_eq!(
        timeout_of(&script.stream().await.unwrap_err()),
        "timeouts.first_token"
    );
    assert_eq!(
        timeout_of(&script.inspect().await.unwrap_err()),
        "timeouts.first_token"
    );
    assert_eq!((start.elapsed(), script.open_bodies()), (secs(60), 0));
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_never_responds_runs_into_the_timeouts() {
    let silent =
        tower::service_fn(|_| std::future::pending::<std::io::Result<http::Response<Body>>>());
    let endpoint = builder(Api::OpenAi).transport(silent).build().unwrap();
    assert_eq!(
        timeout_of(&open(endpoint.clone()).await.unwrap_err()),
        "timeouts.first_token"
    );
    assert_eq!(
        timeout_of(&chat(endpoint).await.unwrap_err()),
        "timeouts.reply"
    );
}

#[tokio::test(start_paused = true)]
async fn silence_or_pings_after_content_run_into_the_idle_timeout() {
    let begin = [send(text("Hel"))].into_iter();
    for script in [
        Script::sse(begin.clone().chain([wait(3600)])),
        Script::sse(begin.chain(pings())),
    ] {
        let start = Instant::now();
        let mut stream = script.stream().await.unwrap();
        let late = Late::of(&stream);
        let (text, error) = drain(&mut stream).await;
        assert_eq!(
            (&*text, timeout_of(&error.unwrap())),
            ("Hel", "timeouts.idle")
        );
        assert_eq!(
            (late.verdict(), script.open_bodies()),
            (Some(Verdict::Transient), 0)
        );
        assert_eq!(
            timeout_of(&script.inspect().await.unwrap().error.unwrap()),
            "timeouts.idle"
        );
        assert_eq!(start.elapsed(), secs(240));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_causes_no_timeout() {
    let steps = [
        send(text("a")),
        wait(1),
        send(PING),
        wait(1),
        send(text("b")),
        wait(1),
        send(DONE),
    ];
    let mut stream = Script::sse(steps).stream().await.unwrap();
    for expected in [Some("a"), Some("b"), None] {
        sleep(secs(600)).await;
        let delta = stream.next().await.map(Result::unwrap);
        assert_eq!(delta.as_ref().and_then(|delta| delta.text()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_healthy_stream_is_never_cut() {
    let day = [wait(29), send(text("."))].into_iter().cycle().take(6000);
    let mut stream = Script::sse(day.chain([send(DONE)])).stream().await.unwrap();
    let (text, error) = drain(&mut stream).await;
    assert_eq!((text.len(), error.is_none()), (3000, true));
}

#[tokio::test(start_paused = true)]
async fn the_longest_timeouts_do_not_overflow() {
    let mut timeouts = Timeouts::default();
    let never = std::time::Duration::MAX;
    (timeouts.first_token, timeouts.idle, timeouts.reply) = (never, never, never);
    let script = Script::sse([wait(9999), send(text("a")), wait(9999), send(DONE)]);
    let mut stream = open(script.behind(builder(Api::OpenAi).timeouts(timeouts)))
        .await
        .unwrap();
    assert!(drain(&mut stream).await.1.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_stream_ends_soon_after_its_marker_though_the_socket_stays_open() {
    let start = Instant::now();
    let mut stream = Script::sse([send(text("a")), send(DONE), send(text("b")), wait(3600)])
        .stream()
        .await
        .unwrap();
    let (text, error) = drain(&mut stream).await;
    assert_eq!((&*text, error.is_none()), ("a", true));
    assert!(start.elapsed() < secs(1));
}

#[tokio::test(start_paused = true)]
async fn dropping_a_stream_closes_the_request_and_blames_nobody() {
    let script = Script::sse([send(text("a")), wait(3600)]);
    let stream = script.stream().await.unwrap();
    let late = Late::of(&stream);
    assert_eq!((script.open_bodies(), late.get()), (1, None));
    drop(stream);
    assert_eq!((script.open_bodies(), late.get()), (0, Some(None)));
}

#[tokio::test]
async fn the_end_updates_the_last_attempt_and_reports_priced_usage() {
    for (end, verdict) in [
        (send(DONE), Verdict::Success),
        (Step::Reset, Verdict::Transient),
    ] {
        let script = Script::sse([send(text("Hel")), usage(1, 2), end]);
        let mut stream =
            open(script.behind(builder(Api::OpenAi).price(Price::per_million(1e6, 1e6))))
                .await
                .unwrap();
        let attempt = Attempt::from(&Outcome::new(Verdict::Success));
        Classify::<(), _>::report(&Ai, &mut stream)
            .unwrap()
            .attempts
            .push(attempt);
        let late = Late::of(&stream);

        let (text, error) = drain(&mut stream).await;
        assert_eq!((&*text, stream.attempts()[0].verdict), ("Hel", verdict));
        assert_eq!(stream.report().usage().cost, Some(3.0));
        assert_eq!(late.get().unwrap().unwrap().usage(), stream.usage());
        assert!(error.is_none_or(|error| error.attempts() == stream.attempts()));
    }
}

#[tokio::test]
async fn only_a_whole_success_that_fits_is_assembled() {
    let whole = Script::sse([
        send(text("Hel")),
        send(text("lo")),
        send(STOP),
        usage(1, 2),
        send(DONE),
    ]);
    let reply = assemble(whole.stream().await.unwrap(), 5).await.unwrap();
    assert_eq!(
        (reply.text(), reply.usage().unwrap().total_tokens()),
        ("Hello", 3)
    );
    assert!(assemble(whole.stream().await.unwrap(), 4).await.is_none());

    let mut begun = whole.stream().await.unwrap();
    begun.next().await;
    assert!(assemble(begun, 99).await.is_none());
    let cut = Script::sse([send(text("Hel")), send(text("lo"))]);
    assert!(assemble(cut.stream().await.unwrap(), 99).await.is_none());

    let replayed = assemble(ChatStream::from(reply.clone()), 99).await.unwrap();
    assert_eq!(
        (replayed.text(), replayed.report()),
        ("Hello", reply.report())
    );
    assert_eq!(replayed.finish_reason(), Some(&FinishReason::Stop));
}

#[tokio::test]
async fn choices_are_not_mixed_and_each_must_finish() {
    let chunk = |index: u8, text: &str, finish: Value| json!({"choices": [{"index": index, "delta": {"content": text}, "finish_reason": finish}]});
    let events = [
        chunk(1, "other", Value::Null),
        chunk(0, "first", "stop".into()),
        chunk(1, "", "stop".into()),
    ];
    for (count, whole) in [(2, false), (3, true)] {
        let mut stream = Script::events(events[..count].to_vec())
            .stream()
            .await
            .unwrap();
        let (text, error) = drain(&mut stream).await;
        assert_eq!((&*text, error.is_none()), ("first", whole));
    }
    assert!(
        assemble(Script::events(events).stream().await.unwrap(), 99)
            .await
            .is_none()
    );
}

#[tokio::test]
async fn documents_with_no_framing_are_never_a_short_success() {
    for separator in ["\n", "\n\n"] {
        let lines = [
            r#"{"message":{"content":"Hel"}}"#,
            r#"{"message":{"content":"lo"}}"#,
        ]
        .join(separator);
        assert_eq!(
            Script::reply(200, lines)
                .stream()
                .await
                .unwrap_err()
                .verdict(),
            Verdict::Transient
        );
    }
}

#[tokio::test]
async fn tool_calls_and_reasoning_are_the_same_in_every_dialect() {
    let call = |call: Value| json!({"choices": [{"delta": {"tool_calls": [call]}}]});
    let thought = json!({"choices": [{"delta": {"reasoning": "Hm.", "reasoning_details": [{"text": "Hm."}]}}]});
    let finish = json!({"choices": [{"finish_reason": "tool_calls"}], "usage": {"prompt_tokens": 9, "completion_tokens": 14}});
    let interleaved = vec![
        thought.clone(),
        call(
            json!({"index": 0, "id": "x", "function": {"name": "tide", "arguments": "{\"port\":"}}),
        ),
        call(json!({"index": 1, "id": "y", "function": {"name": "moon"}})),
        call(json!({"index": 0, "id": "x", "function": {"name": "tide", "arguments": "1}"}})),
        call(json!({"index": 1, "function": {"arguments": "{}"}})),
        finish.clone(),
    ];
    let unindexed = vec![
        thought,
        call(json!({"id": "x", "function": {"name": "tide", "arguments": {"port": 1}}})),
        call(json!({"id": "y", "function": {"name": "moon", "arguments": "{}"}})),
        finish,
    ];
    let start = |index: u8, kind: &str, name: &str| json!({"type": "content_block_start", "index": index, "content_block": {"type": kind, "id": name, "name": name, "input": {}}});
    let input = |index: u8, json: &str| json!({"type": "content_block_delta", "index": index, "delta": {"type": "input_json_delta", "partial_json": json}});
    let anthropic = vec![
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "Hm."}}),
        start(1, "tool_use", "tide"),
        input(1, "{\"port\":"),
        input(1, "1}"),
        json!({"type": "content_block_stop", "index": 1}),
        start(2, "server_tool_use", "web_search"),
        input(2, "{\"query\":1}"),
        start(3, "tool_use", "moon"),
        input(3, ""),
        json!({"type": "content_block_stop", "index": 3}),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 14}}),
    ];
    let parts = json!([{"text": "Hm.", "thought": true}, {"functionCall": {"name": "tide", "args": {"port": 1}}}, {"functionCall": {"name": "moon"}}]);
    let gemini = vec![
        json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 14}}),
    ];

    for events in [interleaved, unindexed, anthropic, gemini] {
        let reply = assemble(Script::events(events).stream().await.unwrap(), 999)
            .await
            .unwrap();
        let calls: Vec<_> = reply
            .tool_calls()
            .iter()
            .map(|call| (call.name(), call.arguments()))
            .collect();
        assert_eq!(calls, [("tide", "{\"port\":1}"), ("moon", "{}")]);
        assert_ne!(reply.tool_calls()[0].id(), reply.tool_calls()[1].id());
        assert_eq!(
            (reply.reasoning(), reply.finish_reason()),
            (Some("Hm."), Some(&FinishReason::ToolCalls))
        );
        assert_eq!(reply.usage().unwrap().total_tokens(), 23);
    }
}
