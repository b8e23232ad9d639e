//! The layers together, and the client made of them, on paused time.

mod backpressure;
mod blame;
mod boundaries;
#[path = "../../../crates/tower-ai-health/tests/health/chromium.rs"]
mod chromium;
mod config;
mod cost;
mod credentials;
mod deadline;
mod degrade;
mod embeddings;
mod failover;
mod health;
mod hints;
mod layer_keys;
mod models;
mod orders;
mod outages;
mod overload;
mod peers;
mod quota;
mod released;
mod reload;
mod reserve;
mod restarts;
mod rivals;
mod second_opinion;
mod secrets;
mod status_page;
mod stories;
mod streams;
mod thinking;
mod times;
mod token_limits;
mod tool_loops;
mod usable;
mod writes;

use std::time::Duration;

use futures_util::StreamExt;
use tower_ai::{Api, Attempt, ChatStream, Client, ClientBuilder, Error, Provider};
use tower_ai_testkit::MockProvider;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn speaking(api: Api, name: &str, mock: &MockProvider) -> Provider {
    Provider::new(name, api, "http://127.0.0.1/v1", format!("model-{name}"))
        .http_service(mock.clone())
}

fn provider(name: &str, mock: &MockProvider) -> Provider {
    speaking(Api::OpenAi, name, mock)
}

/// A client with only the provider `a`.
fn alone(mock: &MockProvider) -> ClientBuilder {
    Client::builder().provider(provider("a", mock))
}

/// A client with the providers `a` and `b`.
fn pair(a: &MockProvider, b: &MockProvider) -> ClientBuilder {
    Client::builder()
        .provider(provider("a", a))
        .provider(provider("b", b))
}

/// Attempts as `"a transient, b success"`.
fn story(attempts: &[Attempt]) -> String {
    let line = |attempt: &Attempt| {
        format!(
            "{} {}",
            attempt.provider.as_deref().unwrap(),
            attempt.verdict
        )
    };
    attempts.iter().map(line).collect::<Vec<_>>().join(", ")
}

/// The text that a stream delivers, and the error that ends it, if any.
async fn read(stream: &mut ChatStream) -> (String, Option<Error>) {
    let mut text = String::new();
    while let Some(delta) = stream.next().await {
        match delta {
            Ok(delta) => text.push_str(delta.text().unwrap_or_default()),
            Err(error) => return (text, Some(error)),
        }
    }
    (text, None)
}
