use std::process::Command;

use tower_ai_testkit::{MockServer, Reply};

use crate::support::*;

/// A gateway whose first provider failed two calls that the second answered.
async fn after_a_failover() -> (Gateway, [MockServer; 2]) {
    let ((_, a), (_, b)) = (mock(Reply::status(503)).await, mock(Reply::echo()).await);
    let keys = "requests_per_minute = 60\nprice = { input = 2.0, output = 8.0 }";
    let gateway = Gateway::over(&a, "", &(provider("spare", &b.url()) + keys), &[]).await;
    for stream in [false, true] {
        answer(gateway.chat(&ask("hi", stream)).await).await;
    }
    (gateway, [a, b])
}

#[tokio::test]
async fn the_page_the_json_and_the_metrics_show_the_traffic() {
    let (gateway, _servers) = after_a_failover().await;
    let status = gateway.status().await;
    assert_eq!(status["overall"]["calls"]["succeeded"], 2);
    assert_eq!(status["providers"][0]["calls"]["failed"], 2);

    let failures = r#"tower_ai_provider_calls_total{provider="a",verdict="transient"} 2"#;
    for (path, kind, shown) in [
        ("/health", "text/html", "spare"),
        ("/metrics", "text/plain; version=0.0.4", failures),
    ] {
        let response = send(gateway.get(path)).await;
        assert!(header(&response, "content-type").unwrap().starts_with(kind));
        let text = response.text().await.unwrap();
        assert!(text.contains(shown), "{text}");
    }
}

#[tokio::test]
#[ignore = "needs promtool on PATH"]
async fn promtool_accepts_the_metrics() {
    let (gateway, _servers) = after_a_failover().await;
    let text = send(gateway.get("/metrics")).await.text().await.unwrap();
    assert!(text.contains("first_token_seconds_bucket") && text.contains("quota_left"));

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut promtool = Command::new("promtool");
    promtool.args(["check", "metrics"]);
    let output = promtool.stdin(file.reopen().unwrap()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

const WITH_OPERATOR: [&str; 4] = ["--token-env", "ALICE", "--operator-token-env", "BOB"];

#[tokio::test]
async fn an_operator_reads_and_cannot_spend_and_a_caller_spends_and_cannot_read() {
    let (_, server) = mock(Reply::echo()).await;
    let gateway = Gateway::over(&server, "", "", &WITH_OPERATOR).await;
    for path in ["/health", "/health.json", "/metrics"] {
        let get = || gateway.get(path);
        for (request, status) in [
            (get().bearer_auth("bob-token"), 200),
            (get().basic_auth("anyone", Some("bob-token")), 200),
            (get().basic_auth("", Some("bob-token")), 200),
            (get(), 401),
            (get().bearer_auth("alice-token"), 401),
            (get().basic_auth("alice", Some("alice-token")), 401),
            (get().basic_auth("bob-token", Some("")), 401),
            (get().header("authorization", "Basic !"), 401),
        ] {
            let response = send(request).await;
            assert_eq!(response.status(), status, "{path}");
            let challenge = header(&response, "www-authenticate");
            let prompts = challenge.is_some_and(|it| it.starts_with("Basic "));
            assert_eq!(prompts, status == 401);
        }
    }
    let chat = || gateway.post(CHAT).json(&ask("hi", false));
    for (request, status) in [
        (chat().bearer_auth("alice-token"), 200),
        (chat().bearer_auth("bob-token"), 401),
        (chat().basic_auth("bob", Some("bob-token")), 401),
        (gateway.get("/nowhere"), 401),
    ] {
        assert_eq!(send(request).await.status(), status);
    }
}

#[tokio::test]
async fn an_operator_token_that_is_blank_or_can_spend_stops_the_start() {
    for (variable, problem) in [("BLANK", "holds no token"), ("ALICE", "a caller's token")] {
        let (mut command, _file) = command(&provider("a", "http://127.0.0.1:1"), "127.0.0.1:0");
        command.args(["--token-env", "ALICE", "--operator-token-env", variable]);
        let output = command.output().await.unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(problem));
    }
}

#[tokio::test]
async fn a_caller_with_no_token_is_anonymous_and_its_request_is_found_by_its_id() {
    let (gateway, _servers) = after_a_failover().await;
    let reply = send(
        gateway
            .post(CHAT)
            .header("x-request-id", "a b&c")
            .json(&ask("hi", false)),
    )
    .await;
    assert_eq!(header(&reply, "x-request-id"), Some("a b&c"));
    let found: serde_json::Value = send(gateway.get("/health.json?request=a+b%26c"))
        .await
        .json()
        .await
        .unwrap();
    assert_eq!(found["requests"].as_array().unwrap().len(), 1);
    assert_eq!(found["requests"][0]["tenant"], "anonymous");
    let page = send(gateway.get("/health?request=a+b%26c"))
        .await
        .text()
        .await
        .unwrap();
    assert!(page.contains("id a b&amp;c"));
}

#[tokio::test]
async fn a_browser_that_cannot_sign_in_is_told_which_flag_would_let_it() {
    let (_, server) = mock(Reply::echo()).await;
    let gateway = Gateway::over(&server, "", "", &WITH_OPERATOR[..2]).await;
    let response = send(gateway.get("/health")).await;
    assert_eq!(response.status(), 401);
    assert!(
        response
            .text()
            .await
            .unwrap()
            .contains("--operator-token-env")
    );
}
