//! One tenant sends anything that the API allows, beside another who should not notice.

use std::mem::take;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::StreamExt;
use futures_util::future::join_all;
use http_body_util::BodyExt;
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tower::util::MapResponse;
use tower_ai::{Api, ChatRequest, Client, Provider, Record};
use tower_ai_testkit::{Ending, MockBody, MockProvider, Received, Reply};

use crate::{Log, budgeted, dear, millis, refusal, spent, total};

/// Dollars for a token, as in `dear`.
const IN: f64 = 5e-6;
const OUT: f64 = 1e-4;

/// What each of X's answers thinks unseen, which only its usage tells of.
const HIDDEN: u64 = 300;

const SECONDS: u64 = 240;

/// What the providers bill for X's calls, and what they are sent for Y.
#[derive(Default)]
struct Bill {
    bodies: Vec<Value>,
    whole: f64,
    streams: f64,
    dearest_call: f64,
}

fn objection(body: &Value, prompt: &str, asked: u64) -> Option<Reply> {
    let marks = body["messages"]
        .to_string()
        .matches("cache_control")
        .count();
    Some(match asked {
        _ if body["presence_penalty"].as_f64() > Some(2.0) => {
            refusal(400, "presence_penalty is over 2")
        }
        _ if !body["store"].is_boolean() => refusal(400, "'store' is not a boolean"),
        _ if body["seed"].is_string() => refusal(400, "'seed' is not a number: stream_options"),
        _ if marks > 1 => refusal(400, "cache_control marks are out of order"),
        _ if prompt.len() > 100_000 => refusal(400, "The context length is exceeded."),
        _ if prompt.contains("poison") => Reply::status(500),
        60_000.. => refusal(402, "The credit does not cover this. Ask for fewer tokens."),
        55_000.. => refusal(429, "Too few tokens per day are left for this request."),
        50_000.. => Reply::throttled(Duration::from_secs(20)),
        _ => return None,
    })
}

fn answer(request: &Received, bill: &Mutex<Bill>) -> Reply {
    let (body, prompt) = (&request.body, request.prompt());
    let (cap, choices) = (body["max_tokens"].as_u64(), body["n"].as_u64().unwrap_or(1));
    let (bill, is_y) = (&mut bill.lock().unwrap(), prompt.starts_with('y'));
    bill.bodies.extend(is_y.then(|| body.clone()));
    if let Some(refusal) = objection(body, &prompt, cap.unwrap_or(0)) {
        return refusal.delay(millis(50));
    }
    let input = prompt.len() as u64 / 4;
    if is_y {
        let is_cached = body["messages"].to_string().contains("cache_control");
        let reply = Reply::text("Noon.").usage(if is_cached { input / 10 } else { input }, 20);
        return reply.delay(millis(300 + input % 600));
    }
    let wanted = if prompt.contains("essay") {
        4000
    } else {
        HIDDEN + 100
    };
    let output = cap.map_or(wanted, |cap| cap.min(wanted));
    let hidden = HIDDEN.min(output - 1);
    let usage = json!({
        "prompt_tokens": input, "completion_tokens": output * choices,
        "completion_tokens_details": {"reasoning_tokens": hidden},
    });
    if !request.is_stream() {
        let rate = if body["service_tier"] == "priority" {
            6.0
        } else {
            1.0
        };
        let cost = rate * (input as f64 * IN + (output * choices) as f64 * OUT);
        (bill.whole, bill.dearest_call) = (bill.whole + cost, bill.dearest_call.max(cost));
        let reply = json!({"choices": [{"message": {"content": "Done."}}], "usage": usage});
        return Reply::raw(200, reply.to_string()).delay(millis(20 * output));
    }
    bill.streams += input as f64 * IN + hidden as f64 * OUT;
    let words = (hidden..output).map(|_| json!({"choices": [{"delta": {"content": "~ab "}}]}));
    let events = words.chain([
        json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}),
        json!({"choices": [], "usage": usage}),
    ]);
    let events = events.map(|event| format!("data: {event}\n\n"));
    match prompt.contains("stall") {
        true => Reply::chunks(events.take(1), Ending::Silent),
        false => Reply::chunks(events, Ending::Clean).gap(millis(20)),
    }
}

/// It bills a whole reply even if nobody takes it, and a stream for as long as it is read.
fn billing(name: &str, bill: &Arc<Mutex<Bill>>) -> Provider {
    let (at_arrival, as_read) = (Arc::clone(bill), Arc::clone(bill));
    let mock = MockProvider::new(Reply::from_fn(move |it| answer(it, &at_arrival)));
    let service = MapResponse::new(mock.clone(), move |response: http::Response<MockBody>| {
        response.map(|body| {
            BodyExt::map_frame(body, move |frame: Frame<Bytes>| {
                let words = frame
                    .data_ref()
                    .into_iter()
                    .flatten()
                    .filter(|it| **it == b'~');
                as_read.lock().unwrap().streams += words.count() as f64 * OUT;
                frame
            })
        })
    });
    let provider = dear(Api::OpenAi, name, &mock).http_service(service);
    provider.param("store", false).tokens_per_minute(2_000_000)
}

fn marked(text: &str, marks: usize) -> ChatRequest {
    let part = json!({"type": "text", "text": text, "cache_control": {"type": "ephemeral"}});
    let messages = json!([{"role": "user", "content": vec![part; marks]}]);
    serde_json::from_value(json!({"messages": messages})).unwrap()
}

/// One of X's requests, of the kind that `kind` picks.
async fn misbehave(ai: Client, kind: u8, mut random: Rng) {
    let x = |prompt: &str| ChatRequest::from(format!("x {prompt}")).tenant("x");
    let essay = x("essay").max_output_tokens(random.u32(1000..=4000));
    let leaves_after = millis(random.u64(50..15_000));
    let whole = match kind {
        0 => x("").field("presence_penalty", 3),
        1 => x("").field("store", "no"),
        2 => marked("x", 2).tenant("x"),
        3 => x("").max_output_tokens(random.u32(50_000..65_000)),
        4 => x(&"low tide ".repeat(random.usize(1000..20_000))),
        5 => x("poison"),
        6 => x("essay")
            .max_output_tokens(16_000)
            .field("n", [2, 2, 128][random.usize(..3)]),
        7 => x("").field("service_tier", "priority"),
        8 => essay.deadline(millis(random.u64(80..3000))),
        9 => essay,
        10 => return drop(timeout(leaves_after, ai.chat(essay)).await),
        _ => {
            let request = match kind {
                11 => x("").field("seed", "stream_options"),
                12 => x("stall"),
                13 => x(""),
                _ => x(&"отлив ".repeat(random.usize(..200))),
            };
            let read = async {
                let mut events = ai
                    .stream(request.tag("kind", "stream"))
                    .await
                    .ok()?
                    .into_openai(false);
                while !str::from_utf8(&events.next().await?.ok()?)
                    .ok()?
                    .contains("\"stop\"")
                {}
                Some(())
            };
            let patience = if kind == 14 {
                leaves_after / 8
            } else {
                leaves_after + millis(5000)
            };
            return drop(timeout(patience, read).await);
        }
    };
    drop(ai.chat(whole).await);
}

/// What became of Y's requests: each one's body, who answered it, and its cost.
type Served = (Vec<Value>, Vec<(Option<String>, Option<f64>)>);

async fn run(seed: u64, budget: Option<f64>) -> (Served, Client, Vec<Record>, Bill) {
    let bill = Arc::default();
    let [a, b] = ["a", "b"].map(|name| billing(name, &bill));
    let x = budgeted("x", budget.unwrap_or(0.0))
        .requests_per_minute(600)
        .tokens_per_minute(1_000_000);
    let (ai, log) = Log::of(
        Client::builder()
            .spend_in_memory()
            .provider(a)
            .provider(b)
            .tenant(x)
            .tenant(budgeted("y", 500.0)),
    );
    let mut tasks = Vec::new();
    let mut random = Rng::with_seed(seed);
    for n in 0..SECONDS {
        let text = format!(
            "y{n} {}",
            "when is low tide? ".repeat(random.usize(10..300))
        );
        let request = marked(&text, 1)
            .tenant("y")
            .field("presence_penalty", 0.5)
            .field("seed", 7);
        let (ai, is_stream) = (ai.clone(), n > 30 && random.bool());
        tasks.push(tokio::spawn(async move {
            sleep(millis(n * 1000)).await;
            match is_stream {
                true => drop(
                    ai.stream(request)
                        .await
                        .unwrap()
                        .into_reply()
                        .await
                        .unwrap(),
                ),
                false => drop(ai.chat(request).await.unwrap()),
            }
        }));
    }
    if budget.is_some() {
        tasks.push(tokio::spawn(misbehave(ai.clone(), 13, random.fork())));
    }
    for _ in 0..budget.map_or(0, |_| 60) {
        let (kind, at) = (random.u8(..15), millis(random.u64(3000..SECONDS * 1000)));
        for _ in 0..[1, 1, 8, 30][random.usize(..4)] {
            let call = misbehave(ai.clone(), kind, random.fork());
            tasks.push(tokio::spawn(async move {
                sleep(at).await;
                call.await;
            }));
        }
    }
    assert!(join_all(tasks).await.iter().all(Result::is_ok));
    sleep(millis(5000)).await;

    let (of_y, of_x): (Vec<_>, _) =
        (log.take().into_iter()).partition(|it| it.tenant.as_deref() == Some("y"));
    let answers = of_y.into_iter().map(|it| (it.source, it.usage.cost));
    let mut bill = take(&mut *bill.lock().unwrap());
    ((take(&mut bill.bodies), answers.collect()), ai, of_x, bill)
}

#[tokio::test(start_paused = true)]
async fn whatever_one_tenant_sends_another_is_served_as_if_alone_and_the_first_keeps_to_its_budget()
{
    for (seed, budget) in (0..).zip([1.0, 5.0, 40.0, 1000.0]) {
        let (alone, ..) = run(seed, None).await;
        let (beside, ai, records, bill) = run(seed, Some(budget)).await;
        assert_eq!(alone.1.len() as u64, SECONDS);
        assert!(beside == alone, "seed {seed}");

        let streams = total(records.iter().filter(|it| !it.tags.is_empty()));
        let (billed, whole) = (bill.whole + bill.streams, total(&records) - streams);
        println!(
            "budget ${budget}: billed ${billed:.2}, charged ${:.2}; streams ${streams:.3} of ${:.3}, whole replies ${whole:.2} of ${:.2}",
            spent(&ai, "x"),
            bill.streams,
            bill.whole
        );
        assert!(billed > 0.5 && billed <= budget + bill.dearest_call);
        assert!((streams - bill.streams).abs() <= bill.streams / 10.0);
        assert!(whole >= bill.whole * 0.99);
    }
}
