use tokio::time::{Instant, sleep};
use tower_ai_testkit::Reply;

use super::*;

fn costing(tokens: u64) -> Reply {
    Reply::text("ok").usage(tokens, 0)
}

/// The status, the wait asked for in ms, and the remaining and reset headers for `unit`.
async fn ask(mock: &MockProvider, unit: &str) -> String {
    let response = send(mock, CHAT, &chat("")).await;
    let header = |name: String| {
        response
            .headers()
            .get(name)
            .map_or("-", |it| it.to_str().unwrap())
    };
    let [left, reset] =
        ["remaining", "reset"].map(|what| header(format!("x-ratelimit-{what}-{unit}")));
    format!(
        "{} {} {left} {reset}",
        response.status().as_u16(),
        header("retry-after-ms".into())
    )
}

#[tokio::test(start_paused = true)]
async fn a_window_frees_each_slot_a_minute_after_it_was_taken() {
    let mock = MockProvider::builder(costing(1))
        .requests_per_minute(2)
        .build()
        .unwrap();
    assert_eq!(ask(&mock, "requests").await, "200 - 1 1m0s");
    sleep(secs(20)).await;
    assert_eq!(ask(&mock, "requests").await, "200 - 0 1m0s");
    sleep(secs(10)).await;
    mock.push(Reply::status(500));
    assert_eq!(ask(&mock, "requests").await, "429 30000 0 50s");
    sleep(secs(30)).await;
    assert_eq!(
        ask(&mock, "requests").await,
        "500 - 0 1m0s",
        "the script was kept"
    );
    assert_eq!((mock.status().calls, mock.status().throttled), (4, 1));
}

#[tokio::test(start_paused = true)]
async fn a_bucket_refills_evenly() {
    let builder = MockProvider::builder(costing(40)).tokens_per_minute(60);
    let mock = builder.token_bucket().build().unwrap();
    assert_eq!(ask(&mock, "tokens").await, "200 - 20 40s");
    assert_eq!(ask(&mock, "tokens").await, "429 20000 20 40s");
    sleep(secs(20)).await;
    assert_eq!(ask(&mock, "tokens").await, "200 - 0 1m0s");
    sleep(secs(600)).await;
    assert_eq!(ask(&mock, "tokens").await, "200 - 20 40s");
}

#[tokio::test(start_paused = true)]
async fn a_refused_call_costs_nothing() {
    let builder = MockProvider::builder(costing(101)).requests_per_minute(5);
    let mock = builder.tokens_per_minute(100).build().unwrap();
    let (body, _) = drain(send(&mock, CHAT, &chat("")).await).await;
    assert!(body.contains("Request too large"));
    mock.set(costing(60));
    assert_eq!(ask(&mock, "requests").await, "200 - 4 1m0s");
    assert_eq!(ask(&mock, "requests").await, "429 60000 4 1m0s");
    assert_eq!(mock.status().tokens, 60);
}

#[tokio::test(start_paused = true)]
async fn hints_are_exact_and_no_minute_is_over_the_limit() {
    let mock = MockProvider::builder(costing(0))
        .tokens_per_minute(100)
        .build()
        .unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut admitted = Vec::new();
    for _ in 0..300 {
        let cost = random.u64(0..=100);
        mock.set(costing(cost));
        let first = send(&mock, CHAT, &chat("")).await;
        if let Some(hint) = first.headers().get("retry-after-ms") {
            let hint: u64 = hint.to_str().unwrap().parse().unwrap();
            for (wait, status) in [(hint - 1, 429), (1, 200)] {
                sleep(Duration::from_millis(wait)).await;
                assert_eq!(send(&mock, CHAT, &chat("")).await.status(), status);
            }
        }
        admitted.retain(|(at, _): &(Instant, u64)| at.elapsed() < secs(60));
        admitted.push((Instant::now(), cost));
        assert!(admitted.iter().map(|(_, cost)| cost).sum::<u64>() <= 100);
        sleep(secs(random.u64(0..20))).await;
    }
    assert!(mock.status().throttled > 100);
}

#[test]
fn a_quota_of_nothing_is_refused() {
    let built = MockProvider::builder(costing(1))
        .tokens_per_minute(0)
        .build();
    assert_eq!(built.unwrap_err().setting(), "tokens_per_minute");
}
