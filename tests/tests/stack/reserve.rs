use futures_util::future::join_all;
use serde_json::json;
use tokio::time::Instant;
use tower_ai::{ChatRequest, Client, Price, Verdict};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{provider, secs};

/// Sends ten calls at once to a new client. Returns how many were answered, and in how many seconds.
async fn first_burst(tokens_per_minute: u64, output: u64) -> (usize, u64) {
    let mock = MockProvider::new(Reply::echo().usage(10, output).delay(secs(1)));
    let provider = provider("a", &mock).tokens_per_minute(tokens_per_minute);
    let ai = Client::builder().provider(provider).deadline(secs(30));
    let (ai, start) = (ai.build().unwrap(), Instant::now());
    let replies = join_all((0..10).map(|_| ai.chat("hello"))).await;
    (replies.iter().flatten().count(), start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn a_first_burst_of_short_calls_fits_a_quota_near_the_output_cap() {
    for quota in [1000, 4096, 4200] {
        assert_eq!(first_burst(quota, 5).await, (10, 10), "{quota}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_burst_of_long_replies_stays_within_a_small_quota() {
    assert_eq!(first_burst(1000, 600).await.0, 1);
}

#[tokio::test(start_paused = true)]
async fn a_large_attachment_fits_a_token_quota_but_not_a_small_cost_cap() {
    let data = "QUJD".repeat(250_000);
    for part in [
        json!({"type": "input_audio", "input_audio": {"format": "wav", "data": data}}),
        json!({"type": "file", "file": {"file_data": format!("data:application/pdf;base64,{data}")}}),
    ] {
        let body = json!({"messages": [{"role": "user", "content": [part]}]});
        let request: ChatRequest = serde_json::from_value(body).unwrap();
        let provider = provider("a", &MockProvider::new(Reply::text("Done.")))
            .tokens_per_minute(30_000)
            .price(Price::per_million(1.0, 0.0));
        let ai = Client::builder().provider(provider).build().unwrap();

        let capped = ai.chat(request.clone().max_cost(0.1)).await.unwrap_err();
        assert_eq!(capped.verdict(), Verdict::Unfit);
        assert!(capped.to_string().contains("could cost $0.25"), "{capped}");
        assert_eq!(ai.chat(request).await.unwrap().text(), "Done.");
    }
}
