//! Config files and records of the releases. Users keep theirs, so the files in `released/` never
//! change. Those at its top are 0eb0cad's.

use std::fs;
use std::time::SystemTime;

use serde_json::{Value, json};
use tempfile::TempDir;
use tower_ai::{ChatRequest, Client, Config, Record};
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

/// Loads a file of 12801e5 with every host at `server`, from a folder that the client may write to.
fn load(file: &str, server: &MockServer) -> (Client, TempDir) {
    let url = server.url();
    let address = url.split('/').nth(2).unwrap();
    let hosts = ["provider.test", "proxy.test", "redis.test"];
    let localise = |text: String, host| text.replace(host, address);
    let text = hosts.into_iter().fold(file.to_owned(), localise);

    let folder = TempDir::new().unwrap();
    for (name, text) in [
        ("config.toml", &*text),
        ("key.txt", include_str!("released/12801e5/key.txt")),
        ("ca.pem", include_str!("released/ca.pem")),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let config = Config::load(folder.path().join("config.toml")).unwrap();
    (config.build().unwrap(), folder)
}

const EVERY_KEY_12801E5: &str = include_str!("released/12801e5/every_key.toml");

#[tokio::test]
async fn accounts_models_and_tenants_of_12801e5_keep_their_meaning() {
    let mock = MockProvider::new(Reply::echo().usage(3000, 1000));
    let server = mock.listen().await.unwrap();
    let (ai, _folder) = load(EVERY_KEY_12801E5, &server);
    let limits = |provider| {
        let it = ai.limiter(provider).unwrap().status();
        let tokens = [it.tokens_left, it.input_tokens_left, it.output_tokens_left];
        json!([it.requests_left, tokens, it.in_flight_limit])
    };
    let unspent = ["claude", "gemini"].map(limits);

    let request = ChatRequest::from("hello")
        .field("top_p", 0.5)
        .tenant("search");
    let usage = ai.chat(request).await.unwrap().usage().unwrap();
    let call = &mock.requests()[0];
    let (account, budget) = (limits("large"), ai.budget("search").unwrap().status());
    let smart = ai.chat(ChatRequest::from("hello").model("smart")).await;
    let embedder = ai.embed("hello").await.unwrap().model().to_owned();
    mock.set(Reply::status(503));
    let last_resort = ai.chat("other").await.unwrap();
    let circuit = ai.breaker("small").unwrap().status();

    let seen = json!({
        "limiter and quotas": unspent,
        "price.above": usage.cost,
        "api_key_file": call.header("api-key"),
        "headers": [call.header("x-team"), call.header("x-size")],
        "query": call.query,
        "default model": call.body["model"],
        "params, drop_params": [call.body["temperature"], call.body["top_p"]],
        "output cap": call.body["max_completion_tokens"],
        "account": account,
        "budget": [budget.limit, budget.period.as_secs() / 86_400, budget.spent],
        "maintenance": smart.unwrap().source().as_str(),
        "embedding_model": embedder,
        "retry, breaker": [circuit.failed, circuit.history[0].open_for.map(|time| time.as_secs())],
        "static_answer": last_resort.text(),
    });
    let meant = json!({
        "limiter and quotas": [[20, [90_000, 70_000, 50_000], 4], [30, [40_000, 25_000, 15_000], 5]],
        "price.above": 0.024,
        "api_key_file": "from-a-file",
        "headers": ["red", "small"],
        "query": "api-version=2026-01-01",
        "default model": "small-model",
        "params, drop_params": [0.7, null],
        "output cap": 512,
        "account": [59, [26_000, 17_000, 7000], 10],
        "budget": [200.0, 30, 0.024],
        "maintenance": "claude",
        "embedding_model": "embedder",
        "retry, breaker": [2, 45],
        "static_answer": "Busy.",
    });
    assert_eq!(seen, meant);
}

#[tokio::test]
async fn a_file_of_12801e5_with_a_proxy_a_certificate_and_redis_opens() {
    let server = MockProvider::new(Reply::echo()).listen().await.unwrap();
    let (ai, _folder) = load(include_str!("released/12801e5/network.toml"), &server);
    assert_eq!(Vec::from_iter(ai.providers()), ["on-account", "alone"]);
}

/// Whether `new` has all that `old` has. It may have more fields.
fn keeps(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let is_kept = |(name, old)| new.get::<String>(name).is_some_and(|new| keeps(old, new));
            old.iter().all(is_kept)
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| keeps(old, new))
        }
        _ => old == new,
    }
}

#[tokio::test]
async fn records_of_12801e5_are_read_whole_and_restore_a_budget() {
    let server = MockProvider::new(Reply::echo()).listen().await.unwrap();
    let (ai, _folder) = load(EVERY_KEY_12801E5, &server);
    for line in include_str!("released/12801e5/records.jsonl").lines() {
        let mut record: Record = serde_json::from_str(line).unwrap();
        let (old, new) = (serde_json::from_str(line).unwrap(), json!(record));
        assert!(keeps(&old, &new), "{old}\nbecame\n{new}");

        // The file ages, and a budget ignores what is older than its period.
        record.at = SystemTime::now();
        ai.restore(&record);
    }
    assert_eq!(ai.budget("search").unwrap().status().spent, 0.012_136);
}
