//! Whose failures count against a provider.

use futures_util::future::join_all;
use tokio::time::{Instant, advance, sleep, timeout};
use tower_ai::breaker::State;
use tower_ai::{Api, ChatRequest, Client, Tenant};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{dear, from, millis, refusal, two};

/// A client whose first provider does this with a prompt that says `big`.
fn picky(trouble: Reply) -> (Client, MockProvider) {
    let a = MockProvider::new(Reply::from_fn(move |request| match &*request.prompt() {
        "big" => trouble.clone(),
        _ => Reply::echo().delay(millis(300)),
    }));
    (
        two(&a, &MockProvider::new(Reply::echo())).build().unwrap(),
        a,
    )
}

fn is_blamed(ai: &Client) -> bool {
    let has_opened = !ai.breaker("a").unwrap().status().history.is_empty();
    has_opened || ai.limiter("a").unwrap().status().paused_for.is_some()
}

async fn flood(ai: &Client, tenants: &[&str]) {
    let calls = (0..20)
        .flat_map(|_| tenants)
        .map(|tenant| ai.chat(from(tenant).user("big")));
    let _ = timeout(millis(10_000), join_all(calls)).await;
}

#[tokio::test(start_paused = true)]
async fn a_tenant_s_trouble_counts_once_another_agrees_or_nobody_else_has_been_answered_lately() {
    for trouble in [
        refusal(402, "Ask for fewer tokens."),
        refusal(429, "Too few tokens per day are left."),
        Reply::status(404),
        Reply::status(500),
        Reply::throttled(millis(50_000)),
        Reply::hang(),
    ] {
        for (tenants, quiet_for, expected) in [
            (&["x"][..], 0, false),
            (&["x", "z"], 0, true),
            (&["x"], 61, true),
        ] {
            let (ai, _) = picky(trouble.clone());
            for _ in 0..30 {
                ai.chat(from("y")).await.unwrap();
            }
            advance(millis(quiet_for * 1000)).await;
            ai.chat(from("x")).await.unwrap();
            flood(&ai, tenants).await;
            assert_eq!(is_blamed(&ai), expected, "{tenants:?} after {quiet_for} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_tenants_it_takes_two_requests_to_blame_the_credit_of_a_provider_that_answers() {
    let (ai, _) = picky(refusal(402, "Ask for fewer tokens."));
    for prompt in ["small", "big", "small", "big"] {
        ai.chat(prompt).await.unwrap();
        assert!(!is_blamed(&ai));
    }
    ai.chat("big").await.unwrap();
    assert_eq!(ai.breaker("a").unwrap().state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn a_tenant_holds_no_more_of_a_provider_s_quota_than_its_own() {
    for (api, cap) in [
        (Api::OpenAi, 99_990),
        (Api::OpenAi, 900),
        (Api::Anthropic, 99_990),
    ] {
        let mock = MockProvider::new(Reply::echo().delay(millis(1000)).gap(millis(10)));
        let ai = Client::builder().provider(dear(api, "a", &mock).tokens_per_minute(100_000));
        let ai = ai
            .tenant(Tenant::new("x").tokens_per_minute(1000))
            .build()
            .unwrap();
        ai.chat(from("x")).await.unwrap();
        for n in 0..200 {
            let request = from("x").max_output_tokens(cap);
            let _ = match n % 2 {
                0 => timeout(millis(100), ai.chat(request)).await.map(drop),
                _ => timeout(millis(1100), ai.stream(request)).await.map(drop),
            };
            let left = ai.limiter("a").unwrap().status().tokens_left;
            assert!(left >= Some(98_000), "{api} {cap}: {left:?}");
        }
        assert!(mock.calls() > 1);
        sleep(millis(1)).await;
        let start = Instant::now();
        ai.chat(ChatRequest::from("hi").max_output_tokens(50_000))
            .await
            .unwrap();
        assert!(start.elapsed() < millis(2000));
    }
}
