use std::sync::mpsc;

use ai_http_service::{Ai, Api, ChatReply, ChatRequest, ChatStream, Price, ProviderError, Usage};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tower_ai_core::Classify;

use crate::support::*;

const PRICE: Price = Price::per_million(2.0, 10.0)
    .cache_read(0.2)
    .cache_write(2.5)
    .long_cache_write(4.0)
    .above(200_000, Price::per_million(4.0, 15.0));

async fn reply_with(usage: Value, price: Option<Price>) -> ChatReply {
    let body = json!({"id": "gen-1", "choices": [{"message": {"content": "ok"}}], "usage": usage});
    let endpoint = price
        .into_iter()
        .fold(builder(Api::OpenAi), |it, price| it.price(price));
    chat(Script::reply(200, body).behind(endpoint))
        .await
        .unwrap()
}

fn assert_costs(usage: Option<Usage>, dollars: f64) {
    let cost = usage.unwrap().cost.unwrap();
    assert!(
        (cost - dollars).abs() < 1e-12,
        "{cost} is not {dollars}: {usage:?}"
    );
}

#[tokio::test]
async fn each_kind_of_token_has_its_rate_and_a_long_prompt_its_tier() {
    let openai = |prompt: u64, details| json!({"prompt_tokens": prompt, "completion_tokens": 1000, "prompt_tokens_details": details});
    let anthropic = json!({
        "input_tokens": 1000, "cache_read_input_tokens": 10_000, "cache_creation_input_tokens": 30_000,
        "cache_creation": {"ephemeral_5m_input_tokens": 20_000, "ephemeral_1h_input_tokens": 10_000},
        "output_tokens": 1000,
    });
    let lifetimes = json!({"ttl_30m_tokens": 20_000, "ttl_12h_tokens": 10_000});
    let responses = json!({
        "input_tokens": 31_000, "output_tokens": 1000,
        "input_tokens_details": {"cache_write_tokens": 30_000, "cache_write_tokens_details": lifetimes},
    });
    for (usage, dollars) in [
        (responses, 0.002 + 0.05 + 0.04 + 0.01),
        (
            openai(100_000, json!({"cached_tokens": 100_000})),
            0.02 + 0.01,
        ),
        (
            openai(100_000, json!({"cache_write_tokens": 40_000})),
            0.12 + 0.1 + 0.01,
        ),
        (anthropic, 0.002 + 0.002 + 0.05 + 0.04 + 0.01),
        (openai(200_000, json!({})), 0.4 + 0.01),
        (
            openai(300_000, json!({"cached_tokens": 100_000})),
            0.8 + 0.04 + 0.015,
        ),
        (
            openai(10, json!({"cached_tokens": 99, "cache_write_tokens": 99})),
            0.000_002 + 0.01,
        ),
    ] {
        assert_costs(reply_with(usage, Some(PRICE)).await.usage(), dollars);
    }
}

#[tokio::test]
async fn a_stated_cost_is_used_unless_a_price_is_set() {
    let upstream = json!({"upstream_inference_cost": 0.25});
    for (mut usage, dollars) in [
        (
            json!({"cost": 9.5e-5, "cost_details": upstream, "is_byok": false}),
            Some(0.000_095),
        ),
        (
            json!({"cost": 0.5, "cost_details": upstream, "is_byok": true}),
            Some(0.75),
        ),
        (
            json!({"cost": {"request_cost": 0.005, "total_cost": 0.00512}}),
            Some(0.00512),
        ),
        (json!({"cost_in_usd_ticks": 1_466_250}), Some(0.000_146_625)),
        (json!({"cost": -1}), None),
        (json!({"cost": "NaN"}), None),
        (json!({"cost": null}), None),
    ] {
        usage["prompt_tokens"] = 1000.into();
        assert_eq!(
            reply_with(usage.clone(), None).await.usage().unwrap().cost,
            dollars
        );
        assert_costs(reply_with(usage, Some(PRICE)).await.usage(), 0.002);
    }
}

#[test]
fn no_use_of_the_cache_costs_more_than_the_most() {
    let mut random = fastrand::Rng::with_seed(1);
    let cheaper_tier = Price::per_million(9.0, 9.0).above(1000, Price::per_million(1.0, 1.0));
    for price in [PRICE, cheaper_tier] {
        for _ in 0..2000 {
            let (input, output) = (1 << random.u32(..20), random.u64(..9000));
            let mut usage = Usage::new(random.u64(..=input), random.u64(..=output));
            usage.cached_tokens = random.u64(..=input) / 4;
            usage.cache_write_tokens = random.u64(..=input);
            usage.long_cache_write_tokens = random.u64(..=input);
            assert!(
                price.cost(&usage) <= price.most(input, output) + 1e-12,
                "{usage:?}"
            );
        }
    }
}

#[test]
fn a_worst_case_counts_digits_and_punctuation_as_whole_tokens() {
    let endpoint = builder(Api::OpenAi).price(PRICE).build().unwrap();
    let worst = |text: &str| {
        endpoint.worst_case(&ChatRequest::from(text.repeat(1000)).max_output_tokens(1))
    };
    assert!((1000..1020).contains(&worst("low ").input_tokens));
    let table = worst("3.7,");
    assert!((4000..4020).contains(&table.input_tokens));
    assert_costs(Some(table), table.input_tokens as f64 * 4e-6 + 1e-5);
}

#[test]
fn a_price_that_cannot_work_is_refused() {
    let plain = Price::per_million(1.0, 1.0);
    for price in [
        plain.cache_read(-1.0),
        plain.above(9, plain.cache_write(f64::NAN)),
        PRICE.above(9, plain),
    ] {
        let error = builder(Api::OpenAi).price(price).build().unwrap_err();
        assert!(error.setting().ends_with("price"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_dropped_or_cut_has_an_estimate() {
    let words = || (0..35).map(|_| send(text("tide and ")));
    for is_cut in [false, true] {
        let script = Script::sse(words().chain([wait(1), Step::Reset]));
        let endpoint = script.behind(builder(Api::OpenAi).price(PRICE));
        let mut stream: ChatStream = open(endpoint).await.unwrap();
        let (bill, billed) = mpsc::channel();
        let completion = Classify::<(), _>::completion(&Ai, &stream).unwrap();
        completion.on_billed(move |outcome, usage| bill.send((outcome.is_some(), usage)).unwrap());
        (&mut stream).take(35 + usize::from(is_cut)).count().await;
        let told = stream.usage();
        drop(stream);

        let (has_outcome, usage) = billed.try_recv().unwrap();
        assert_eq!((has_outcome, told), (is_cut, usage.filter(|_| is_cut)));
        let Usage {
            input_tokens,
            output_tokens,
            is_estimate,
            ..
        } = usage.unwrap();
        assert_eq!(
            (input_tokens > 0, output_tokens, is_estimate),
            (true, 79, true)
        );
        assert_costs(usage, input_tokens as f64 * 2e-6 + 79e-5);
    }
}

#[tokio::test]
async fn the_provider_s_id_comes_from_a_header_or_else_the_body() {
    assert_eq!(
        reply_with(json!({}), None).await.request_id(),
        Some("gen-1")
    );
    let script = Script::sse([send(text("a")), send(STOP)]).header("request-id", "req_7");
    assert_eq!(script.stream().await.unwrap().request_id(), Some("req_7"));
    let error = Script::reply(500, "{}")
        .header("x-request-id", "req_8")
        .chat()
        .await
        .unwrap_err();
    assert_eq!(
        error.downcast_ref::<ProviderError>().unwrap().request_id(),
        Some("req_8")
    );
}

#[tokio::test]
async fn tokens_are_counted_wherever_a_provider_lists_them() {
    let ran = |kind, input, output| json!({"type": kind, "input_tokens": input, "output_tokens": output, "cache_read_input_tokens": 5});
    let iterations = [ran("compaction", 9000, 300), ran("message", 95, 10)];
    for (usage, counts) in [
        (
            json!({"input_tokens": 95, "cache_read_input_tokens": 5, "output_tokens": 10, "iterations": iterations}),
            [9105, 310, 10, 0],
        ),
        (
            json!({"input_tokens": 100, "output_tokens": 10, "iterations": []}),
            [100, 10, 0, 0],
        ),
        (
            json!({"prompt_tokens": 100, "completion_tokens": 10, "cached_tokens": 60}),
            [100, 10, 60, 0],
        ),
        (
            json!({"prompt_tokens": 100, "prompt_tokens_details": {"cache_creation_input_tokens": 70}}),
            [100, 0, 0, 70],
        ),
    ] {
        let it = reply_with(usage, None).await.usage().unwrap();
        assert_eq!(
            [
                it.input_tokens,
                it.output_tokens,
                it.cached_tokens,
                it.cache_write_tokens
            ],
            counts
        );
    }
}
