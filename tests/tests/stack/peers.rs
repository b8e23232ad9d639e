//! Which of several equal providers gets a request.

use std::collections::HashMap;

use futures_util::future::join_all;
use tower_ai::{ChatRequest, Client};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{provider, secs};

fn mocks() -> [MockProvider; 3] {
    [(); 3].map(|()| MockProvider::new(Reply::text("Go on.").delay(secs(2))))
}

fn peers(mocks: &[MockProvider; 3], weights: [u32; 3]) -> Client {
    let named = ["a", "b", "c"].into_iter().zip(mocks).zip(weights);
    let peers = named.map(|((name, mock), weight)| provider(name, mock).weight(weight));
    peers
        .fold(Client::builder(), |client, peer| client.provider(peer))
        .build()
        .unwrap()
}

async fn source(ai: &Client, request: ChatRequest) -> String {
    ai.chat(request).await.unwrap().source().to_string()
}

fn long_system_prompt() -> ChatRequest {
    ChatRequest::new().system("Mind the tide. ".repeat(400))
}

#[tokio::test(start_paused = true)]
async fn conversations_are_read_from_the_cache_in_any_replica_and_spread_over_the_peers() {
    for has_key in [false, true] {
        let mocks = mocks();
        let replicas = [(); 2].map(|()| peers(&mocks, [1; 3]));
        // Gives a conversation's tokens, and how many of them the peer that got them had seen.
        let converse = async |number: usize| {
            let mut request = long_system_prompt().user(format!("Port {number}?"));
            if has_key {
                request = request.field("prompt_cache_key", number.to_string());
            }
            let (mut seen, mut all, mut cached) = (HashMap::new(), 0, 0);
            for turn in 0..12 {
                let tokens = request.estimated_tokens();
                let peer = source(&replicas[turn % 2], request.clone()).await;
                (all, cached) = (
                    all + tokens,
                    cached + seen.insert(peer, tokens).unwrap_or(0),
                );
                request = request.assistant("Go on.").user("And then?");
            }
            (all, cached)
        };
        let totals = join_all((0..60).map(converse)).await;
        let (all, cached) = totals
            .iter()
            .fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        assert!(cached * 100 >= all * 90, "{cached} of {all}");
        assert!(mocks.iter().all(|mock| mock.calls() < 60 * 12 / 2));
    }
}

#[tokio::test(start_paused = true)]
async fn short_prompts_and_other_tenants_spread_by_weight() {
    let same: fn(usize) -> ChatRequest = |_| "1".into();
    let by_tenant = |number: usize| {
        ChatRequest::from("1")
            .field("prompt_cache_key", "k")
            .tenant(number.to_string())
    };
    for request in [same, by_tenant] {
        let mocks = mocks();
        let ai = peers(&mocks, [3, 1, 0]);
        for number in 0..1000 {
            ai.chat(request(number)).await.unwrap();
        }
        assert!((680..820).contains(&mocks[0].calls()) && mocks[2].calls() == 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_of_weight_zero_answers_when_the_others_cannot() {
    let ai = peers(&mocks(), [0, 1, 1]);
    ai.breaker("b").unwrap().force_open();
    assert_eq!(source(&ai, "1".into()).await, "c");
    ai.breaker("c").unwrap().force_open();
    assert_eq!(source(&ai, "1".into()).await, "a");
}

#[tokio::test(start_paused = true)]
async fn a_conversation_moves_from_a_peer_that_is_open_or_out_of_quota_and_comes_back() {
    let ai = peers(&mocks(), [1; 3]);
    let ask = || source(&ai, long_system_prompt().user("1"));
    let usual = ask().await;
    ai.breaker(&usual).unwrap().force_open();
    let second = ask().await;
    ai.breaker(&usual).unwrap().reset();
    assert_eq!((second != usual, ask().await), (true, usual.clone()));
    ai.limiter(&usual).unwrap().pause(secs(60));
    assert_eq!(ask().await, second);
}

#[tokio::test(start_paused = true)]
async fn one_key_gets_a_peer_no_more_than_twice_its_share_in_flight() {
    let mocks = mocks();
    let ai = peers(&mocks, [1; 3]);
    join_all((0..300).map(|_| source(&ai, long_system_prompt().user("1")))).await;
    assert_eq!(mocks.iter().map(MockProvider::calls).max(), Some(200));
}
