//! Four HTTP clients, each behind the same retry, breaker and limiter.
//!
//! `cargo run -p example-own-client`, and add `--features rig` for the fourth.

use async_openai::config::OpenAIConfig;
use async_openai::types::chat::CreateChatCompletionRequest;
use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tower::{Layer, ServiceExt};
use tower_ai::async_openai::HttpService;
use tower_ai::ratelimit::Quota;
use tower_ai::reqwest::Layered;
use tower_ai::{BoxError, GuardLayer};
use tower_ai_testkit::{MockProvider, Reply};

const MODEL: &str = "any-model";
const KEY: &str = "example-key";
const PROMPT: &str = "When is low tide?";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let provider = MockProvider::new(Reply::text("At noon."));
    let server = provider.listen().await?;
    let url = server.url();

    // One guard for one provider: every client below shares its circuit and quota.
    let guard = GuardLayer::new("openai").limiter(Quota::per_minute(60));

    // The provider fails once for each client, and none of them notices.
    provider.push(Reply::status(503));
    println!("hyper-util: {}", with_hyper_util(&guard, &url).await?);
    provider.push(Reply::status(503));
    println!("reqwest: {}", with_reqwest(&guard, &url).await?);
    provider.push(Reply::status(503));
    println!("async-openai: {}", with_async_openai(&guard, &url).await?);
    #[cfg(feature = "rig")]
    {
        provider.push(Reply::status(503));
        println!("rig: {}", with_rig(&guard, &url).await?);
    }
    println!("The provider saw {} calls.", provider.calls());
    Ok(())
}

async fn with_hyper_util(guard: &GuardLayer, url: &str) -> Result<String, BoxError> {
    let client = guard.layer(legacy::Client::builder(TokioExecutor::new()).build_http());

    let request = http::Request::post(format!("{url}/chat/completions"))
        .header("authorization", format!("Bearer {KEY}"))
        .header("content-type", "application/json")
        .body(question().to_string())?;
    let body = client.oneshot(request).await?.collect().await?.to_bytes();
    answer(&serde_json::from_slice(&body)?)
}

async fn with_reqwest(guard: &GuardLayer, url: &str) -> Result<String, BoxError> {
    let http = reqwest_client()?;
    let client = Layered::new(http.clone(), guard);

    let request = http.post(format!("{url}/chat/completions"));
    let request = request.bearer_auth(KEY).json(&question());
    answer(&client.send(request).await?.json().await?)
}

async fn with_async_openai(guard: &GuardLayer, url: &str) -> Result<String, BoxError> {
    let config = OpenAIConfig::new().with_api_base(url).with_api_key(KEY);
    let http = HttpService::new(Layered::new(reqwest_client()?, guard));
    let client = async_openai::Client::with_config(config).with_http_service(http);

    let request: CreateChatCompletionRequest = serde_json::from_value(question())?;
    let mut stream = client.chat().create_stream(request).await?;
    let mut text = String::new();
    while let Some(chunk) = stream.try_next().await? {
        text.extend(chunk.choices.into_iter().filter_map(|c| c.delta.content));
    }
    Ok(text)
}

#[cfg(feature = "rig")]
async fn with_rig(guard: &GuardLayer, url: &str) -> Result<String, BoxError> {
    let config = rig_core::providers::openai::OpenAIConfig::new(KEY).with_base_url(url);
    let client = config.connect(Layered::new(reqwest_client()?, guard));

    Ok(client.chat(MODEL).call(PROMPT).await?.text())
}

/// The mock is on this machine, so no proxy may come between.
fn reqwest_client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder().no_proxy().build()
}

fn question() -> Value {
    json!({"model": MODEL, "messages": [{"role": "user", "content": PROMPT}]})
}

fn answer(reply: &Value) -> Result<String, BoxError> {
    let text = reply["choices"][0]["message"]["content"].as_str();
    Ok(text.ok_or("the reply has no text")?.to_owned())
}
