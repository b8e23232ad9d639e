//! The records against a provider's own bill, while callers hang up and rivals race.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use http_body_util::BodyExt;
use hyper::body::Frame;
use tokio::time::{sleep, timeout};
use tower::util::MapResponse;
use tower_ai::{Api, Client, Provider, Tenant};
use tower_ai_testkit::{Ending, MockBody, MockProvider, Received, Reply};

use crate::{DAY, Log, charged, from, millis, priced, total};

/// Dollars for a token, as in `priced`.
const IN: f64 = 1e-6;
const OUT: f64 = 1e-5;

/// Each is one token to the provider, whatever its length.
const WORDS: [&str; 4] = ["~a ", "~ab ", "~abc ", "~abcde "];

type Bill = Arc<Mutex<f64>>;

/// A provider that bills as real ones do: nothing for a refusal, a whole reply even if nobody takes
/// it, and a stream for as long as it is read. Its tokenizer is not ours.
fn billing(api: Api, name: &str, seed: u64, chaos: f64, bill: &Bill) -> Provider {
    let (random, at_arrival) = (Mutex::new(fastrand::Rng::with_seed(seed)), Arc::clone(bill));
    let mock = MockProvider::new(Reply::from_fn(move |request: &Received| {
        let mut random = random.lock().unwrap();
        let input = (request.prompt().len() as f64 / (3.0 + random.f64() * 0.6)) as u64;
        let output = random.u64(5..60);
        let text: String = (0..output).map(|_| WORDS[random.usize(..4)]).collect();
        let reply = Reply::text(text).usage(input, output).gap(millis(20));
        let reply = reply.delay(millis(random.u64(300..900)));
        let (reply, written) = match (random.f64() < chaos).then(|| random.u8(..5)) {
            None => (reply, output),
            Some(0) => return Reply::status(503),
            Some(1) => (reply.break_after(random.usize(1..5), Ending::Cut), output),
            Some(2) => (Reply::reset(), 0),
            Some(_) => (reply.delay(millis(20_000)), output),
        };
        let written = if request.is_stream() { 0 } else { written };
        *at_arrival.lock().unwrap() += input as f64 * IN + written as f64 * OUT;
        reply
    }));
    let bill = Arc::clone(bill);
    let service = MapResponse::new(mock.clone(), move |response: http::Response<MockBody>| {
        let is_stream = response.headers()["content-type"] == "text/event-stream";
        response.map(|body| {
            BodyExt::map_frame(body, move |frame: Frame<Bytes>| {
                let words = frame
                    .data_ref()
                    .into_iter()
                    .flatten()
                    .filter(|it| is_stream && **it == b'~');
                *bill.lock().unwrap() += words.count() as f64 * OUT;
                frame
            })
        })
    });
    priced(api, name, &mock).http_service(service)
}

/// What the records and the providers make of 300 requests, and how many calls lost to a rival.
async fn run(seed: u64, chaos: f64) -> (f64, f64, usize) {
    let (bill, mut random) = (Bill::default(), fastrand::Rng::with_seed(seed));
    let apis = [Api::OpenAi, Api::Anthropic, Api::Gemini];
    let [a, b] = [0, 1].map(|n| apis[(seed as usize + n) % 3]);
    let (ai, log) = Log::of(
        Client::builder()
            .spend_in_memory()
            .provider(billing(a, "a", seed + 100, chaos, &bill))
            .provider(billing(b, "b", seed + 200, chaos, &bill))
            .deadline(millis(12_000))
            .tenant(Tenant::new("all").budget(100.0, DAY)),
    );
    let requests = (0..300).map(|n| {
        let request = from("all").user("low tide ".repeat(random.usize(20..200)));
        let hangs_up = random.f64() < chaos;
        let patience = millis(if hangs_up {
            random.u64(50..2000)
        } else {
            1_000_000
        });
        let (ai, is_stream) = (ai.clone(), random.bool());
        tokio::spawn(async move {
            sleep(millis(n * 100)).await;
            let _ = timeout(patience, async {
                if !is_stream {
                    drop(ai.chat(request).await);
                } else if let Ok(stream) = ai.stream(request).await {
                    stream.count().await;
                }
            })
            .await;
        })
    });
    assert!(join_all(requests).await.iter().all(Result::is_ok));
    let records = log.take();
    let (recorded, budget) = (total(&records), ai.budget("all").unwrap().status());
    assert_eq!((records.len(), budget.reserved), (300, 0.0));
    assert!(
        (budget.spent - charged(&records)).abs() < 1e-6,
        "{budget:?} against {recorded}"
    );
    let losses = records
        .iter()
        .flat_map(|it| &it.attempts)
        .filter(|it| it.lost_to_rival);
    let billed = *bill.lock().unwrap();
    (recorded, billed, losses.count())
}

#[tokio::test(start_paused = true)]
async fn whole_replies_are_recorded_exactly() {
    let (recorded, billed, _) = run(0, 0.0).await;
    assert!(
        billed > 0.1 && (recorded - billed).abs() < 1e-9,
        "{recorded} of {billed}"
    );
}

#[tokio::test(start_paused = true)]
async fn under_chaos_the_records_are_within_five_percent_of_the_bill() {
    for (seed, chaos) in [(0, 0.2), (1, 0.35), (2, 0.5)] {
        let (recorded, billed, losses) = run(seed, chaos).await;
        let error = (recorded / billed - 1.0) * 100.0;
        println!(
            "chaos {chaos}: ${recorded:.4} of ${billed:.4} ({error:+.1}%), {losses} lost to rivals"
        );
        assert!(losses > 0 && error.abs() < 5.0);
    }
}
