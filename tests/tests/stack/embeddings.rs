use tower_ai::breaker::State;
use tower_ai::{Api, Client, EmbeddingRequest, Price};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{pair, provider, speaking};

#[tokio::test(start_paused = true)]
async fn they_fail_over_only_to_the_same_model_or_a_declared_space() {
    let (a, b) = (
        MockProvider::new(Reply::status(503)),
        MockProvider::new(Reply::echo()),
    );
    let (first, second) = (provider("a", &a).embedding_model("e1"), provider("b", &b));
    for (first, second, fails_over) in [
        (first.clone(), second.clone(), false),
        (first.clone(), second.clone().embedding_model("e2"), false),
        (first.clone(), second.clone().embedding_model("e1"), true),
        (
            first.embedding_space("s"),
            second.embedding_model("e2").embedding_space("s"),
            true,
        ),
    ] {
        let ai = Client::builder()
            .provider(first)
            .provider(second)
            .build()
            .unwrap();
        assert_eq!(ai.embed("hello").await.is_ok(), fails_over);
    }
}

#[tokio::test(start_paused = true)]
async fn a_preferred_provider_chooses_the_space() {
    let mock = MockProvider::new(Reply::echo());
    let reply = pair(&mock, &mock)
        .build()
        .unwrap()
        .embed(EmbeddingRequest::from("x").prefer("b"))
        .await;
    assert_eq!(reply.unwrap().model(), "model-b");
}

#[tokio::test(start_paused = true)]
async fn a_provider_without_embeddings_is_passed_over_and_they_have_their_own_price() {
    let mock = MockProvider::new(Reply::echo().usage(1_000_000, 0));
    let second = provider("b", &mock)
        .price(Price::per_million(2.0, 8.0))
        .embedding_price(0.02);
    let ai = Client::builder()
        .provider(speaking(Api::Anthropic, "a", &mock))
        .provider(second);
    let reply = ai.build().unwrap().embed("hello").await.unwrap();
    assert_eq!(
        (reply.source().as_str(), reply.usage().unwrap().cost),
        ("b", Some(0.02))
    );
}

#[tokio::test(start_paused = true)]
async fn they_have_a_circuit_of_their_own_and_no_static_answer() {
    let by_path = |call: &tower_ai_testkit::Received| {
        if call.path.ends_with("embeddings") {
            Reply::status(503)
        } else {
            Reply::echo()
        }
    };
    let mock = MockProvider::new(Reply::from_fn(by_path));
    let ai = Client::builder()
        .provider(provider("a", &mock))
        .static_answer("Busy.")
        .build()
        .unwrap();
    for _ in 0..5 {
        assert_eq!(ai.embed("1").await.unwrap_err().rejection(), None);
    }
    assert_ne!(ai.breaker("a/embeddings").unwrap().state(), State::Closed);
    assert_eq!(ai.breaker("a").unwrap().state(), State::Closed);
    assert_eq!(ai.chat("3").await.unwrap().text(), "3");
}
