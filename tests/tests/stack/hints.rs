//! A lone provider whose throttling is mistaken, or says nothing.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;
use tower_ai::Client;
use tower_ai_testkit::{MockProvider, Reply};

use crate::{provider, secs};

fn answer() -> Reply {
    Reply::text("ok").delay(secs(4))
}

/// The share answered of `requests`, sent `gap` apart after one that succeeds.
async fn answered(requests: u32, gap: Duration, reply_to: impl Fn(u32) -> Reply) -> f64 {
    let mock = MockProvider::new(answer());
    let ai = Client::builder().provider(provider("a", &mock));
    let (ai, mut calls) = (ai.build().unwrap(), JoinSet::new());
    ai.chat("first").await.unwrap();
    for number in 0..requests {
        mock.set(reply_to(number));
        let ai = ai.clone();
        calls.spawn(async move { ai.chat("hello").await.is_ok() });
        sleep(gap).await;
    }
    mock.set(answer());
    let answers = calls.join_all().await.into_iter().filter(|&ok| ok);
    answers.count() as f64 / f64::from(requests)
}

#[tokio::test(start_paused = true)]
async fn a_hint_of_57_years_costs_a_minute_at_most() {
    let reply_to = |number| match number {
        0 => Reply::throttled(secs(57 * 365 * 24 * 3600)),
        _ => answer(),
    };
    let share = answered(600, secs(1), reply_to).await;
    assert!(share >= 0.89, "{share}");
}

#[tokio::test(start_paused = true)]
async fn throttles_with_no_hint_do_not_stop_the_other_calls() {
    let reply_to = |number| match number % 11 {
        3 => Reply::status(429).delay(secs(1) / 20),
        _ => answer(),
    };
    let share = answered(600, secs(1) / 10, reply_to).await;
    assert!(share >= 0.97, "{share}");
}
