use futures_util::StreamExt;
use tokio::time::timeout;
use tower::Service;
use tower_ai::budget::OverCap;
use tower_ai::{Api, ChatRequest, Client, Price, Provider, Record, Verdict};
use tower_ai_testkit::{Ending, MockProvider, Reply};

use crate::{Log, from, millis, priced, two};

#[tokio::test(start_paused = true)]
async fn a_record_tells_the_whole_request_and_none_of_its_text() {
    let a = MockProvider::new(Reply::status(503).header("x-request-id", "req_a"));
    let b = MockProvider::new(
        Reply::echo()
            .usage(1000, 100)
            .header("x-request-id", "req_b"),
    );
    let (ai, log) = Log::of(two(&a, &b).model("fast", ["a", "b"]));
    ai.chat(from("search")).await.unwrap();

    let record = log.take_one();
    let line = serde_json::to_string(&record).unwrap();
    assert!(!line.contains("tide"), "{line}");
    assert_eq!(serde_json::from_str::<Record>(&line).unwrap(), record);
    let names = [
        &record.tenant,
        &record.model,
        &record.source,
        &record.request_id,
    ];
    assert_eq!(
        names.map(|it| it.as_deref().unwrap()),
        ["search", "fast", "b", "req_b"]
    );
    assert_eq!(
        (record.usage.cost, record.usage.is_estimate),
        (Some(0.002), false)
    );
    let attempts = record
        .attempts
        .iter()
        .map(|it| (it.verdict.unwrap(), it.request_id.as_deref().unwrap()));
    assert!(attempts.eq([(Verdict::Transient, "req_a"), (Verdict::Success, "req_b")]));
    let status = ai.health().status();
    assert_eq!(
        (&*status.models[0].name, &*status.tenants[0].name),
        ("fast", "search")
    );
}

#[tokio::test(start_paused = true)]
async fn every_way_to_end_gives_one_record() {
    let mock = MockProvider::new(Reply::echo().delay(millis(100)));
    let (mut ai, log) = Log::of(
        two(&mock, &mock)
            .model("fast", ["a"])
            .static_answer("Busy."),
    );
    let ending = || {
        let record = log.take_one();
        (
            record.verdict,
            record.attempts.len(),
            record.usage.is_estimate,
        )
    };

    drop(ai.call(from("never polled")));
    assert_eq!(ending(), (None, 0, false));
    timeout(millis(50), ai.chat("dropped")).await.unwrap_err();
    assert_eq!(ending(), (None, 1, true));
    ai.chat(from("late").deadline(millis(50))).await.unwrap();
    assert_eq!(ending(), (Some(Verdict::Success), 1, true));
    ai.chat(from("lost").model("unknown")).await.unwrap_err();
    assert_eq!(ending(), (Some(Verdict::Invalid), 0, false));
    ai.embed("text").await.unwrap();
    assert_eq!(ending(), (Some(Verdict::Success), 1, false));

    mock.set(Reply::echo().gap(millis(10)));
    let mut stream = ai.stream("read to the end").await.unwrap();
    assert!(log.take().is_empty(), "the stream is still running");
    (&mut stream).count().await;
    assert_eq!(ending(), (Some(Verdict::Success), 1, false));
    drop(stream);
    assert!(log.take().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_stream_dropped_or_cut_after_35_of_40_words_is_billed_for_those() {
    for api in [Api::OpenAi, Api::Responses, Api::Anthropic, Api::Gemini] {
        for is_cut in [false, true] {
            let reply = Reply::text("sea ".repeat(40)).gap(millis(10));
            let mock = MockProvider::new(if is_cut {
                reply.break_after(35, Ending::Cut)
            } else {
                reply
            });
            let (ai, log) = Log::of(Client::builder().provider(priced(api, "a", &mock)));
            let stream = ai.stream("low ".repeat(500)).await.unwrap();
            stream.take(35 + usize::from(is_cut)).count().await;

            let Record { usage, verdict, .. } = log.take_one();
            assert_eq!(
                (verdict, usage.is_estimate),
                (is_cut.then_some(Verdict::Transient), true)
            );
            assert!(
                (35..=36).contains(&usage.output_tokens),
                "{api:?} {usage:?}"
            );
            assert!(
                (500..510).contains(&usage.input_tokens),
                "{api:?} {usage:?}"
            );
            let counted = ai.health().status().providers.remove(0);
            assert_eq!(
                (counted.output_tokens, counted.cost),
                (Some(usage.output_tokens), usage.cost)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_loses_to_a_rival_is_billed_like_its_winner() {
    let a = MockProvider::new(Reply::echo().usage(12, 300).delay(millis(100)));
    let (ai, log) = Log::of(two(&a, &MockProvider::new(Reply::echo().usage(10, 50))));
    ai.chat(from("x")).await.unwrap();
    log.take_one();
    a.set(Reply::hang());
    let reply = ai.chat(from("x")).await.unwrap();

    let record = log.take_one();
    let lost = record.attempts.iter().find(|it| it.lost_to_rival).unwrap();
    assert_eq!(
        (lost.usage.output_tokens, lost.usage.is_estimate),
        (50, true)
    );
    assert_eq!(record.usage, reply.report().usage());
}

#[tokio::test(start_paused = true)]
async fn with_no_price_stated_costs_are_recorded_and_estimates_follow_them() {
    let body = r#"{"choices":[{"message":{"content":"ok"}}],"usage":{"prompt_tokens":9,"completion_tokens":91,"cost":0.5}}"#;
    let mock = MockProvider::new(Reply::raw(200, body).delay(millis(100)));
    let relay = Provider::openai_compatible("relay", "http://127.0.0.1/v1", "m").http_service(mock);
    let (ai, log) = Log::of(Client::builder().provider(relay));
    ai.chat(from("x")).await.unwrap();
    assert_eq!(log.take_one().usage.cost, Some(0.5));
    timeout(millis(50), ai.chat(from("x"))).await.unwrap_err();
    assert!((log.take_one().usage.cost.unwrap() - 0.5).abs() < 1e-9);
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_panics_fails_no_request() {
    let mock = MockProvider::new(Reply::echo());
    let ai = two(&mock, &mock)
        .on_record(|_| panic!("on purpose"))
        .build()
        .unwrap();
    assert_eq!(ai.chat("hello").await.unwrap().text(), "hello");
}

#[tokio::test(start_paused = true)]
async fn max_cost_allows_for_cache_writes_and_tiers_and_its_refusal_has_a_type() {
    let plain = Price::per_million(1.0, 0.0);
    let tiered = plain.above(5000, Price::per_million(2.0, 0.0));
    for (price, fits) in [
        (plain, true),
        (plain.cache_write(1.25), false),
        (tiered, false),
    ] {
        let mock = MockProvider::new(Reply::text("ok"));
        let ai = Client::builder().provider(priced(Api::OpenAi, "a", &mock).price(price));
        let request = ChatRequest::from("low ".repeat(10_000)).max_cost(0.011);
        let error = ai.build().unwrap().chat(request).await.err();
        let cap = error.map(|error| error.downcast_ref::<OverCap>().unwrap().max_cost);
        assert_eq!((cap, mock.calls()), ((!fits).then_some(0.011), fits.into()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_has_an_id_and_the_caller_s_tags_and_no_provider_sees_them() {
    let mock = MockProvider::new(Reply::text("ok"));
    let (ai, log) = Log::of(two(&mock, &mock));
    let labelled = from("x").id("order-17").tag("feature", "tides");
    for request in [labelled, from("x"), from("x")] {
        ai.chat(request).await.unwrap();
    }
    let [own, first, second]: [Record; 3] = log.take().try_into().unwrap();
    assert_eq!((&*own.id, &*own.tags["feature"]), ("order-17", "tides"));
    assert!(first.id.len() == 32 && first.id != second.id && first.tags.is_empty());
    assert_eq!(mock.requests()[0].body, mock.requests()[1].body);

    let tagged = (0..17).fold(from("x"), |request, n| request.tag(n.to_string(), ""));
    let long = "x".repeat(257);
    for request in [tagged, from("x").id(&long), from("x").tag("a", &long)] {
        let error = ai.chat(request).await.unwrap_err();
        let record = log.take_one();
        assert_eq!(
            (error.verdict(), record.id.len(), record.tags.len()),
            (Verdict::Invalid, 32, 0)
        );
    }
}
