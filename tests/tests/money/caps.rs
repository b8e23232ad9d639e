//! The output cap under a cost cap or a budget, and what else a request may ask for there.

use futures_util::future::join_all;
use serde_json::{Value, json};
use tower_ai::budget::BudgetSpent;
use tower_ai::{Api, ChatRequest, Client, EmbeddingRequest, Provider, Verdict};
use tower_ai_testkit::{Ending, MockProvider, Reply};

use crate::{budgeted, dear, from, millis, refusal, spent};

fn client(provider: Provider, dollars: f64) -> Client {
    let ai = Client::builder().spend_in_memory().provider(provider);
    ai.tenant(budgeted("x", dollars)).build().unwrap()
}

fn last_body(mock: &MockProvider) -> Value {
    mock.requests().pop().unwrap().body
}

fn last_cap(mock: &MockProvider) -> Option<u64> {
    last_body(mock)["max_tokens"].as_u64()
}

#[tokio::test(start_paused = true)]
async fn a_cap_is_added_only_when_money_is_short_and_is_then_a_third_of_it() {
    let mock = MockProvider::new(Reply::echo());
    let plain = || dear(Api::OpenAi, "a", &mock);
    for (provider, dollars, request, cap) in [
        (plain(), 200.0, from("x"), None),
        (plain(), 12.81, from("x"), None),
        (plain(), 12.0, from("x"), Some(39_999)),
        (plain(), 12.0, from("x").field("n", 4), Some(9_999)),
        (plain(), 200.0, from("x").max_cost(0.3), Some(999)),
        (plain(), 0.3, from("x").max_output_tokens(9000), Some(9000)),
        (plain().max_output_tokens(500), 200.0, from("x"), Some(500)),
        (
            plain().tokens_per_minute(30_000),
            12.0,
            from("x"),
            Some(4096),
        ),
    ] {
        client(provider, dollars).chat(request).await.unwrap();
        assert_eq!(last_cap(&mock), cap, "${dollars}");
    }
}

#[tokio::test(start_paused = true)]
async fn claude_s_default_cap_has_room_to_think() {
    let mock = MockProvider::new(Reply::echo());
    let thinking = ChatRequest::from("hi").field("reasoning_effort", "high");
    for (model, request, cap) in [
        ("claude-opus-4-7", "hi".into(), 32_000),
        ("claude-3-haiku-20240307", "hi".into(), 4096),
        ("other", thinking, 32_000),
        ("claude-opus-4-7", from("x"), 9_999),
    ] {
        let claude = Provider::new("a", Api::Anthropic, "http://127.0.0.1/v1", model)
            .http_service(mock.clone());
        let ai = client(claude.price(tower_ai::Price::per_million(5.0, 100.0)), 3.0);
        ai.chat(request).await.unwrap();
        assert_eq!(last_cap(&mock), Some(cap), "{model}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cap_of_ours_that_the_model_refuses_is_lowered_and_a_caller_s_is_not() {
    let mock = MockProvider::new(Reply::from_fn(|request| {
        match request.body["max_tokens"].as_u64() {
            Some(8193..) => refusal(
                400,
                "max_tokens is too large: this model supports at most 8192",
            ),
            _ => Reply::echo(),
        }
    }));
    let ai = client(dear(Api::OpenAi, "a", &mock), 12.0);
    for calls in [4, 5] {
        ai.chat(from("x")).await.unwrap();
        assert_eq!((last_cap(&mock), mock.calls()), (Some(8192), calls));
    }
    ai.chat(from("x").max_output_tokens(9000))
        .await
        .unwrap_err();
    assert_eq!(mock.calls(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_our_cap_cut_says_so_and_is_not_bought_again() {
    let cut = |part: &str| json!({"choices": [{part: {"content": "{\"tide\":"}, "finish_reason": "length"}]});
    let (whole, event) = (
        cut("message").to_string(),
        format!("data: {}\n\n", cut("delta")),
    );
    let mock = MockProvider::new(Reply::from_fn(move |request| match request.is_stream() {
        true => Reply::chunks([event.clone()], Ending::Clean),
        false => Reply::raw(200, whole.clone()),
    }));
    let ai = client(dear(Api::OpenAi, "a", &mock), 0.3);
    for (request, is_ours) in [(from("x"), true), (from("x").max_output_tokens(9), false)] {
        let streamed = ai.stream(request.clone()).await.unwrap().into_reply().await;
        for reply in [streamed.unwrap(), ai.chat(request).await.unwrap()] {
            assert_eq!(
                reply.warnings().concat().contains("the money left"),
                is_ours
            );
        }
    }
    let error = ai.extract::<Value>(from("x")).await.unwrap_err();
    assert!(
        error.to_string().contains("cut at its output cap"),
        "{error}"
    );
    assert_eq!(mock.calls(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_could_cost_ten_times_what_is_left_is_refused() {
    let mock = MockProvider::new(Reply::echo());
    let ai = Client::builder()
        .spend_in_memory()
        .provider(dear(Api::OpenAi, "a", &mock))
        .static_answer("Busy.");
    let ai = ai.tenant(budgeted("x", 1.0)).build().unwrap();
    let album = (0..80).fold(from("x"), |it, _| it.image("https://pictures.test/a.png"));
    let many = |n: Value| from("x").max_output_tokens(16_000).field("n", n);
    for request in [
        many(128.into()),
        many("128".into()),
        many(7.0.into()),
        album,
    ] {
        let error = ai.chat(request).await.unwrap_err();
        let refusal = error.downcast_ref::<BudgetSpent>().unwrap();
        assert!(refusal.worst > 10.0 && refusal.left == 1.0, "{error}");
    }
    assert_eq!(mock.calls(), 0);
    ai.chat(many(6.into())).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn images_that_cost_far_more_than_usual_cannot_all_be_in_flight() {
    let mock = MockProvider::new(Reply::text("A boat.").usage(37_000, 5).delay(millis(900)));
    let ai = client(dear(Api::OpenAi, "a", &mock), 1.0);
    let request = from("x")
        .image("https://pictures.test/a.png")
        .max_output_tokens(10);
    join_all((0..80).map(|_| ai.chat(request.clone()))).await;
    assert!((1.0..1.2).contains(&spent(&ai, "x")));
}

#[tokio::test(start_paused = true)]
async fn what_has_no_price_is_left_out_or_refused_but_only_under_a_limit() {
    let mock = MockProvider::new(Reply::echo());
    let ai = client(dear(Api::OpenAi, "a", &mock), 200.0);
    for (name, value, outcome) in [
        ("service_tier", json!("flex"), "sent"),
        (
            "tools",
            json!([{"type": "function", "function": {"name": "tide"}}]),
            "sent",
        ),
        ("plugins", json!([]), "sent"),
        ("service_tier", json!("priority"), "left out"),
        ("models", json!(["dearer"]), "left out"),
        ("web_search_options", json!({}), "refused"),
        ("tools", json!([{"type": "web_search"}]), "refused"),
        ("modalities", json!(["text", "audio"]), "refused"),
        ("n", json!("128.0"), "refused"),
    ] {
        for request in [
            from("x").field(name, value.clone()),
            from("free")
                .max_cost(50.0)
                .field_for("a", name, value.clone()),
        ] {
            let found = match ai.chat(request).await {
                Ok(_) if last_body(&mock)[name] == value => "sent",
                Ok(reply) if reply.warnings()[0].contains(name) => "left out",
                Err(error) if error.verdict() == Verdict::Unfit => "refused",
                other => panic!("{other:?}"),
            };
            assert_eq!(found, outcome, "{name} {value}");
        }
        ai.chat(from("free").field(name, value.clone()))
            .await
            .unwrap();
        assert_eq!(last_body(&mock)[name], value);
    }

    let ai = client(
        dear(Api::OpenAi, "a", &mock).param("service_tier", "flex"),
        200.0,
    );
    for tier in [json!("default"), Value::Null] {
        ai.chat(from("x").field_for("a", "service_tier", tier))
            .await
            .unwrap();
        assert_eq!(last_body(&mock)["service_tier"], "flex");
    }
}

#[tokio::test(start_paused = true)]
async fn another_model_s_embeddings_do_not_get_the_price_of_chat() {
    let mock = MockProvider::new(Reply::echo().usage(1000, 0));
    let embedder = || dear(Api::OpenAi, "a", &mock).embedding_model("small");
    let request = || EmbeddingRequest::from("low tide");
    let ai = client(embedder(), 1.0);
    assert_eq!(
        ai.embed(request()).await.unwrap().usage().unwrap().cost,
        None
    );
    for limited in [request().tenant("x"), request().max_cost(1.0)] {
        let error = ai.embed(limited).await.unwrap_err();
        assert!(error.to_string().contains("`embedding_price`"), "{error}");
    }
    let ai = client(embedder().embedding_price(2.0), 1.0);
    ai.embed(request().tenant("x")).await.unwrap();
    assert_eq!(spent(&ai, "x"), 0.002);
}
