//! A request that meets a provider of its own API.

use serde_json::json;
use tower_ai::Api;
use tower_ai_testkit::{Ending, MockProvider, Reply};

use crate::support::*;

const MESSAGE: &str = r#"{ "type": "message", "x_new": 1.50, "stop_reason": "pause_turn",
  "content": [{"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}] }"#;
const RESPONSE: &str = r#"{ "object": "response", "status": "completed", "x_new": 1.50,
  "output": [{"type": "web_search_call", "id": "ws_1"}] }"#;

#[tokio::test(start_paused = true)]
async fn it_goes_as_it_came_and_so_does_its_reply() {
    for (api, reply) in [(Api::Anthropic, MESSAGE), (Api::Responses, RESPONSE)] {
        let (chat, own) = (
            MockProvider::new(Reply::echo()),
            MockProvider::new(Reply::raw(200, reply)),
        );
        let providers = [
            provider("chat", Api::OpenAi, &chat),
            provider("a", api, &own),
            provider("b", api, &chat),
        ];
        let more = json!({"tools": [{"type": "web_search"}], "x_new": {"z": null}, "temperature": 0.2, "stream": false});
        let answer = ask(&serve(client(providers)), post(api), hi(api, more.clone())).await;
        assert_eq!(
            (answer.text(), answer.header("x-ai-warning"), chat.calls()),
            (reply, "", 0)
        );

        let (mut expected, sent) = (hi(api, more), last_body(&own));
        assert!(sent["model"].as_str().unwrap().ends_with("-a"));
        expected["model"] = sent["model"].clone();
        if api == Api::Responses {
            expected["store"] = false.into();
        }
        assert_eq!(sent, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn events_return_byte_for_byte_however_they_are_framed() {
    let events = [
        ": hello",
        "event: message_start\ndata: {\"type\":\"message_start\",\"message\":{}}",
        "event: ping\ndata: {\"type\": \"ping\"}",
        "event: content_block_start\ndata: {\"type\":\"content_block_start\",\ndata: \"content_block\":{\"type\":\"x_new\"}}",
        "event: x_new\nid: 7\ndata: {\"type\":\"x_new\"}",
        "data: {\"type\":\"message_delta\",\"delta\":{\"stop_reason\":\"end_turn\"}}",
        "event: message_stop\ndata: {\"type\":\"message_stop\"}",
    ]
    .join("\n\n");
    for ending in ["\n\n", "\n", "\n\ndata: [DONE]\n\n"] {
        for (line_end, frame) in [("\n", 1), ("\n", 37), ("\r\n", 1), ("\r\n", 10_000)] {
            let sent = [&events, ending].concat().replace('\n', line_end);
            let frames = sent.as_bytes().chunks(frame).map(Vec::from);
            let (service, _) = over(Api::Anthropic, Reply::chunks(frames, Ending::Clean));
            assert_eq!(
                ask(&service, post(Api::Anthropic), streamed(Api::Anthropic))
                    .await
                    .text(),
                sent
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_relay_that_answers_in_another_form_is_translated() {
    let whole =
        r#"{"type":"message","content":[{"type":"text","text":"Noon."}],"stop_reason":"end_turn"}"#;
    for reply in [
        Reply::raw(200, whole),
        chat_stream([json!({"content": "Noon."})], "stop"),
    ] {
        let (service, _) = over(Api::Anthropic, reply);
        let answer = ask(&service, post(Api::Anthropic), streamed(Api::Anthropic)).await;
        assert_eq!(answer.output(), [json!({"type": "text", "text": "Noon."})]);
    }
}

#[tokio::test(start_paused = true)]
async fn of_the_callers_headers_only_versions_and_betas_go_on_and_only_to_its_own_api() {
    let (a, b) = (
        MockProvider::new(Reply::status(503)),
        MockProvider::new(Reply::echo()),
    );
    let claude = provider("a", Api::Anthropic, &a)
        .key("ours")
        .header("anthropic-beta", "one");
    let service = serve(client([claude, provider("b", Api::OpenAi, &b)]));
    let mut request = post_to("/v1/messages?beta=true");
    for header in [
        ("anthropic-beta", "two"),
        ("anthropic-version", "2030-01-01"),
        ("x-api-key", "theirs"),
        ("cookie", "c"),
    ] {
        request = request.header(header.0, header.1);
    }
    assert_eq!(
        ask(&service, request, hi(Api::Anthropic, json!({})))
            .await
            .status(),
        200
    );
    let (to_a, to_b) = (&a.requests()[0], &b.requests()[0]);
    let names = ["anthropic-beta", "anthropic-version", "x-api-key", "cookie"];
    assert_eq!(
        names.map(|it| to_a.header(it)),
        [Some("one,two"), Some("2030-01-01"), Some("ours"), None]
    );
    assert_eq!(
        (names.map(|it| to_b.header(it)), &to_a.query),
        ([None; 4], &None)
    );
}

#[tokio::test(start_paused = true)]
async fn the_providers_settings_fill_in_what_it_leaves_unset() {
    let mock = MockProvider::new(Reply::echo());
    let settings = provider("a", Api::Responses, &mock).param("reasoning_effort", "low");
    let service = serve(client([settings.param("top_p", 0.5).drop_params(["user"])]));
    let body = hi(
        Api::Responses,
        json!({"top_p": 0.9, "user": "u", "reasoning": null}),
    );
    let answer = ask(&service, post(Api::Responses), body).await;
    let sent = last_body(&mock);
    assert_eq!(
        (
            &sent["reasoning"]["effort"],
            &sent["top_p"],
            sent.get("user")
        ),
        (&json!("low"), &json!(0.9), None)
    );
    assert_eq!(
        answer.header("x-ai-warning"),
        "`user` was left out of the request"
    );
}

#[tokio::test(start_paused = true)]
async fn a_model_that_refuses_sampling_is_asked_again_without_it() {
    let refusal = json!({"error": {"message": "`temperature` is deprecated for this model."}});
    let (service, mock) = over(Api::Anthropic, Reply::echo());
    mock.push(Reply::raw(400, refusal.to_string()));
    let answer = ask(
        &service,
        post(Api::Anthropic),
        hi(Api::Anthropic, json!({"temperature": 0.2})),
    )
    .await;
    assert_eq!(
        answer.header("x-ai-warning"),
        "`temperature` was left out of the request"
    );
}

#[tokio::test(start_paused = true)]
async fn a_stored_answer_is_in_the_callers_own_api() {
    let mock = MockProvider::new(Reply::echo());
    let client = client([provider("a", Api::Anthropic, &mock)]);
    let service = serve(client.serve_stale_for(secs(60)).static_answer("Busy."));
    let live = ask(
        &service,
        post(Api::Anthropic),
        hi(Api::Anthropic, json!({})),
    )
    .await;
    mock.set(Reply::status(503));
    let cached = ask(
        &service,
        post(Api::Anthropic),
        hi(Api::Anthropic, json!({})),
    )
    .await;
    assert_eq!(
        (cached.text(), cached.header("x-ai-source")),
        (live.text(), "cache")
    );
    let cached = ask(&service, post(Api::Anthropic), streamed(Api::Anthropic)).await;
    assert_eq!(cached.output(), live.output());

    let busy = ask(&service, post(Api::Responses), streamed(Api::Responses)).await;
    assert_eq!(busy.output()[0]["content"][0]["text"], "Busy.");
    assert_eq!(busy.header("x-ai-degraded"), "true");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_with_no_content_is_a_reply() {
    let usage = json!({"input_tokens": 9, "output_tokens": 0});
    let refusal = json!({"type": "message", "role": "assistant", "content": [], "stop_reason": "refusal", "usage": usage});
    let events = [
        json!({"type": "message_start", "message": {"content": [], "usage": usage}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "refusal"}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    let events =
        events.map(|it| format!("event: {}\ndata: {it}\n\n", it["type"].as_str().unwrap()));
    for (reply, stream, sent) in [
        (
            Reply::raw(200, refusal.to_string()),
            false,
            refusal.to_string(),
        ),
        (
            Reply::chunks(events.clone(), tower_ai_testkit::Ending::Clean),
            true,
            events.concat(),
        ),
    ] {
        let (service, _) = over(Api::Anthropic, reply);
        let answer = ask(
            &service,
            post(Api::Anthropic),
            hi(Api::Anthropic, json!({"stream": stream})),
        )
        .await;
        assert_eq!((answer.status(), answer.text()), (200, &*sent));
    }
}

#[tokio::test(start_paused = true)]
async fn a_temperature_refused_beside_thinking_is_sent_again_without_it() {
    let (service, mock) = over(Api::Anthropic, Reply::text("Noon."));
    let words = "`temperature` may only be set to 1 when thinking is enabled";
    mock.push(Reply::raw(
        400,
        json!({"error": {"type": "invalid_request_error", "message": words}}).to_string(),
    ));
    let thinking = json!({"type": "enabled", "budget_tokens": 1024});
    for more in [
        json!({"temperature": 0, "thinking": thinking}),
        json!({"temperature": 0}),
    ] {
        assert_eq!(
            ask(&service, post(Api::Anthropic), hi(Api::Anthropic, more))
                .await
                .status(),
            200
        );
    }
    assert_eq!(
        (mock.calls(), &last_body(&mock)["temperature"]),
        (3, &json!(0))
    );
}

#[tokio::test(start_paused = true)]
async fn a_providers_effort_fits_around_what_the_caller_asks() {
    let forced = json!({"max_tokens": 9000, "tools": [{"name": "f", "input_schema": {}}], "tool_choice": {"type": "any"}});
    for (api, more, field, expected) in [
        (Api::Anthropic, forced, "thinking", json!(null)),
        (
            Api::Responses,
            json!({"reasoning": {"summary": "auto"}}),
            "reasoning",
            json!({"effort": "medium", "summary": "auto"}),
        ),
    ] {
        let mock = MockProvider::new(Reply::text("Noon."));
        let service = serve(client([
            provider("a", api, &mock).param("reasoning_effort", "medium")
        ]));
        ask(&service, post(api), hi(api, more)).await;
        assert_eq!(last_body(&mock)[field], expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stored_answer_is_not_streamed_if_that_could_lose_a_call() {
    let mock = MockProvider::new(Reply::text("Noon."));
    let service = serve(client([provider("a", Api::Responses, &mock)]).serve_stale_for(secs(60)));
    let body = |stream| {
        hi(
            Api::Responses,
            json!({"stream": stream, "tools": [{"type": "custom", "name": "sql"}]}),
        )
    };
    ask(&service, post(Api::Responses), body(false)).await;
    mock.set(Reply::status(503));
    for (stream, status) in [(false, 200), (true, 502)] {
        assert_eq!(
            ask(&service, post(Api::Responses), body(stream))
                .await
                .status(),
            status
        );
    }
}
