//! The files in `cases/`. Their values and messages are invented, in the shapes that providers
//! document, and their expectations are model-labelled.

use std::collections::BTreeMap;

use ai_http_service::Api;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tower_ai_core::{Outcome, Verdict};

use crate::support::*;

#[derive(Deserialize)]
pub(crate) struct ReplyCase {
    name: String,
    provider: String,
    pub(crate) status: u16,
    headers: BTreeMap<String, String>,
    pub(crate) body: String,
    expect: ReplyExpectation,
}

#[derive(Deserialize)]
struct ReplyExpectation {
    verdict: String,
    wait_ms: Option<u128>,
    text: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct StreamCase {
    name: String,
    provider: String,
    pub(crate) chunks: Vec<String>,
    end: String,
    expect: Ending,
}

#[derive(Debug, Deserialize, PartialEq)]
pub(crate) struct Ending {
    text: String,
    pub(crate) outcome: String,
    verdict: String,
}

fn load<T: DeserializeOwned>(lines: &str) -> Vec<T> {
    lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

pub(crate) fn replies() -> Vec<ReplyCase> {
    load(include_str!("cases/responses.jsonl"))
}

pub(crate) fn streams() -> Vec<StreamCase> {
    load(include_str!("cases/streams.jsonl"))
}

fn api(provider: &str) -> Api {
    serde_json::from_value(provider.into()).unwrap_or(Api::OpenAi)
}

fn byte_by_byte(bytes: &Bytes) -> Vec<Step> {
    (0..bytes.len())
        .map(|at| send(bytes.slice(at..=at)))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn every_reply_gets_its_verdict_wait_and_text() {
    let cases = replies();
    assert_eq!(cases.len(), 72);
    for case in cases {
        let summary = |outcome: Outcome| {
            (
                outcome.verdict().as_str(),
                outcome.retry_after().map(|wait| wait.as_millis()),
            )
        };
        let expected = (&*case.expect.verdict, case.expect.wait_ms);
        let body = Bytes::from(case.body.clone());
        for steps in [vec![send(body.clone())], byte_by_byte(&body)] {
            let script = Script::new(case.status, steps);
            let script = case
                .headers
                .iter()
                .fold(script, |script, (name, value)| script.header(name, value));
            let endpoint = script.endpoint(api(&case.provider));

            let reply = chat(endpoint.clone()).await;
            let outcome = reply
                .as_ref()
                .map_or_else(|error| error.outcome(), |_| Verdict::Success.into());
            assert_eq!(summary(outcome), expected, "{}", case.name);
            assert_eq!(
                reply.ok().map(|reply| reply.text().to_owned()),
                case.expect.text,
                "{}",
                case.name
            );

            // Errors are the same when a stream was asked for, and some servers ignore `stream`.
            match open(endpoint).await {
                Ok(mut stream) => {
                    let (text, error) = drain(&mut stream).await;
                    assert!(error.is_none(), "{}", case.name);
                    assert_eq!(Some(text), case.expect.text, "{}", case.name);
                }
                Err(error) => assert_eq!(summary(error.outcome()), expected, "{}", case.name),
            }

            let inspected = script.inspect().await.unwrap();
            assert_eq!(summary(inspected.early), expected, "{}", case.name);
            assert_eq!(inspected.bytes, body, "{}", case.name);
        }
    }
}

/// How a stream ends at an endpoint, having checked that the layer agrees and changes no byte.
pub(crate) async fn ending(api: Api, steps: Vec<Step>) -> Ending {
    let sent = steps.iter().filter_map(|step| {
        if let Step::Send(bytes) = step {
            Some(&bytes[..])
        } else {
            None
        }
    });
    let sent = sent.collect::<Vec<_>>().concat();
    let script = Script::sse(steps);
    let (text, outcome, verdict) = match open(script.endpoint(api)).await {
        Err(error) => (String::new(), "failed_before_content", error.verdict()),
        Ok(mut stream) => {
            let late = Late::of(&stream);
            let (text, error) = drain(&mut stream).await;
            let verdict = error
                .as_ref()
                .map_or(Verdict::Success, |error| error.verdict());
            assert_eq!(late.verdict(), Some(verdict));
            (
                text,
                if error.is_some() {
                    "failed_after_content"
                } else {
                    "complete"
                },
                verdict,
            )
        }
    };
    let inspected = script.inspect().await.unwrap();
    assert_eq!(
        inspected.early.is_success(),
        outcome != "failed_before_content"
    );
    assert_eq!(inspected.late.unwrap_or(inspected.early).verdict(), verdict);
    assert_eq!(
        inspected
            .error
            .map_or(Verdict::Success, |error| error.verdict()),
        verdict
    );
    assert_eq!(inspected.bytes, sent);
    Ending {
        text,
        outcome: outcome.into(),
        verdict: verdict.to_string(),
    }
}

async fn check_every_split(case: &StreamCase) {
    let whole = Bytes::from(case.chunks.concat());
    let as_recorded = case.chunks.iter().cloned().map(send).collect();
    let in_two = (0..whole.len()).map(|at| vec![send(whole.slice(..at)), send(whole.slice(at..))]);
    for mut steps in [as_recorded, byte_by_byte(&whole)]
        .into_iter()
        .chain(in_two)
    {
        steps.extend((case.end == "reset").then_some(Step::Reset));
        assert_eq!(
            ending(api(&case.provider), steps).await,
            case.expect,
            "{}",
            case.name
        );
    }
}

#[tokio::test(start_paused = true)]
async fn every_stream_ends_as_labelled_wherever_it_is_split() {
    let cases = streams();
    assert_eq!(cases.len(), 35);
    for case in &cases {
        check_every_split(case).await;
    }
}

#[tokio::test(start_paused = true)]
async fn thai_and_emoji_survive_a_split_at_every_byte() {
    let words = "น้ำขึ้นให้รีบตัก 🌊👩‍👩‍👧";
    let anthropic = event(
        json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": words}}),
    );
    let gemini =
        json!({"candidates": [{"content": {"parts": [{"text": words}]}, "finishReason": "STOP"}]});
    for (provider, chunks) in [
        ("openai", vec![text(words), DONE.into()]),
        (
            "anthropic",
            vec![anthropic, event(json!({"type": "message_stop"}))],
        ),
        ("gemini", vec![event(gemini)]),
    ] {
        let expect = Ending {
            text: words.into(),
            outcome: "complete".into(),
            verdict: "success".into(),
        };
        let (name, provider, end) = (provider.into(), provider.into(), "clean".into());
        check_every_split(&StreamCase {
            name,
            provider,
            chunks,
            end,
            expect,
        })
        .await;
    }
}
