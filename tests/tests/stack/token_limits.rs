//! Each limit gates its own kind of token, and each model its own calls.

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tower_ai::ratelimit::{Limits, Quota};
use tower_ai::{Api, ChatRequest, Client, Provider};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{provider, secs, speaking};

fn alone(provider: Provider) -> Client {
    Client::builder().provider(provider).build().unwrap()
}

fn prompt_of(tokens: usize) -> ChatRequest {
    ChatRequest::from("tide".repeat(tokens))
}

/// Sends one request, and then `count` at once. Says how many seconds those took.
async fn seconds_for(ai: &Client, count: usize, request: ChatRequest) -> u64 {
    ai.chat(request.clone()).await.unwrap();
    let start = Instant::now();
    let replies = join_all((0..count).map(|_| ai.chat(request.clone()))).await;
    assert!(replies.iter().all(Result::is_ok));
    start.elapsed().as_secs()
}

#[tokio::test(start_paused = true)]
async fn input_and_output_limits_each_gate_their_own_kind_whether_set_or_learned() {
    for is_set in [false, true] {
        for (input, output, waits) in [
            (20_000, 100, false),
            (100_000, 100, true),
            (100, 2000, true),
        ] {
            let reply = Reply::text("ok").usage(input, output).delay(secs(1));
            let mock = MockProvider::builder(reply).input_tokens_per_minute(900_000);
            let mock = mock.output_tokens_per_minute(16_000).build().unwrap();
            let mut provider = speaking(Api::Anthropic, "a", &mock);
            if is_set {
                provider = provider
                    .input_tokens_per_minute(900_000)
                    .output_tokens_per_minute(16_000);
            }
            let took = seconds_for(&alone(provider), 9, prompt_of(input as usize)).await;
            let seen = (took >= 59, mock.status().throttled);
            // A learned limit is taken for a bucket, until one throttled call shows the mock's window.
            let throttled = usize::from(waits && !is_set);
            assert_eq!(seen, (waits, throttled), "{is_set} {input} {output}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stated_limit_is_counted_as_its_provider_counts() {
    let left = Reply::text("ok").usage(1000, 1000).delay(secs(1));
    let left = left.header("x-ratelimit-remaining-tokens", "6000");
    let mock = MockProvider::new(left.header("x-ratelimit-reset-tokens", "30s"));
    for (api, at_once) in [
        (Api::OpenAi, true),
        (Api::Gemini, true),
        (Api::Anthropic, false),
    ] {
        let request = prompt_of(1000).max_output_tokens(1000);
        let took = seconds_for(&alone(speaking(api, "a", &mock)), 5, request).await;
        assert_eq!(took == 1, at_once, "{api} took {took} s");
    }
}

#[tokio::test(start_paused = true)]
async fn anthropics_cache_reads_are_free_of_an_input_limit_but_not_of_a_total_one() {
    let body = json!({
        "type": "message", "role": "assistant", "stop_reason": "end_turn",
        "content": [{"type": "text", "text": "ok"}],
        "usage": {"input_tokens": 100, "cache_read_input_tokens": 9900, "output_tokens": 5},
    });
    let mock = MockProvider::new(Reply::raw(200, body.to_string()));
    let provider = speaking(Api::Anthropic, "a", &mock).input_tokens_per_minute(30_000);
    let ai = alone(provider.tokens_per_minute(1_000_000));
    for _ in 0..50 {
        ai.chat(prompt_of(10_000)).await.unwrap();
    }
    let status = ai.limiter("a").unwrap().status();
    assert_eq!(
        (status.input_tokens_left, status.tokens_left),
        (Some(25_000), Some(499_750))
    );
    mock.set(Reply::text("ok").usage(100, 5).delay(secs(1)));
    let burst = join_all((0..20).map(|_| ai.chat(prompt_of(10_000).deadline(secs(2))))).await;
    assert!(burst.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn chat_and_embeddings_learn_apart_and_share_a_set_quota() {
    let mock = MockProvider::new(Reply::echo());
    let ai = Client::builder().provider(provider("a", &mock).requests_per_minute(5));
    let ai = ai.deadline(secs(5)).build().unwrap();
    mock.push(Reply::throttled(secs(20)));
    assert!(ai.embed("one").await.is_err());
    assert!(ai.chat("two").await.is_ok() && ai.embed("not sent").await.is_err());

    sleep(secs(30)).await;
    let spent = Reply::echo().header("x-ratelimit-remaining-requests", "0");
    mock.push(spent.header("x-ratelimit-reset-requests", "20s"));
    assert!(ai.chat("three").await.is_ok() && ai.chat("not sent").await.is_err());
    assert!(ai.embed("four").await.is_ok() && ai.embed("five").await.is_ok());
    assert!(ai.embed("over the quota").await.is_err());
    assert_eq!(mock.calls(), 5);
}

#[tokio::test(start_paused = true)]
async fn new_limits_keep_the_cap_in_flight_and_shrink_the_guess() {
    let mock = MockProvider::new(Reply::echo().usage(10, 10));
    let ai = alone(provider("a", &mock).max_in_flight(3));
    let limiter = ai.limiter("a").unwrap();
    limiter
        .set_limits(Limits::new().tokens(Quota::per_minute(500)))
        .unwrap();
    assert!(ai.chat("hello").await.is_ok());
    assert_eq!(limiter.status().in_flight_limit, Some(3));
}
