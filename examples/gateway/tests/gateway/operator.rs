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
