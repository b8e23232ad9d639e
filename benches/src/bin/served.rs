//! What `ClientService` costs on each route, with a provider of the same API and of another.
//!
//! The provider is a function that returns a recorded body, so only our own work is timed.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::json;
use tokio::time::Instant;
use tower::{ServiceExt, service_fn};
use tower_ai::{Api, Client, Provider};
use tower_ai_serve::ClientService;
use tower_ai_testkit::{MockProvider, Reply};

const ROUNDS: usize = 201;

/// The caller's API and the provider's.
const ROUTES: [(Api, Api); 5] = [
    (Api::OpenAi, Api::OpenAi),
    (Api::Anthropic, Api::Anthropic),
    (Api::Responses, Api::Responses),
    (Api::Anthropic, Api::OpenAi),
    (Api::Responses, Api::OpenAi),
];

/// A name, the words of the prompt and of the reply, and whether it is streamed.
const CASES: [(&str, usize, usize, bool); 4] = [
    ("1 KB prompt and reply", 200, 200, false),
    ("1 MB prompt", 200_000, 200, false),
    ("1 MB reply", 200, 200_000, false),
    ("stream of 1,000 events", 200, 1000, true),
];

fn request(api: Api, words: usize, stream: bool) -> Request<Full<Bytes>> {
    let turns = json!([{"role": "user", "content": "word ".repeat(words)}]);
    let (path, body) = match api {
        Api::Responses => ("responses", json!({"input": turns, "stream": stream})),
        Api::Anthropic => (
            "messages",
            json!({"messages": turns, "max_tokens": 99, "stream": stream}),
        ),
        _ => (
            "chat/completions",
            json!({"messages": turns, "stream": stream}),
        ),
    };
    let request = Request::post(format!("/v1/{path}")).header("content-type", "application/json");
    request.body(body.to_string().into()).unwrap_or_default()
}

async fn service(api: Api, words: usize, stream: bool) -> anyhow::Result<ClientService> {
    let mock = MockProvider::new(Reply::text("word ".repeat(words)));
    let recorded = mock.oneshot(request(api, 1, stream)).await?;
    let body = recorded.collect().await?.to_bytes();
    let server = service_fn(move |_| {
        std::future::ready(Ok::<_, Infallible>(Response::new(Full::new(body.clone()))))
    });
    let provider = Provider::new("a", api, "http://127.0.0.1/v1", "m").http_service(server);
    Ok(ClientService::new(
        Client::builder().provider(provider).build()?,
    ))
}

async fn time(service: &ClientService, request: &Request<Full<Bytes>>) -> anyhow::Result<Duration> {
    let start = Instant::now();
    let response = service.clone().oneshot(request.clone()).await?;
    anyhow::ensure!(
        response.status() == 200,
        "the status is {}",
        response.status()
    );
    let mut body = response.into_body();
    while body.frame().await.is_some() {}
    Ok(start.elapsed())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    for (name, prompt, reply, stream) in CASES {
        let mut subjects = Vec::new();
        for (caller, provider) in ROUTES {
            subjects.push((
                service(provider, reply, stream).await?,
                request(caller, prompt, stream),
                Vec::new(),
            ));
        }
        // They take turns, so that a busy moment slows all alike.
        for _ in 0..ROUNDS {
            for (service, request, times) in &mut subjects {
                times.push(time(service, request).await?);
            }
        }
        println!("{name}");
        for ((caller, provider), (_, _, mut times)) in ROUTES.into_iter().zip(subjects) {
            times.sort();
            println!(
                "  {caller:>9} to {provider:9} {:6} µs",
                times[ROUNDS / 2].as_micros()
            );
        }
    }
    Ok(())
}
