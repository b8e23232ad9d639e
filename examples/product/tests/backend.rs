//! The example as it runs, against a mock provider on loopback.

use std::process::Stdio;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tower_ai_testkit::{MockProvider, Reply};

#[tokio::test]
async fn it_streams_logs_and_stops_a_tenant_whose_budget_is_spent() {
    // At the large model's price, one reply is a trial's whole budget.
    let mock = MockProvider::new(Reply::echo().usage(0, 125_000));
    let server = mock.listen().await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let mut backend = Command::new(env!("CARGO_BIN_EXE_example-product"))
        .envs([("SMALL", "s"), ("MEDIUM", "m"), ("LARGE", "l")])
        .envs([
            ("API_KEY", "test"),
            ("LISTEN", "127.0.0.1:0"),
            ("NO_PROXY", "*"),
        ])
        .env("BASE_URL", server.url())
        .current_dir(&folder)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(backend.stdout.take().unwrap()).lines();
    let mut line = async || lines.next_line().await.unwrap().unwrap();
    let (url, job) = (line().await, line().await);
    assert!(job.contains(r#""tenant":"jobs""#), "{job}");

    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    for (path, status, text, cost) in [
        ("trial/smart", 200, "Low tide at noon", 1.0),
        ("trial/fast", 429, "the `trial` budget of $1 is spent", 0.0),
        ("acme/fast", 200, "Low tide at noon", 0.05),
    ] {
        let reply = http.post(format!("{url}/{path}")).body("Low tide at noon");
        let reply = reply.send().await.unwrap();
        assert_eq!(reply.status(), status);
        assert_eq!(reply.text().await.unwrap(), text);
        let record: Value = serde_json::from_str(&line().await).unwrap();
        assert_eq!(record["usage"]["cost"], cost);
    }
}

#[test]
fn it_is_under_sixty_lines() {
    assert!(include_str!("../src/main.rs").lines().count() < 60);
}
