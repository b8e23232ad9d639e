//! Against llama.cpp's server on loopback, running the model that `TOWER_AI_TEST_MODEL` names.

use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::process::{Child, Command};
use tower::ServiceExt;
use tower_ai::breaker::Cause;
use tower_ai::{Api, ChatRequest, Client, Provider, Verdict};
use tower_ai_serve::ClientService;
use tower_ai_testkit::{MockProvider, Reply};

const KEY: &str = "local-test-key";

struct Server {
    process: Child,
    url: String,
}

fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

fn client(provider: Provider) -> Client {
    let provider = provider.transport(|transport| transport.no_proxy("*"));
    Client::builder()
        .provider(provider)
        .retry(|retry| retry.max_attempts(1))
        .build()
        .unwrap()
}

fn question() -> ChatRequest {
    ChatRequest::from("What is the capital of France?")
        .max_output_tokens(16)
        .temperature(0.0)
}

impl Server {
    async fn start() -> Self {
        let model = std::env::var("TOWER_AI_TEST_MODEL").expect("the path of a GGUF model");
        let port = free_port().to_string();
        let process = Command::new("llama-server")
            .args([
                "-m",
                &model,
                "--host",
                "127.0.0.1",
                "--port",
                &port,
                "--api-key",
                KEY,
            ])
            .args([
                "-c",
                "512",
                "-np",
                "1",
                "-t",
                "1",
                "--embeddings",
                "--pooling",
                "mean",
            ])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .expect("llama-server on PATH");
        let server = Self {
            process,
            url: format!("http://127.0.0.1:{port}/v1"),
        };
        for _ in 0..600 {
            if client(server.provider(Api::OpenAi))
                .chat(question().max_output_tokens(1))
                .await
                .is_ok()
            {
                return server;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        panic!("llama-server did not start");
    }

    fn provider(&self, api: Api) -> Provider {
        Provider::new("llama", api, &self.url, "smol").key(KEY)
    }
}

#[tokio::test]
#[ignore = "needs llama-server and a model"]
async fn the_command_gets_an_answer_from_behind_a_dead_provider() {
    let server = Server::start().await;
    let config = tempfile::NamedTempFile::new().unwrap();
    let providers = format!(
        r#"
        [[provider]]
        name = "dead"
        base_url = "http://127.0.0.1:{}/v1"
        model = "gone"

        [[provider]]
        name = "llama"
        base_url = "{}"
        model = "smol"
        api_key_env = "LLAMA_KEY"
        params = {{ temperature = 0, max_tokens = 16 }}
        "#,
        free_port(),
        server.url,
    );
    std::fs::write(&config, providers).unwrap();
    for flags in [&["--json"][..], &["--json", "--stream"]] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_example-chat"));
        command
            .env("LLAMA_KEY", KEY)
            .env("NO_PROXY", "*")
            .arg("--config")
            .arg(config.path());
        let output = command
            .args(flags)
            .arg("What is the capital of France?")
            .output()
            .await
            .unwrap();
        let out: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(
            output.status.success() && out["text"].as_str().unwrap().contains("Paris"),
            "{out}"
        );
        assert_eq!(out["source"], "llama");
        assert_eq!(out["attempts"][0]["verdict"], "transient");
        assert!(out["tokens"].as_u64().unwrap() > 0);
    }
}

#[tokio::test]
#[ignore = "needs llama-server and a model"]
async fn chat_streams_embeddings_and_refusals_work_in_each_of_its_dialects() {
    let server = Server::start().await;
    for api in [Api::OpenAi, Api::Anthropic, Api::Responses] {
        let ai = client(server.provider(api));
        let reply = ai.chat(question()).await.unwrap();
        assert!(reply.text().contains("Paris"), "{}", reply.text());

        let mut stream = ai.stream(question()).await.unwrap();
        let deltas: Vec<_> = (&mut stream).try_collect().await.unwrap();
        assert!(
            deltas
                .iter()
                .filter_map(|delta| delta.text())
                .collect::<String>()
                .contains("Paris")
        );
        assert_eq!(
            stream.usage().unwrap().input_tokens,
            reply.usage().unwrap().input_tokens
        );

        let oversize = "tide ".repeat(2000);
        assert_eq!(
            ai.chat(oversize.as_str()).await.unwrap_err().verdict(),
            Verdict::Unfit
        );
        assert_eq!(
            ai.stream(oversize).await.unwrap_err().verdict(),
            Verdict::Unfit
        );

        let stranger = client(server.provider(api).key("wrong-key"));
        assert_eq!(
            stranger.chat(question()).await.unwrap_err().verdict(),
            Verdict::Unusable
        );
    }
    let texts = vec!["low tide".to_owned(), "high tide".to_owned()];
    let reply = client(server.provider(Api::OpenAi))
        .embed(texts)
        .await
        .unwrap();
    assert_eq!(
        reply.vectors().iter().map(Vec::len).collect::<Vec<_>>(),
        [576, 576]
    );
}

#[tokio::test]
#[ignore = "needs llama-server and a model"]
async fn a_server_killed_mid_stream_is_an_error_and_a_breaker_failure() {
    let mut server = Server::start().await;
    let ai = client(server.provider(Api::OpenAi));
    let endless = question().max_output_tokens(400).field("ignore_eos", true);
    let stream = ai.stream(endless).await.unwrap();
    server.process.kill().await.unwrap();

    let last = stream.collect::<Vec<_>>().await.pop().unwrap();
    assert_eq!(last.unwrap_err().verdict(), Verdict::Transient);
    assert_eq!(ai.breaker("llama").unwrap().status().failed, 1);
}

#[tokio::test]
#[ignore = "needs llama-server and a model"]
async fn a_server_that_is_stopped_under_traffic_is_left_long_before_any_timeout() {
    let server = Server::start().await;
    let backup = MockProvider::new(Reply::text("Paris."));
    let direct = |it: Provider| it.transport(|transport| transport.no_proxy("*"));
    let second = Provider::openai_compatible("backup", "http://127.0.0.1/v1", "m");
    let ai = Client::builder()
        .provider(direct(server.provider(Api::OpenAi)))
        .provider(second.http_service(backup))
        .build()
        .unwrap();
    let ask = async || {
        let reply = ai.chat(question().max_output_tokens(1)).await.unwrap();
        reply.source().to_string()
    };
    for _ in 0..25 {
        assert_eq!(ask().await, "llama");
    }

    let id = server.process.id().unwrap().to_string();
    let stop = Command::new("kill").args(["-STOP", &id]).status().await;
    assert!(stop.unwrap().success());
    let stopped = tokio::time::Instant::now();
    let waits = join_all((0..30).map(async |caller| {
        tokio::time::sleep(Duration::from_millis(100) * caller).await;
        let asked = tokio::time::Instant::now();
        assert_eq!(ask().await, "backup");
        asked.elapsed()
    }));
    let longest = waits.await.into_iter().max().unwrap();
    println!("the longest wait was {longest:.1?}");
    // It was silence that opened the circuit, and no timeout.
    let opening = ai.breaker("llama").unwrap().status().history[0];
    assert!(opening.cause == Cause::Silent && opening.at > stopped);
}

#[tokio::test]
#[ignore = "needs llama-server and a model"]
async fn messages_and_responses_are_answered_from_its_chat_route() {
    let server = Server::start().await;
    let service = ClientService::new(client(server.provider(Api::OpenAi)));
    let turns = json!([{"role": "user", "content": "What is the capital of France?"}]);
    for (path, mut body, last_event) in [
        (
            "/v1/messages",
            json!({"messages": turns, "max_tokens": 16}),
            "event: message_stop",
        ),
        (
            "/v1/responses",
            json!({"input": turns, "max_output_tokens": 16}),
            "event: response.output_item.done",
        ),
    ] {
        for stream in [false, true] {
            (body["stream"], body["temperature"]) = (stream.into(), 0.into());
            let request = http::Request::post(path).header("content-type", "application/json");
            let response = service
                .clone()
                .oneshot(request.body(body.to_string()).unwrap());
            let reply = response.await.unwrap().into_body().collect().await.unwrap();
            let reply = String::from_utf8(reply.to_bytes().into()).unwrap();
            assert!(
                reply.contains("Paris") && !reply.contains("choices"),
                "{reply}"
            );
            assert_eq!(reply.contains(last_event), stream, "{reply}");
        }
    }
}
