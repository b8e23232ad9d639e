use serde_json::{Value, json};
use tower_ai::breaker::State;
use tower_ai::{Api, Config, Price};
use tower_ai_serve::ClientService;
use tower_ai_testkit::{MockProvider, Reply};

use crate::support::*;

const RANKED: &str = r#"{ "results": [{"index": 1, "relevance_score": 0.90}] }"#;

fn reranker(name: &str, mock: &MockProvider) -> tower_ai::Provider {
    provider(name, Api::OpenAi, mock)
}

fn question() -> Value {
    json!({"model": "rank", "query": "tide", "documents": ["low", "high"], "x_new": 1})
}

async fn rerank(service: &ClientService) -> Answer {
    ask(service, post_to("/v1/rerank"), question()).await
}

#[tokio::test(start_paused = true)]
async fn it_fails_over_unread_among_its_models_compatible_providers_behind_its_own_circuit() {
    let (lying, good) = (
        MockProvider::new(Reply::raw(200, r#"{"error":"Overloaded"}"#)),
        MockProvider::new(Reply::raw(200, RANKED)),
    );
    let unasked = MockProvider::new(Reply::echo());
    let providers = [
        reranker("other", &unasked),
        provider("claude", Api::Anthropic, &unasked),
        reranker("a", &lying),
        reranker("b", &good),
    ];
    let ai = client(providers)
        .model("rank", ["claude", "a", "b"])
        .build()
        .unwrap();
    for _ in 0..10 {
        let answer = rerank(&ClientService::new(ai.clone())).await;
        assert_eq!((answer.text(), answer.header("x-ai-source")), (RANKED, "b"));
    }
    let (sent, mut expected) = (good.requests().remove(0), question());
    expected["model"] = "deepseek-chat-b".into();
    assert_eq!(
        (&*sent.path, sent.body, unasked.calls()),
        ("/v1/rerank", expected, 0)
    );
    let states = ["a/rerank", "a"].map(|name| ai.breaker(name).unwrap().state());
    assert_eq!(states, [State::Open, State::Closed]);
}

#[tokio::test(start_paused = true)]
async fn under_a_budget_it_needs_a_price_for_the_call_and_is_charged_that() {
    let mock = MockProvider::new(Reply::raw(200, RANKED));
    let for_tokens = reranker("a", &mock).price(Price::per_million(1.0, 1.0));
    let answer = rerank(&serve(client([for_tokens]).budget(1.0, secs(60)))).await;
    assert!(answer.status() == 400 && answer.text().contains("price.call") && mock.calls() == 0);

    let config = "budget = { dollars = 0.005, per = '1h' }
        [[provider]]
        name = 'a'
        base_url = 'http://127.0.0.1/v1'
        model = 'm'
        price = { call = 0.002 }";
    let settings = config.parse::<Config>().unwrap().builder().unwrap();
    let service = serve(settings.change_provider("a", |it| it.http_service(mock.clone())));
    assert_eq!(rerank(&service).await.header("x-ai-cost"), "0.002");
    for _ in 0..3 {
        rerank(&service).await;
    }
    assert_eq!(
        rerank(&service).await.json()["error"]["code"],
        "insufficient_quota"
    );
    assert!(mock.calls() <= 3);
}
