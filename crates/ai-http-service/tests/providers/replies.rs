use ai_http_service::{
    Ai, Api, ChatReply, ChatRequest, FinishReason, Price, ProviderError, estimate_tokens,
};
use serde_json::json;
use tokio::time::Instant;
use tower::ServiceExt;
use tower_ai_core::{Classify, Source, Verdict};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_reply_says_who_answered_how_fast_and_at_what_cost() {
    let body = json!({
        "model": "demo-2026",
        "choices": [{"message": {"content": "Noon.", "reasoning_content": "Hm."}, "finish_reason": "length"}],
        "usage": {"prompt_tokens": 500_000, "completion_tokens": 250_000},
    });
    let script = Script::new(200, [wait(2), send(body.to_string())])
        .header("x-ratelimit-remaining-requests", "7")
        .header("x-ratelimit-reset-requests", "3s");
    let mut reply = chat(script.behind(builder(Api::OpenAi).price(Price::per_million(2.0, 8.0))))
        .await
        .unwrap();
    assert_eq!(
        (reply.text(), reply.reasoning(), reply.model()),
        ("Noon.", Some("Hm."), "demo-2026")
    );
    assert_eq!((reply.source().as_str(), reply.latency()), ("a", secs(2)));
    assert_eq!(reply.finish_reason(), Some(&FinishReason::Length));
    assert!(reply.warnings().is_empty());

    let outcome = Classify::<(), _>::response(&Ai, &reply);
    assert_eq!(outcome.usage().unwrap().cost, Some(3.0));
    assert_eq!(outcome.allowances().requests.unwrap().remaining, 7);

    Classify::<(), _>::report(&Ai, &mut reply).unwrap().source = Some(Source::Cache);
    assert_eq!(
        Classify::<(), _>::response(&Ai, &reply),
        Verdict::Success.into()
    );
    assert_eq!(ChatReply::from_text("Busy.").source(), &Source::Static);
}

#[tokio::test]
async fn usage_means_the_same_in_every_dialect() {
    for body in [
        json!({"choices": [{"message": {}}], "usage": {"prompt_tokens": 30, "completion_tokens": 12,
            "prompt_tokens_details": {"cached_tokens": 20}}}),
        json!({"object": "response", "usage": {"input_tokens": 30, "output_tokens": 12,
            "input_tokens_details": {"cached_tokens": 20}}}),
        json!({"type": "message", "content": [], "usage": {"input_tokens": 4, "output_tokens": 12,
            "cache_creation_input_tokens": 6, "cache_read_input_tokens": 20}}),
        json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 28,
            "toolUsePromptTokenCount": 2, "cachedContentTokenCount": 20, "candidatesTokenCount": 7, "thoughtsTokenCount": 5}}),
    ] {
        let usage = Script::reply(200, &body)
            .chat()
            .await
            .unwrap()
            .usage()
            .unwrap();
        assert_eq!(
            (usage.input_tokens, usage.cached_tokens, usage.output_tokens),
            (30, 20, 12),
            "{body}"
        );
    }
}

#[tokio::test]
async fn text_in_an_odd_place_is_a_success_with_a_warning() {
    for body in [
        json!({"content": "found"}),
        json!({"text": "found"}),
        json!({"response": "found"}),
        json!({"message": {"content": "found"}}),
        json!({"choices": [], "content": [{"text": "found"}]}),
        json!({"choices": [{"text": "found"}]}),
        json!({"choices": [{"content": "found"}]}),
        json!({"choices": [{"message": {"text": "found"}}]}),
    ] {
        let reply = Script::reply(200, &body).chat().await.unwrap();
        assert_eq!(
            (reply.text(), reply.warnings().len()),
            ("found", 1),
            "{body}"
        );
        assert_eq!(
            reply.to_openai()["choices"][0]["message"]["content"],
            "found"
        );
    }
}

#[tokio::test]
async fn a_field_of_the_wrong_type_or_an_empty_error_spoils_nothing() {
    let body = json!({"model": 3, "usage": "none", "error": {"message": "", "code": null}, "data": [1],
        "choices": [{"index": "0", "message": {"content": "ok", "tool_calls": false}, "finish_reason": 1}]});
    let reply = Script::reply(200, format!("\u{feff}{body}"))
        .chat()
        .await
        .unwrap();
    assert_eq!(
        (reply.text(), reply.model(), reply.usage()),
        ("ok", "demo", None)
    );
}

#[tokio::test]
async fn an_unreadable_reply_is_kept_to_500_characters() {
    for status in [200, 504] {
        let error = Script::reply(status, "ก".repeat(9000))
            .chat()
            .await
            .unwrap_err();
        assert_eq!(error.verdict(), Verdict::Transient);
        assert_eq!(error.to_string().matches('ก').count(), 500);
    }
    let echo = json!({"error": {"message": "ก\n".repeat(9000), "code": "ข".repeat(9000)}});
    let shown = Script::reply(400, echo)
        .chat()
        .await
        .unwrap_err()
        .to_string();
    assert!(shown.chars().count() < 1100 && !shown.contains('\n'));
}

#[tokio::test]
async fn an_error_keeps_its_status_code_message_and_allowances() {
    let script = Script::reply(
        429,
        json!({"error": {"message": "Slow down.", "code": "rate_limit_exceeded"}}),
    )
    .header("x-ratelimit-remaining-tokens", "5")
    .header("x-ratelimit-reset-tokens", "1s")
    .header("x-should-retry", "false");
    let error = script.chat().await.unwrap_err();
    let cause: &ProviderError = error.downcast_ref().unwrap();
    assert_eq!(
        (cause.status().unwrap().as_u16(), cause.code()),
        (429, Some("rate_limit_exceeded"))
    );
    assert_eq!(
        error.to_string(),
        "HTTP 429 (rate_limit_exceeded): Slow down."
    );
    assert_eq!(error.outcome().allowances().tokens.unwrap().remaining, 5);
    assert!(!error.outcome().is_retryable());
}

#[tokio::test]
async fn errors_beyond_the_cases_get_their_verdicts() {
    use Verdict::*;
    let message = |text: &str| json!({"error": {"message": text}});
    let kind = |kind: &str| json!({"type": "error", "error": {"type": kind}});
    for (status, body, verdict, wait_ms) in [
        (302, json!(null), Unusable, None),
        (498, json!(null), Throttled, None),
        (501, json!(null), Unusable, None),
        (400, message("Model Not Exist"), Unusable, None),
        (
            400,
            message("this model does not support tools"),
            Unfit,
            None,
        ),
        (400, json!({"echo": "context length"}), Invalid, None),
        (500, message("input is too large to process"), Unfit, None),
        (429, message("Please retry in 1.5s."), Throttled, Some(1500)),
        (
            429,
            message("Try again in 2 minutes"),
            Throttled,
            Some(120_000),
        ),
        (429, message("Try again in a moment"), Throttled, None),
        (
            503,
            message("Retry after 86400 seconds."),
            Transient,
            Some(86_400_000),
        ),
        (
            429,
            json!({"error": {"metadata": {"headers": {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "9"}}}}),
            Throttled,
            Some(9000),
        ),
        (200, kind("authentication_error"), Unusable, None),
        (200, kind("insufficient_quota"), Unusable, None),
        (200, kind("invalid_request_error"), Invalid, None),
        (
            200,
            json!({"error": "it broke", "content": "x"}),
            Transient,
            None,
        ),
        (
            200,
            json!({"object": "response", "status": "failed"}),
            Transient,
            None,
        ),
        (200, json!({"choices": [{}]}), Transient, None),
        (
            200,
            json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}),
            Unfit,
            None,
        ),
        (
            200,
            json!({"choices": [{"message": {"content": "x"}, "finish_reason": "insufficient_system_resource"}]}),
            Transient,
            None,
        ),
    ] {
        let error = Script::reply(status, &body).chat().await.unwrap_err();
        let wait = error.retry_after().map(|wait| wait.as_millis());
        assert_eq!(
            (error.verdict(), wait),
            (verdict, wait_ms),
            "{status} {body}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_or_stalled_error_body_leaves_the_status_to_decide() {
    for end in [Step::Reset, wait(3600)] {
        let script = Script::new(429, [send("{\"err"), end]).header("retry-after", "20");
        let start = Instant::now();
        let error = script.chat().await.unwrap_err();
        assert_eq!(
            (error.verdict(), error.retry_after()),
            (Verdict::Throttled, Some(secs(20)))
        );
        assert!(start.elapsed() <= secs(5));
    }
}

#[tokio::test(start_paused = true)]
async fn keep_alives_do_not_extend_the_reply_timeout() {
    let script = Script::new(200, [send("\n"), wait(7)].into_iter().cycle());
    let start = Instant::now();
    assert_eq!(
        timeout_of(&script.chat().await.unwrap_err()),
        "timeouts.reply"
    );
    assert_eq!(
        timeout_of(&script.inspect().await.unwrap_err()),
        "timeouts.reply"
    );
    assert_eq!((start.elapsed(), script.open_bodies()), (secs(120), 0));
}

#[tokio::test]
async fn an_endpoint_can_be_called_in_a_spawned_task() {
    let call = Script::reply(200, OK)
        .endpoint(Api::OpenAi)
        .oneshot(ChatRequest::from("hi"));
    assert_eq!(tokio::spawn(call).await.unwrap().unwrap().text(), "ok");
}

#[test]
fn estimates_count_every_byte_of_other_scripts_and_no_image_data() {
    assert_eq!(estimate_tokens("a".repeat(1 << 20)), 1 << 18);
    assert_eq!(estimate_tokens(format!("abcd{}", "ก🌊".repeat(1000))), 7001);
    let image =
        ChatRequest::from("hi").image(format!("data:image/png;base64,{}", "A".repeat(1 << 20)));
    assert!((1600..1700).contains(&image.estimated_tokens()));
    let tool = ChatRequest::from("hi").tool("t", &"a".repeat(4000), json!({}));
    assert!(tool.estimated_tokens() > 1000);
}

#[test]
fn the_worst_case_is_the_cap_for_every_choice() {
    let script = Script::reply(200, OK);
    let open_ended = script.behind(
        builder(Api::OpenAi)
            .max_output_tokens(100)
            .price(Price::per_million(0.0, 1e6)),
    );
    let request = ChatRequest::from("hi");
    assert_eq!(open_ended.output_cap(&request), None);
    assert_eq!(
        open_ended.output_cap(&request.clone().max_cost(1.0)),
        Some(100)
    );
    for three in [json!(3), json!(3.0), json!("3")] {
        let request = request.clone().field("n", three);
        assert_eq!(open_ended.worst_case(&request).cost, Some(300.0));
    }
    assert_eq!(
        script.endpoint(Api::Anthropic).output_cap(&request),
        Some(4096)
    );

    let capped = script
        .behind(builder(Api::Gemini).param("generationConfig", json!({"maxOutputTokens": 9})));
    assert_eq!(capped.output_cap(&request), Some(9));
    assert_eq!(
        capped
            .worst_case(&request.max_output_tokens(5))
            .output_tokens,
        5
    );
}
