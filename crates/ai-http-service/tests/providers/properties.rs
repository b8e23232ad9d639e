//! Seeded changes to the cases. Nothing may panic, hang, or take memory out of proportion.

use ai_http_service::{Api, ChatRequest, EmbeddingRequest};
use fastrand::Rng;
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::cases::{ending, replies, streams};
use crate::limits::measure;
use crate::support::*;

fn pick<'a, T>(rng: &mut Rng, items: &'a [T]) -> &'a T {
    &items[rng.usize(..items.len())]
}

/// Cuts, repeats, overwrites and splices bytes.
fn damage(rng: &mut Rng, text: &str, donor: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..rng.usize(..3) {
        let start = rng.usize(..=bytes.len());
        let end = (start + rng.usize(..20)).min(bytes.len());
        let from = rng.usize(..=donor.len());
        let patch = match rng.u8(..4) {
            0 => vec![rng.u8(..)],
            1 => bytes[start..end].repeat(rng.usize(..200)),
            2 => donor.as_bytes()[from..].to_vec(),
            _ => pick(
                rng,
                &[
                    "\n\n",
                    "\r",
                    "\ndata: ",
                    "\nerror: ",
                    "\\ud83c",
                    "\u{feff}",
                    "",
                ],
            )
            .as_bytes()
            .to_vec(),
        };
        bytes.splice(start..end, patch);
    }
    bytes
}

/// Replaces some values with ones of another type or of extreme size.
fn retype(rng: &mut Rng, value: &mut Value) {
    if rng.u8(..12) == 0 {
        let odd = [
            json!(null),
            json!(true),
            json!(-1),
            json!(u64::MAX),
            json!(1e308),
            json!(""),
            json!([]),
            json!({}),
            json!([[value]]),
            json!("try again in 99999999999999999999999h"),
            json!("retry after ก"),
        ];
        *value = pick(rng, &odd).clone();
    } else if let Value::Array(items) = value {
        items.iter_mut().for_each(|item| retype(rng, item));
    } else if let Value::Object(fields) = value {
        fields.values_mut().for_each(|field| retype(rng, field));
    }
}

fn retype_text(rng: &mut Rng, json: &str) -> String {
    let Ok(mut value) = serde_json::from_str(json) else {
        return json.to_owned();
    };
    retype(rng, &mut value);
    value.to_string()
}

fn frames(rng: &mut Rng, bytes: &[u8]) -> Vec<Step> {
    bytes
        .chunks(rng.usize(1..100))
        .map(|frame| send(frame.to_vec()))
        .collect()
}

#[test]
fn a_damaged_reply_gets_one_verdict_from_the_endpoint_and_the_layer() {
    let (cases, mut rng) = (replies(), Rng::with_seed(3));
    let mut successes = 0;
    let used = measure(async {
        for _ in 0..4000 {
            let (case, donor) = (pick(&mut rng, &cases), pick(&mut rng, &cases));
            let body = retype_text(&mut rng, &case.body);
            let body = damage(&mut rng, &body, &donor.body);
            let script = Script::new(case.status, frames(&mut rng, &body));
            let inspected = script.inspect().await.unwrap();
            assert_eq!(inspected.bytes, body);
            match script.chat().await {
                Ok(reply) => {
                    assert!(inspected.early.is_success() && reply.to_openai().is_object());
                    successes += 1;
                }
                Err(error) => {
                    assert!(error.to_string().chars().count() < 1200);
                    // The layer reads a body that starts as an event does as a stream.
                    assert!(
                        inspected.error.is_some() || inspected.early.verdict() == error.verdict()
                    );
                }
            }
            let embedded = script
                .endpoint(Api::OpenAi)
                .oneshot(EmbeddingRequest::from("a"))
                .await;
            assert!(embedded.is_err());
        }
    });
    assert!(
        successes > 100 && used.bytes_max < 1 << 20,
        "{successes} successes, {used:?}"
    );
}

#[test]
fn a_damaged_stream_ends_the_same_however_it_is_framed() {
    let cases: Vec<_> = streams().iter().map(|case| case.chunks.concat()).collect();
    let mut rng = Rng::with_seed(4);
    let mut outcomes = std::collections::BTreeSet::new();
    let used = measure(async {
        for _ in 0..3000 {
            let (case, donor) = (pick(&mut rng, &cases), pick(&mut rng, &cases));
            let line = |line: &str| {
                line.strip_prefix("data: ").map_or(line.into(), |json| {
                    format!("data: {}", retype_text(&mut rng, json))
                })
            };
            let text = case.split('\n').map(line).collect::<Vec<_>>().join("\n");
            let bytes = damage(&mut rng, &text, donor);
            let framed = ending(Api::OpenAi, frames(&mut rng, &bytes)).await;
            assert_eq!(framed, ending(Api::OpenAi, vec![send(bytes)]).await);
            outcomes.insert(framed.outcome);
        }
    });
    assert!(
        outcomes.len() == 3 && used.bytes_max < 2 << 20,
        "{outcomes:?}, {used:?}"
    );
}

#[tokio::test]
async fn deep_nesting_is_an_error_and_not_a_stack_overflow() {
    for (open, status) in [
        ("[", 200),
        ("{\"message\":", 200),
        ("{\"error\":", 200),
        ("[", 500),
    ] {
        assert!(
            Script::reply(status, open.repeat(100_000))
                .chat()
                .await
                .is_err()
        );
    }
}

#[tokio::test]
async fn a_damaged_request_is_sent_as_json_or_not_at_all() {
    let mut rng = Rng::with_seed(5);
    let (mut sent, mut refused) = (0, 0);
    for _ in 0..1000 {
        let mut body = serde_json::to_value(crate::dialects::conversation()).unwrap();
        retype(&mut rng, &mut body);
        let Ok(request) = serde_json::from_value::<ChatRequest>(body) else {
            continue;
        };
        for api in [Api::OpenAi, Api::Anthropic, Api::Gemini] {
            let script = Script::reply(200, OK);
            let request =
                request
                    .clone()
                    .image("https://example.com/a.png")
                    .tool("t", "", json!({}));
            assert!(script.endpoint(api).worst_case(&request).input_tokens > 0);
            if script.endpoint(api).oneshot(request).await.is_ok() {
                assert!(script.last_body().is_object());
                sent += 1;
            } else {
                assert_eq!(script.calls(), 0);
                refused += 1;
            }
        }
    }
    assert!(
        sent > 100 && refused > 100,
        "{sent} sent and {refused} refused"
    );
}
