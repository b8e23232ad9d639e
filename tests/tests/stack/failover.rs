use serde_json::json;
use tokio::time::{Instant, advance};
use tower::{ServiceBuilder, ServiceExt};
use tower_ai::ai::ProviderError;
use tower_ai::breaker::State;
use tower_ai::{Api, ChatRequest, Client, Preset, Rejection, TimedOut, Verdict};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{pair, provider, secs, speaking, story};

#[tokio::test(start_paused = true)]
async fn a_healthy_second_provider_answers_at_once_and_the_reply_says_so() {
    let a = MockProvider::new(Reply::status(503));
    let b = MockProvider::new(Reply::echo().usage(7, 3).delay(secs(2)));
    let start = Instant::now();
    let reply = pair(&a, &b).build().unwrap().chat("hello").await.unwrap();
    assert_eq!(
        (reply.text(), reply.source().as_str(), reply.model()),
        ("hello", "b", "model-b")
    );
    assert_eq!((start.elapsed(), reply.latency()), (secs(2), secs(2)));
    assert_eq!(reply.usage().unwrap().total_tokens(), 10);
    assert_eq!(story(reply.attempts()), "a transient, b success");
}

#[tokio::test(start_paused = true)]
async fn when_every_provider_fails_one_error_gives_each_reason_in_order() {
    let (a, b) = (
        MockProvider::new(Reply::out_of_credit()),
        MockProvider::new(Reply::status(503)),
    );
    let ai = pair(&a, &b).retry(|it| it.max_attempts(3));
    let error = ai.build().unwrap().chat("hello").await.unwrap_err();
    let failures: Vec<_> = error
        .failures()
        .map(|(name, error)| (name, error.verdict()))
        .collect();
    assert_eq!(
        failures,
        [("a", Verdict::Unusable), ("b", Verdict::Transient)]
    );
    assert_eq!(
        story(error.attempts()),
        "a unusable, b transient, b transient, b transient"
    );
    let waits: Vec<_> = error
        .attempts()
        .iter()
        .map(|attempt| !attempt.waited.is_zero())
        .collect();
    assert_eq!(waits, [false, false, true, true]);
    assert_eq!(
        error
            .downcast_ref::<ProviderError>()
            .unwrap()
            .status()
            .unwrap(),
        503
    );
    assert!(
        anyhow::Error::from(error)
            .to_string()
            .contains("a (unusable): HTTP 429")
    );
}

#[tokio::test(start_paused = true)]
async fn no_credit_costs_one_call_and_no_sleep_and_opens_the_circuit() {
    let a = MockProvider::new(Reply::out_of_credit());
    let (ai, start) = (
        Client::builder()
            .provider(provider("a", &a))
            .build()
            .unwrap(),
        Instant::now(),
    );
    assert_eq!(ai.chat("1").await.unwrap_err().verdict(), Verdict::Unusable);
    let error = ai.chat("2").await.unwrap_err();
    assert_eq!(
        (error.rejection(), error.retry_after()),
        (Some(Rejection::CircuitOpen), Some(secs(30)))
    );
    assert_eq!((a.calls(), start.elapsed()), (1, secs(0)));
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_gave_a_hint_sees_nothing_before_its_time() {
    for hinted in [
        Reply::throttled(secs(20)),
        Reply::status(503).header("retry-after", "20"),
    ] {
        let (a, b) = (
            MockProvider::new(Reply::echo()),
            MockProvider::new(Reply::status(503)),
        );
        a.push(hinted);
        let start = Instant::now();
        let _ = pair(&a, &b).build().unwrap().chat("hello").await;
        assert!(b.calls() > 1);
        assert!(
            a.requests()[1..]
                .iter()
                .all(|call| call.at - start >= secs(20))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_beyond_the_deadline_gives_the_next_provider_or_the_error_at_once() {
    for hint in ["3600", "1e999"] {
        let a = MockProvider::new(Reply::status(429).header("retry-after", hint));
        let (b, start) = (MockProvider::new(Reply::echo()), Instant::now());
        let both = pair(&a, &b).deadline(secs(30)).build().unwrap();
        assert_eq!(
            story(both.chat("1").await.unwrap().attempts()),
            "a throttled, b success"
        );
        assert_eq!(
            story(both.chat("2").await.unwrap().attempts()),
            "a rejected, b success"
        );

        let alone = Client::builder()
            .provider(provider("a", &a))
            .deadline(secs(30))
            .build()
            .unwrap();
        let error = alone.chat("3").await.unwrap_err();
        assert!(error.verdict() == Verdict::Throttled && error.retry_after() >= Some(secs(3600)));
        assert_eq!((a.calls(), start.elapsed()), (2, secs(0)));
    }
}

#[tokio::test(start_paused = true)]
async fn each_provider_sees_only_its_own_key_headers_model_and_parameters() {
    let (a, b) = (
        MockProvider::new(Reply::status(500)),
        MockProvider::new(Reply::echo()),
    );
    let first = provider("a", &a)
        .key("key-of-a")
        .header("x-team", "red")
        .param("seed", 1);
    let second = provider("b", &b).key("key-of-b").param("temperature", 0.5);
    let ai = Client::builder()
        .provider(first)
        .provider(second)
        .build()
        .unwrap();
    ai.chat("hello").await.unwrap();
    ai.chat("hello").await.unwrap();
    assert_eq!(b.calls(), 2);
    for call in b.requests() {
        assert_eq!(
            (call.header("authorization"), call.header("x-team")),
            (Some("Bearer key-of-b"), None)
        );
        let messages = json!([{"role": "user", "content": "hello"}]);
        assert_eq!(
            call.body,
            json!({"model": "model-b", "temperature": 0.5, "messages": messages})
        );
    }
}

#[tokio::test(start_paused = true)]
async fn one_request_fails_over_across_all_three_dialects() {
    let down = MockProvider::new(Reply::status(503));
    let up = MockProvider::new(Reply::tool_call("tide", json!({"port": "Brest"})));
    let apis = [Api::OpenAi, Api::Anthropic, Api::Gemini];
    for turn in 0..3 {
        let [x, y, z] = std::array::from_fn(|at| apis[(at + turn) % 3]);
        let ai = Client::builder()
            .provider(speaking(x, "x", &down))
            .provider(speaking(y, "y", &down))
            .provider(speaking(z, "z", &up));
        let request = ChatRequest::new()
            .system("Be brief.")
            .user("When is low tide?");
        let request = request.tool("tide", "Looks up tides", json!({"type": "object"}));
        let reply = ai.build().unwrap().chat(request).await.unwrap();
        assert_eq!(
            story(reply.attempts()),
            "x transient, y transient, z success"
        );
        assert_eq!(reply.tool_calls()[0].arguments(), r#"{"port":"Brest"}"#);
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_preferred_provider_can_end_the_chain_by_calling_a_request_invalid() {
    let (a, b) = (
        MockProvider::new(Reply::status(400)),
        MockProvider::new(Reply::status(400)),
    );
    let ai = pair(&a, &b)
        .second_opinion(false)
        .static_answer("Busy.")
        .build()
        .unwrap();
    assert_eq!(
        story(ai.chat("1").await.unwrap_err().attempts()),
        "a invalid"
    );

    a.push(Reply::status(503)).set(Reply::echo());
    assert_eq!(
        story(ai.chat("2").await.unwrap().attempts()),
        "a transient, b invalid, a success"
    );

    a.set(Reply::status(503));
    assert_eq!(ai.chat("3").await.unwrap_err().verdict(), Verdict::Invalid);
}

#[tokio::test(start_paused = true)]
async fn a_hang_gets_half_the_deadline_and_counts_only_under_the_configured_one() {
    let (a, b) = (
        MockProvider::new(Reply::hang()),
        MockProvider::new(Reply::echo()),
    );
    let ai = pair(&a, &b).deadline(secs(20)).build().unwrap();
    for (request, took, failed) in [
        (ChatRequest::from("1").deadline(secs(4)), 2, 0),
        (ChatRequest::from("2"), 10, 1),
    ] {
        let start = Instant::now();
        assert_eq!(
            story(ai.chat(request).await.unwrap().attempts()),
            "a transient, b success"
        );
        assert_eq!(
            (start.elapsed(), ai.breaker("a").unwrap().status().failed),
            (secs(took), failed)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_missed_deadline_names_its_setting_and_keeps_the_attempts() {
    let hung = MockProvider::new(Reply::hang());
    let (ai, start) = (
        pair(&hung, &hung).deadline(secs(20)).build().unwrap(),
        Instant::now(),
    );
    let error = ai.chat("hello").await.unwrap_err();
    assert_eq!(
        (start.elapsed(), story(error.attempts()).as_str()),
        (secs(20), "a transient, b transient")
    );
    assert_eq!(
        error.downcast_ref::<TimedOut>().unwrap().setting(),
        "deadline"
    );

    hung.set(Reply::echo().delay(secs(25)));
    ai.chat(ChatRequest::from("a longer deadline of its own").deadline(secs(60)))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_request_may_prefer_a_provider_but_not_an_unknown_one() {
    let mock = MockProvider::new(Reply::echo());
    let ai = pair(&mock, &mock).build().unwrap();
    assert_eq!(
        ai.chat(ChatRequest::from("1").prefer("b"))
            .await
            .unwrap()
            .source()
            .as_str(),
        "b"
    );
    let error = ai
        .chat(ChatRequest::from("2").prefer("c"))
        .await
        .unwrap_err();
    assert_eq!((error.verdict(), mock.calls()), (Verdict::Invalid, 1));
}

#[tokio::test(start_paused = true)]
async fn a_provider_with_retries_of_its_own_uses_them_first_and_only_once() {
    let (a, b) = (
        MockProvider::new(Reply::status(503)),
        MockProvider::new(Reply::echo()),
    );
    b.push(Reply::status(503));
    let first = provider("a", &a).retry(|retry| retry.max_attempts(2));
    let ai = Client::builder()
        .provider(first)
        .provider(provider("b", &b))
        .build()
        .unwrap();
    let reply = ai.chat("hello").await.unwrap();
    assert_eq!(
        story(reply.attempts()),
        "a transient, a transient, b transient, b success"
    );
}

#[tokio::test(start_paused = true)]
async fn a_hedge_goes_to_the_next_provider_and_cancels_the_loser() {
    let (a, b) = (
        MockProvider::new(Reply::hang()),
        MockProvider::new(Reply::echo()),
    );
    let (ai, start) = (
        pair(&a, &b).hedge_after(secs(3)).build().unwrap(),
        Instant::now(),
    );
    assert_eq!(ai.chat("hello").await.unwrap().source().as_str(), "b");
    assert_eq!(
        (start.elapsed(), a.calls(), a.status().in_flight),
        (secs(3), 1, 0)
    );
    assert_eq!(ai.breaker("a").unwrap().status().failed, 0);
}

#[tokio::test(start_paused = true)]
async fn weighted_providers_share_traffic_and_the_one_after_them_gets_none() {
    let [a, b, c] = [(); 3].map(|()| MockProvider::new(Reply::echo()));
    let ai = Client::builder()
        .provider(provider("a", &a).weight(9))
        .provider(provider("b", &b).weight(1))
        .provider(provider("c", &c));
    let ai = ai.build().unwrap();
    for _ in 0..1000 {
        ai.chat("hello").await.unwrap();
    }
    assert!(
        (30..200).contains(&b.calls()) && c.calls() == 0,
        "{}",
        b.calls()
    );
}

#[tokio::test(start_paused = true)]
async fn the_presets_differ_in_how_long_a_circuit_stays_open_and_what_closes_it() {
    for (preset, open_for, successes) in [(Preset::Default, 30, 2), (Preset::Production, 60, 3)] {
        let (a, b) = (
            MockProvider::new(Reply::status(503)),
            MockProvider::new(Reply::echo()),
        );
        let ai = pair(&a, &b).preset(preset).build().unwrap();
        for _ in 0..8 {
            ai.chat("hello").await.unwrap();
        }
        let breaker = ai.breaker("a").unwrap();
        assert_eq!(
            (a.calls(), breaker.status().open_for),
            (5, Some(secs(1) / 2))
        );
        advance(secs(3600)).await;
        ai.chat("hello").await.unwrap();
        assert_eq!(breaker.status().open_for, Some(secs(open_for)));
        a.set(Reply::echo());
        advance(secs(open_for)).await;
        for _ in 0..successes {
            assert_eq!(breaker.state(), State::HalfOpen);
            ai.chat("hello").await.unwrap();
        }
        assert_eq!(breaker.state(), State::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_is_a_service_for_any_tower_layer_and_reports_its_health() {
    let (a, b) = (
        MockProvider::new(Reply::status(503)),
        MockProvider::new(Reply::echo()),
    );
    let ai = pair(&a, &b).build().unwrap();
    let limited = ServiceBuilder::new()
        .concurrency_limit(1)
        .service(ai.clone());
    tokio::spawn(limited.oneshot(ChatRequest::from("hello")))
        .await
        .unwrap()
        .unwrap();
    let status = ai.health().status();
    assert_eq!(
        (status.overall.calls.succeeded, status.overall.calls.failed),
        (1, 0)
    );
    assert_eq!(status.provider("a").unwrap().calls.failed, 1);
}
