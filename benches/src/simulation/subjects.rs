//! Five ways to call the providers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt, service_fn};
use tower_ai::health::Health;
use tower_ai::{Client, Provider};
use tower_ai_testkit::{MockBody, MockProvider};

use super::Scenario;
use super::peer::PeerSettings;
use super::work::Prompt;
use crate::{OURS, RESILIENCE};

/// A way to call the providers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    /// One call to the first provider.
    None,
    /// Three tries at the first provider, 1 s and 2 s apart.
    HandWritten,
    /// Three passes over all the providers, 1 s and 2 s apart. A call gets half the caller's time.
    Simple,
    /// tower-resilience, in the shape of our `Client`.
    Resilience(PeerSettings),
    /// `Client`.
    Ours,
}

/// What the caller got.
#[derive(Debug, Default)]
pub(super) struct Delivery {
    pub(super) text: String,
    pub(super) is_success: bool,
}

pub(super) type Ask = Arc<dyn Fn(Prompt) -> BoxFuture<'static, Delivery> + Send + Sync>;

impl Subject {
    /// Its name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::HandWritten => "hand-written",
            Self::Simple => "simple-retry",
            Self::Resilience(_) => RESILIENCE,
            Self::Ours => OURS,
        }
    }

    pub(super) fn build(
        self,
        scenario: &Scenario,
        mocks: Vec<MockProvider>,
        seed: u64,
        health: &Health,
    ) -> Result<Ask> {
        let streams = scenario.streams;
        let service = match self {
            Self::Ours => return ours(scenario, mocks, seed, health),
            Self::Resilience(settings) => settings.stack(scenario.fault, mocks, streams)?,
            Self::HandWritten => hand_written(plain(mocks[0].clone(), streams)),
            Self::Simple => hand_written(in_turn(mocks, streams, scenario.patience / 2)),
            Self::None => plain(mocks[0].clone(), streams),
        };
        Ok(Arc::new(move |prompt| {
            let reply = service.clone().oneshot(prompt);
            Box::pin(async move {
                match reply.await {
                    Ok(PlainReply::Whole(text)) => Delivery {
                        text,
                        is_success: true,
                    },
                    Ok(PlainReply::Stream(body)) => read_events(body).await,
                    Err(Failed) => Delivery::default(),
                }
            })
        }))
    }
}

fn ours(scenario: &Scenario, mocks: Vec<MockProvider>, seed: u64, health: &Health) -> Result<Ask> {
    let &Scenario {
        fault,
        streams,
        preset,
        ..
    } = scenario;
    let mut client = Client::builder()
        .preset(preset)
        .health(health.clone())
        .retry(move |retry| retry.seed(seed));
    for (number, mock) in mocks.into_iter().enumerate() {
        let mut provider =
            Provider::openai_compatible(number.to_string(), "http://localhost/v1", "m");
        if let Some(quota) = fault.known_quota() {
            provider = provider.requests_per_minute(quota.into());
        }
        client = client.provider(provider.http_service(mock));
    }
    let client = client.build()?;
    Ok(Arc::new(move |prompt| {
        let client = client.clone();
        Box::pin(async move {
            let mut text = String::new();
            let result = async {
                if streams {
                    let mut stream = client.stream(prompt.text()).await?;
                    while let Some(delta) = stream.next().await {
                        text.extend(delta?.text());
                    }
                } else {
                    text.push_str(client.chat(prompt.text()).await?.text());
                }
                Ok::<_, tower_ai::Error>(())
            };
            let is_success = result.await.is_ok();
            Delivery { text, is_success }
        })
    }))
}

pub(super) struct Failed;

pub(super) enum PlainReply {
    Whole(String),
    Stream(MockBody),
}

pub(super) type Plain = BoxCloneSyncService<Prompt, PlainReply, Failed>;

pub(super) fn boxed<S>(service: S) -> Plain
where
    S: Service<Prompt, Response = PlainReply, Future: Send> + Clone + Send + Sync + 'static,
{
    BoxCloneSyncService::new(service.map_err(|_| Failed))
}

/// An ordinary API client: any status but 2xx is an error, and a stream is handed over at its head.
pub(super) fn plain(mock: MockProvider, streams: bool) -> Plain {
    boxed(service_fn(move |prompt: Prompt| {
        let messages = [json!({"role": "user", "content": prompt.text()})];
        let body = json!({"model": "m", "messages": messages, "stream": streams}).to_string();
        let request = http::Request::post("/v1/chat/completions").body(body);
        let response = mock.clone().call(request.expect("a valid request"));
        async move {
            let response = response.await?;
            anyhow::ensure!(response.status().is_success());
            if streams {
                return Ok(PlainReply::Stream(response.into_body()));
            }
            let reply: Value = serde_json::from_slice(&response.collect().await?.to_bytes())?;
            let text = reply["choices"][0]["message"]["content"].as_str();
            Ok(PlainReply::Whole(text.unwrap_or_default().to_owned()))
        }
    }))
}

fn in_turn(mocks: Vec<MockProvider>, streams: bool, cut: Duration) -> Plain {
    boxed(service_fn(move |prompt| {
        let calls = Vec::from_iter(
            mocks
                .iter()
                .map(|it| plain(it.clone(), streams).oneshot(prompt)),
        );
        async move {
            for call in calls {
                if let Ok(Ok(reply)) = tokio::time::timeout(cut, call).await {
                    return Ok(reply);
                }
            }
            Err(Failed)
        }
    }))
}

fn hand_written(plain: Plain) -> Plain {
    boxed(service_fn(move |prompt| {
        let plain = plain.clone();
        async move {
            for wait in [1, 2] {
                if let Ok(reply) = plain.clone().oneshot(prompt).await {
                    return Ok(reply);
                }
                tokio::time::sleep(Duration::from_secs(wait)).await;
            }
            plain.oneshot(prompt).await
        }
    }))
}

/// A careful reader, which wants to see `[DONE]`. The mock sends one event a frame.
async fn read_events(body: MockBody) -> Delivery {
    let (mut events, mut delivery) = (body.into_data_stream(), Delivery::default());
    let patience = Duration::from_secs(120);
    while let Ok(Some(Ok(event))) = tokio::time::timeout(patience, events.next()).await {
        let data = event
            .strip_prefix(b"data:")
            .unwrap_or_default()
            .trim_ascii();
        delivery.is_success = data == b"[DONE]";
        let event: Value = serde_json::from_slice(data).unwrap_or_default();
        delivery
            .text
            .extend(event["choices"][0]["delta"]["content"].as_str());
    }
    delivery
}
