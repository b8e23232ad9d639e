use std::process::Stdio;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tower_ai_testkit::{Ending, Received, Reply};

use crate::support::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gateway/openai_sdk.py");
const AGENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gateway/sdk_loops.py");

/// Each API and a model of it, with what shows that it got its reasoning back.
const PROVIDERS: [(&str, &str, &str); 4] = [
    ("openai", "deepseek-chat", "Ask the port."),
    ("anthropic", "claude-sonnet-4-5", "\"signature\""),
    ("gemini", "gemini-3-pro", "\"thoughtSignature\""),
    ("responses", "gpt-6", "\"encrypted_content\":"),
];

fn speaking(api: &str, model: &str, url: &str) -> String {
    provider(api, url).replace("'m'", &format!("'{model}'\napi = '{api}'"))
}

/// The model that the script expects.
fn model(request: &Received) -> Reply {
    match request.prompt().as_str() {
        "Never finish" => Reply::echo().break_after(1, Ending::Silent),
        "Use the tool" => Reply::tool_call("tide", json!({"port": "Brest"})),
        _ if request.body.to_string().contains("06:40") => Reply::text("At 06:40."),
        _ => Reply::echo(),
    }
}

#[tokio::test]
#[ignore = "needs python3 with the openai package"]
async fn reasoning_survives_a_tool_loop_that_the_openai_package_echoes() {
    let call = Reply::tool_call("tide", json!({"port": "Brest"}));
    let (thinker, server) = mock(call.reasoning("Ask the port.").checks_history()).await;
    let config = PROVIDERS.map(|(api, model, _)| speaking(api, model, &server.url()));
    let gateway = Gateway::start(&config.concat(), &[]).await;
    for (api, _, state) in PROVIDERS {
        for route in [
            [api, api, api],
            [api, "anthropic", "openai"],
            ["gemini", "responses", api],
        ] {
            let mut python = Command::new("python3");
            python
                .arg(SCRIPT)
                .args(route)
                .env("OPENAI_BASE_URL", gateway.url("/v1"));
            python.env("OPENAI_API_KEY", "none").env("no_proxy", "*");
            assert!(python.status().await.unwrap().success(), "{route:?}");
            if route == [api; 3] {
                let last = thinker.requests().pop().unwrap().body.to_string();
                assert_eq!(last.matches(state).count(), 2, "{last}");
                assert!(!last.contains("skip_thought"));
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs python3 with the openai package"]
async fn the_openai_package_works_while_a_provider_is_killed() {
    for api in ["openai", "anthropic", "gemini", "responses"] {
        let (_, mut primary) = mock(Reply::from_fn(model)).await;
        let (_, backup) = mock(Reply::from_fn(model)).await;
        let config = [
            provider("primary", &primary.url()),
            provider("backup", &backup.url()) + &format!("api = '{api}'"),
            // Anthropic has no embeddings.
            provider("embedder", &backup.url()),
        ];
        let gateway = Gateway::start(&config.concat(), &["--token-env", "ALICE"]).await;
        let mut python = Command::new("python3")
            .arg(SCRIPT)
            .env("OPENAI_BASE_URL", gateway.url("/v1"))
            .env("OPENAI_API_KEY", "alice-token")
            .env("no_proxy", "*")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();

        let mut said = BufReader::new(python.stdout.take().unwrap()).lines();
        assert_eq!(said.next_line().await.unwrap().unwrap(), "mid-stream");
        primary.kill().await;
        let stdin = python.stdin.as_mut().unwrap();
        stdin.write_all(b"killed\n").await.unwrap();
        assert!(python.wait().await.unwrap().success(), "{api}");
    }
}

fn thinker(request: &Received) -> Reply {
    match request.body.to_string().contains("06:40") {
        _ if request.prompt() == "Never finish" => Reply::echo().break_after(1, Ending::Cut),
        true => Reply::text("At 06:40."),
        false => Reply::tool_call("tide", json!({"port": "Brest"})).reasoning("Ask the port."),
    }
    .checks_history()
}

#[tokio::test]
#[ignore = "needs python3 with openai, anthropic, openai-agents and pydantic-ai"]
async fn each_python_sdk_finishes_a_streamed_tool_loop_at_a_backup_of_each_dialect() {
    let (_, down) = mock(Reply::status(503)).await;
    let mut scenes = Vec::new();
    for (api, model, state) in PROVIDERS {
        let (backup, server) = mock(Reply::from_fn(thinker)).await;
        let config = provider("first", &down.url()) + &speaking(api, model, &server.url());
        let gateway = Gateway::start(&config, &["--token-env", "ALICE"]).await;
        scenes.push((gateway, backup, server, state));
    }
    let mut python = Command::new("python3");
    python
        .arg(AGENTS)
        .args(scenes.iter().map(|it| it.0.url("")));
    python
        .env("OPENAI_API_KEY", "alice-token")
        .env("ANTHROPIC_API_KEY", "alice-token");
    assert!(
        python
            .env("no_proxy", "*")
            .status()
            .await
            .unwrap()
            .success()
    );
    for (_, backup, _, state) in scenes {
        let bodies = backup.requests().into_iter().map(|it| it.body.to_string());
        let second_turns = Vec::from_iter(bodies.filter(|it| it.contains("06:40")));
        assert_eq!(second_turns.len(), 5);
        for body in second_turns {
            assert!(
                body.contains(state) && !body.contains("skip_thought"),
                "{body}"
            );
        }
    }
}
