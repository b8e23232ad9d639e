use serde_json::json;
use tower_ai_testkit::Reply;

use crate::support::*;

const TOKENS: [&str; 4] = ["--token-env", "ALICE", "--token-env", "BOB"];

#[tokio::test]
async fn every_route_needs_a_token() {
    let (mock, server) = mock(Reply::echo()).await;
    let gateway = Gateway::over(&server, "", "", &TOKENS).await;
    let requests = || {
        [
            gateway.post(CHAT).json(&ask("hi", false)),
            gateway.post(EMBEDDINGS).json(&json!({"input": "hi"})),
            gateway.get("/health"),
            gateway.get("/health.json"),
            gateway.get("/metrics"),
        ]
    };
    for request in requests() {
        let response = send(request).await;
        assert_eq!(header(&response, "www-authenticate"), Some("Bearer"));
        refusal(response, 401).await;
    }
    for wrong in [
        "Bearer",
        "Bearer alice",
        "Bearer alice-token2",
        "Bearer ALICE-TOKEN",
        "Digest alice-token",
        "alice-token",
    ] {
        for request in requests() {
            refusal(send(request.header("authorization", wrong)).await, 401).await;
        }
    }
    assert_eq!(mock.calls(), 0);

    for right in ["Bearer alice-token", "bearer bob-token"] {
        for request in requests() {
            let response = send(request.header("authorization", right)).await;
            let is_for_operators = response.url().path() == "/metrics";
            assert_eq!(response.status(), if is_for_operators { 403 } else { 200 });
        }
    }
}

#[tokio::test]
async fn a_callers_credentials_reach_no_provider_and_no_log() {
    let (mock, server) = mock(Reply::status(503)).await;
    let keys = "api_key_env = 'PROVIDER_KEY'".to_owned() + &provider("keyless", &server.url());
    let gateway = Gateway::over(&server, NO_RETRY, &keys, &[]).await;
    for (path, body) in [
        (CHAT, ask("private words", false)),
        (CHAT, ask("private words", true)),
        (EMBEDDINGS, json!({"input": "private words"})),
    ] {
        let request = gateway
            .post(&format!("{path}?key=secret"))
            .bearer_auth("secret")
            .header("x-api-key", "secret")
            .header("cookie", "id=secret");
        refusal(send(request.json(&body)).await, 502).await;
    }

    let sent = mock.requests();
    let keys: Vec<_> = sent.iter().map(|it| it.header("authorization")).collect();
    assert_eq!(keys, [Some("Bearer provider-key"), None].repeat(3));
    for request in &sent {
        let values = request.headers.values().map(|it| it.to_str().unwrap());
        let all = values.collect::<String>() + &request.body.to_string();
        assert!(!all.contains("secret") && request.query.is_none());
    }
    let log = gateway.log_with("call failed").await;
    for hidden in ["secret", "provider-key", "private words"] {
        assert!(!log.contains(hidden), "{log}");
    }
}

#[tokio::test]
async fn callers_do_not_get_each_others_cached_answers() {
    for (args, anonymous) in [(&TOKENS[..], 401), (&[], 502)] {
        let (mock, server) = mock(Reply::status(503)).await;
        let top = format!("{NO_RETRY}serve_stale_for = '1h'");
        let gateway = Gateway::over(&server, &top, "", args).await;
        let request = || gateway.post(CHAT).json(&ask("my balance?", false));

        mock.push(Reply::text("Twelve."));
        let alice = async || answer(send(request().bearer_auth("alice-token")).await).await;
        assert_eq!(alice().await, ["a", "Twelve."]);
        refusal(send(request().bearer_auth("bob-token")).await, 502).await;
        refusal(send(request()).await, anonymous).await;
        assert_eq!(alice().await, ["cache", "Twelve."]);
    }
}

#[tokio::test]
async fn a_callers_token_shows_nothing_of_other_tenants_or_their_errors() {
    let (mock, server) = mock(Reply::echo().usage(7001, 0)).await;
    let args = ["--token-env", "alice=ALICE", "--token-env", "bobby=BOB"];
    let gateway = Gateway::over(
        &server,
        NO_RETRY,
        "price = { input = 1, output = 1 }",
        &args,
    )
    .await;
    let chat = |token| {
        send(
            gateway
                .post(CHAT)
                .bearer_auth(token)
                .json(&ask("hi", false)),
        )
    };
    answer(chat("alice-token").await).await;
    mock.push(Reply::echo().usage(10, 0));
    answer(chat("bob-token").await).await;
    mock.set(Reply::raw(500, r#"{"error":{"message":"private words"}}"#));
    refusal(chat("alice-token").await, 502).await;

    for path in ["/health", "/health.json"] {
        let text = send(gateway.get(path).bearer_auth("bob-token"))
            .await
            .text()
            .await
            .unwrap();
        assert!(text.contains("bobby"), "{text}");
        for hidden in ["alice", "private words", "7001", "7011", "7,011"] {
            assert!(!text.contains(hidden), "{hidden} in {text}");
        }
    }
}

#[tokio::test]
async fn with_no_token_it_listens_beyond_loopback_only_if_told_to() {
    // The address is kept for documentation, so no machine has it and nothing is ever bound.
    for (args, problem) in [
        (&[][..], "--open"),
        (&["--open"], "cannot listen"),
        (&TOKENS, "cannot listen"),
    ] {
        let (mut command, _file) = command(&provider("a", "http://127.0.0.1:1"), "192.0.2.1:0");
        let output = command.args(args).output().await.unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(problem),
            "{output:?}"
        );
    }
}

#[tokio::test]
async fn a_token_may_come_in_x_api_key_and_a_refusal_is_in_the_routes_shape() {
    let (mock, server) = mock(Reply::echo()).await;
    let gateway = Gateway::over(
        &server,
        "",
        "",
        &["--token-env", "ALICE", "--max-body-bytes", "200"],
    )
    .await;
    for (key, prompt, status, kind) in [
        ("alice-token", "hi", 200, "message"),
        ("wrong", "hi", 401, "error"),
        ("alice-token", &"long ".repeat(50), 413, "error"),
    ] {
        let request = gateway.post("/v1/messages").header("x-api-key", key);
        let response = send(request.bearer_auth("stale").json(&ask(prompt, false))).await;
        assert_eq!(response.status(), status);
        assert_eq!(
            response.json::<serde_json::Value>().await.unwrap()["type"],
            kind
        );
    }
    assert_eq!(mock.requests()[0].header("x-api-key"), None);
}
