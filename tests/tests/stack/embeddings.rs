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

#[tokio::test(start_paused = true)]
async fn many_inputs_go_in_parts_in_order_and_a_failure_buys_no_part_again() {
    let texts = Vec::from_iter((0..5000).map(|number| format!("text {number}")));
    for (api, calls) in [(Api::OpenAi, 4), (Api::Gemini, 51)] {
        let mock = MockProvider::new(Reply::echo());
        mock.push(Reply::echo()).push(Reply::status(503));
        let (sender, records) = std::sync::mpsc::channel();
        let client = Client::builder().provider(speaking(api, "a", &mock));
        let ai = client
            .on_record(move |it| sender.send(it.clone()).unwrap())
            .build()
            .unwrap();
        let reply = ai.embed(texts.clone()).await.unwrap();
        let [record] = &Vec::from_iter(records.try_iter())[..] else {
            panic!("one request has one record");
        };
        assert_eq!(
            (reply.vectors().len(), mock.calls(), record.attempts.len()),
            (5000, calls, calls)
        );
        let json: serde_json::Value = serde_json::from_slice(&reply.to_openai_json()).unwrap();
        assert_eq!(json["data"][4999]["index"], 4999);
        for at in [0, 2047, 2048, 4999] {
            assert_eq!(
                ai.embed(&*texts[at]).await.unwrap().vectors()[0],
                reply.vectors()[at]
            );
        }
        if api == Api::OpenAi {
            assert_eq!(
                reply.usage().unwrap().input_tokens,
                record.usage.input_tokens
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn parts_stop_as_soon_as_the_vectors_are_known_to_pass_the_size_limit() {
    let (mock, mut limits) = (
        MockProvider::new(Reply::echo()),
        tower_ai::SizeLimits::default(),
    );
    limits.embeddings = 100_000;
    let gemini = speaking(Api::Gemini, "a", &mock).size_limits(limits);
    let ai = Client::builder().provider(gemini).build().unwrap();
    let error = ai.embed(vec!["text".to_owned(); 5000]).await.unwrap_err();
    assert!(error.to_string().contains("size_limits.embeddings") && mock.calls() == 1);
}
