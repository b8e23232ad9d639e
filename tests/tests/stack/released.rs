//! Config files of release 0eb0cad. Users keep theirs, so the files in `released/` never change.

use serde_json::json;
use tower_ai::{Client, Config};
use tower_ai_testkit::{MockProvider, MockServer, Reply};

const EVERY_KEY: &str = include_str!("released/every_key.toml");

/// Builds `file` with every provider at `server`, and with a key that cargo puts in the environment.
fn build(file: &str, server: &MockServer) -> Client {
    let localise = |line: &str| match line.split_once(" = ") {
        Some(("base_url", _)) => format!("base_url = '{}'\n", server.url()),
        Some(("api_key_env", _)) => "api_key_env = 'CARGO_PKG_NAME'\n".to_owned(),
        _ => format!("{line}\n"),
    };
    let text: String = file.lines().map(localise).collect();
    text.parse::<Config>().unwrap().build().unwrap()
}

#[tokio::test]
async fn the_samples_give_the_same_providers() {
    let mock = MockProvider::new(Reply::echo());
    let server = mock.listen().await.unwrap();
    let manual = (include_str!("released/manual.toml"), "primary local");
    let chat = (
        include_str!("released/providers.toml"),
        "openai gemini local",
    );
    for (file, names) in [manual, chat] {
        let ai = build(file, &server);
        assert_eq!(Vec::from_iter(ai.providers()).join(" "), names);
        let reply = ai.chat("hello").await.unwrap();
        let first = reply.source().as_str();
        assert!(names.starts_with(first));
        assert_eq!(ai.limiter(first).unwrap().status().requests_left, Some(59));
        assert_eq!(mock.requests().pop().unwrap().body["model"], "gpt-4.1");
    }
}

#[tokio::test]
async fn what_a_file_set_keeps_its_meaning() {
    let mock = MockProvider::new(Reply::echo().usage(1000, 1000));
    let server = mock.listen().await.unwrap();
    let ai = build(EVERY_KEY, &server);

    let usage = ai.chat("hello").await.unwrap().usage().unwrap();
    let call = &mock.requests()[0];
    let left = ai.limiter("primary").unwrap().status();
    let embedder = ai.embed("hello").await.unwrap().model().to_owned();
    mock.set(Reply::status(503));
    let stale = ai.chat("hello").await.unwrap();
    let last_resort = ai.chat("other").await.unwrap();
    let circuit = ai.breaker("primary").unwrap().status();

    let seen = json!({
        "price": usage.cost,
        "key_header": call.header("api-key"),
        "headers": call.header("x-team"),
        "query": call.query,
        "params": call.body["temperature"],
        "output cap": call.body["max_completion_tokens"],
        "quotas": [left.requests_left, left.tokens_left],
        "embedding_model": embedder,
        "serve_stale_for": stale.source().as_str(),
        "breaker": [circuit.failed, circuit.history[0].open_for.map(|time| time.as_secs())],
        "static_answer": last_resort.text(),
    });
    let meant = json!({
        "price": 0.01,
        "key_header": "tests",
        "headers": "red",
        "query": "api-version=2026-01-01",
        "params": 0.7,
        "output cap": 512,
        "quotas": [59, 28_000],
        "embedding_model": "embedder",
        "serve_stale_for": "cache",
        "breaker": [2, 45],
        "static_answer": "Busy.",
    });
    assert_eq!(seen, meant);
}

#[test]
fn a_file_with_a_proxy_a_certificate_and_redis_opens() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stack/released");
    let config = Config::load(format!("{folder}/network.toml")).unwrap();
    assert_eq!(
        Vec::from_iter(config.build().unwrap().providers()),
        ["proxied"]
    );
}
