//! The mock provider and the chaos layers, as their users see them.

mod chaos;
mod dialects;
mod quota;
mod script;
mod server;

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::ServiceExt;
use tower_ai_testkit::{Ending, MockBody, MockProvider};

const CHAT: &str = "/v1/chat/completions";

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn post(path: &str, body: &Value) -> Request<String> {
    Request::post(path).body(body.to_string()).unwrap()
}

fn chat(prompt: &str) -> Value {
    json!({"model": "m", "messages": [{"role": "user", "content": prompt}]})
}

fn streamed(mut body: Value) -> Value {
    body["stream"] = true.into();
    body
}

async fn send(mock: &MockProvider, path: &str, body: &Value) -> Response<MockBody> {
    mock.clone().oneshot(post(path, body)).await.unwrap()
}

/// All that a body gives, and how it ends. An hour of quiet counts as silence.
async fn drain(mut body: impl Body<Data = Bytes> + Unpin) -> (String, Ending) {
    let mut bytes = Vec::new();
    let ending = loop {
        match tokio::time::timeout(secs(3600), body.frame()).await {
            Ok(Some(Ok(frame))) => bytes.extend(frame.into_data().unwrap()),
            Ok(Some(Err(_))) => break Ending::Cut,
            Ok(None) => break Ending::Clean,
            Err(_) => break Ending::Silent,
        }
    };
    (String::from_utf8_lossy(&bytes).into_owned(), ending)
}

async fn json_of(response: Response<MockBody>) -> Value {
    serde_json::from_str(&drain(response).await.0).unwrap()
}

/// The strings at `pointer` in a stream's events.
fn pieces(stream: &str, pointer: &str) -> Vec<String> {
    let data = stream
        .lines()
        .filter_map(|line| line.strip_prefix("data: "));
    let events = data.filter_map(|data| serde_json::from_str::<Value>(data).ok());
    let pieces = events.filter_map(|event| Some(event.pointer(pointer)?.as_str()?.to_owned()));
    pieces.filter(|piece| !piece.is_empty()).collect()
}
