use http::Request;
use serde_json::json;
use tower_ai::Api;
use tower_ai_testkit::{MockProvider, Reply};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_failure_has_the_shape_and_status_of_the_callers_api() {
    let too_long = Reply::raw(
        400,
        r#"{"error":{"message":"No.","code":"context_length_exceeded"}}"#,
    );
    for (reply, status, anthropic, openai, words) in [
        (
            too_long,
            400,
            "invalid_request_error",
            "invalid_request_error",
            "prompt is too long",
        ),
        (
            Reply::throttled(secs(900)),
            429,
            "rate_limit_error",
            "rate_limit_error",
            "429",
        ),
        (Reply::status(401), 502, "api_error", "server_error", "401"),
        (
            Reply::hang(),
            504,
            "timeout_error",
            "server_error",
            "deadline",
        ),
    ] {
        let answer = ask(
            &over(Api::OpenAi, reply.clone()).0,
            post(Api::Anthropic),
            hi(Api::Anthropic, json!({})),
        )
        .await;
        let body = answer.json();
        assert_eq!(
            (answer.status(), &body["type"], &body["error"]["type"]),
            (status, &json!("error"), &json!(anthropic))
        );
        assert!(
            answer.text().contains(words) && answer.header("request-id").len() == 32,
            "{body}"
        );

        let answer = ask(
            &over(Api::OpenAi, reply).0,
            post(Api::Responses),
            hi(Api::Responses, json!({})),
        )
        .await;
        let body = answer.json();
        assert_eq!(
            (answer.status(), body.get("type"), &body["error"]["type"]),
            (status, None, &json!(openai))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn with_nobody_to_ask_anthropics_callers_are_told_that_it_is_overloaded() {
    let mock = MockProvider::new(Reply::echo());
    let service = serve(client(
        [provider("a", Api::OpenAi, &mock).maintenance(true)],
    ));
    for (api, status, kind) in [
        (Api::Anthropic, 529, "overloaded_error"),
        (Api::Responses, 503, "server_error"),
    ] {
        let answer = ask(&service, post(api), streamed(api)).await;
        assert_eq!(
            (answer.status(), &answer.json()["error"]["type"]),
            (status, &json!(kind))
        );
        assert_eq!(answer.header("retry-after"), "1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_malformed_request_is_refused_unsent() {
    let (service, mock) = over(Api::Anthropic, Reply::echo());
    let service = service.max_body_bytes(1 << 20);
    let crowd = format!(r#"{{"messages": [{}{{}}]}}"#, "{},".repeat(50_000));
    for (request, body, status, named) in [
        (post(Api::Anthropic), "[]", 400, "an object"),
        (
            post(Api::Anthropic),
            r#"{"messages": [1]}"#,
            400,
            "`messages`",
        ),
        (
            post(Api::Anthropic),
            r#"{"messages": [], "max_tokens": "9"}"#,
            400,
            "`max_tokens`",
        ),
        (
            post(Api::Anthropic),
            r#"{"messages": [], "stream": 1}"#,
            400,
            "stream",
        ),
        (
            post(Api::Anthropic),
            r#"{"messages": []} x"#,
            400,
            "trailing",
        ),
        (post(Api::Anthropic), &crowd, 400, "limit"),
        (
            post(Api::Anthropic),
            &" ".repeat(2 << 20),
            413,
            "request_too_large",
        ),
        (Request::post("/v1/messages"), "{}", 415, "Content-Type"),
        (Request::get("/v1/messages"), "", 405, "method"),
        (
            post_to("/v1/messages/batches"),
            "{}",
            404,
            "not_found_error",
        ),
        (
            post_to("/v1/threads/t/messages").header("anthropic-version", "1"),
            "{}",
            404,
            "route",
        ),
    ] {
        let answer = ask(&service, request, body).await;
        assert_eq!(
            (answer.status(), &answer.json()["type"]),
            (status, &json!("error")),
            "{named}"
        );
        assert!(answer.text().contains(named), "{}", answer.text());
    }
    assert_eq!(mock.calls(), 0);
}
