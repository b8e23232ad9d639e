use std::process::Stdio;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tower_ai_testkit::{Ending, Received, Reply};

use crate::support::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gateway/openai_sdk.py");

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
    // What shows that each got its reasoning back.
    let providers = [
        ("openai", "deepseek-chat", "Ask the port."),
        ("anthropic", "claude-sonnet-4-5", "\"signature\""),
        ("gemini", "gemini-3-pro", "\"thoughtSignature\""),
        ("responses", "gpt-6", "\"encrypted_content\":"),
    ];
    let config = providers.map(|(api, model, _)| {
        provider(api, &server.url()).replace("'m'", &format!("'{model}'\napi = '{api}'"))
    });
    let gateway = Gateway::start(&config.concat(), &[]).await;
    for (api, _, state) in providers {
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
