//! What a tenant is charged for calls that state no usage.

use futures_util::StreamExt;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tower_ai::{Api, ChatRequest, Client, ClientBuilder};
use tower_ai_testkit::{Ending, MockProvider, Reply};

use crate::{DAY, Log, budgeted, dear, from, millis, spent, total};

fn settings(mock: &MockProvider, dollars: f64) -> ClientBuilder {
    let ai = Client::builder()
        .spend_in_memory()
        .provider(dear(Api::OpenAi, "a", mock));
    ai.tenant(budgeted("x", dollars))
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_its_caller_cut_costs_its_own_cap_or_its_own_tenant_s_mean() {
    let writing = |tokens| Reply::echo().usage(10, tokens).delay(millis(1000));
    let mock = MockProvider::new(writing(9000));
    let (ai, log) = Log::of(settings(&mock, 9.0));
    ai.chat(from("y")).await.unwrap();
    let cut = async |request: ChatRequest| {
        log.take();
        timeout(millis(80), ai.chat(request.clone()))
            .await
            .unwrap_err();
        ai.chat(request.deadline(millis(80))).await.unwrap_err();
        let records = log.take();
        assert!(records.iter().all(|it| it.waived == 0.0));
        Vec::from_iter(records.iter().map(|it| it.usage.output_tokens))
    };
    assert_eq!(cut(from("x")).await, [256; 2]);
    mock.push(writing(40));
    ai.chat(from("x")).await.unwrap();
    assert_eq!(cut(from("x")).await, [40; 2]);
    assert_eq!(cut(from("x").field("n", 3)).await, [120; 2]);
    assert_eq!(cut(from("x").max_output_tokens(4000)).await, [4000; 2]);
}

#[tokio::test(start_paused = true)]
async fn hanging_up_before_a_long_answer_is_no_outage() {
    for patience in [80, 6000, 60_000] {
        let mock = MockProvider::new(Reply::echo().delay(millis(70_000)));
        let ai = settings(&mock, 1.0).build().unwrap();
        for _ in 0..60 {
            let _ = timeout(millis(patience), ai.chat(from("x").max_output_tokens(4000))).await;
        }
        assert_eq!(mock.calls(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_recorded_and_counts_for_the_client_but_not_for_the_tenant() {
    for (trouble, patience) in [
        (Reply::hang(), 30_000),
        (Reply::hang(), 900_000),
        (Reply::status(504), 900_000),
    ] {
        let mock = MockProvider::new(trouble);
        let settings = settings(&mock, 1.0)
            .provider(dear(Api::OpenAi, "b", &mock))
            .budget(500.0, DAY);
        let (ai, log) = Log::of(settings.clone());
        for _ in 0..3 {
            let large = from("x").user("low ".repeat(80_000));
            let _ = timeout(millis(patience), ai.chat(large)).await;
        }
        let (records, restarted) = (log.take(), settings.build().unwrap());
        records.iter().for_each(|record| restarted.restore(record));
        for ai in [ai, restarted] {
            let overall = ai.overall_budget().unwrap().status().spent;
            assert!(overall > 1.0 && (overall - total(&records)).abs() < 1e-6);
            assert_eq!(spent(&ai, "x"), 0.0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_got_nothing_is_charged_if_others_were_answered_meanwhile() {
    let mock = MockProvider::new(Reply::echo().delay(millis(100)));
    let ai = settings(&mock, 1.0)
        .deadline(millis(20_000))
        .build()
        .unwrap();
    mock.push(Reply::hang());
    let (hung, _) = tokio::join!(biased; ai.chat(from("x")), async {
        sleep(millis(1000)).await;
        ai.chat(from("y")).await.unwrap()
    });
    assert!(hung.is_err() && spent(&ai, "x") > 0.02);
}

#[tokio::test(start_paused = true)]
async fn a_stream_closed_at_its_finish_reason_is_read_on_for_its_usage_but_not_for_long() {
    let events = [
        json!({"choices": [{"delta": {"content": "Noon."}, "finish_reason": "stop"}]}),
        json!({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 2000}}),
    ];
    for (sent, output) in [(2, 2000), (1, 2)] {
        let chunks = events[..sent].iter().map(|it| format!("data: {it}\n\n"));
        let mock = MockProvider::new(Reply::chunks(chunks, Ending::Silent).gap(millis(50)));
        let (ai, log) = Log::of(settings(&mock, 1.0));
        let mut events = ai.stream(from("x")).await.unwrap().into_openai(false);
        events.next().await.unwrap().unwrap();
        drop(events);
        sleep(millis(2100)).await;
        assert_eq!(
            (log.take_one().usage.output_tokens, mock.status().in_flight),
            (output, 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn usage_that_is_all_zeros_beside_an_answer_is_estimated() {
    let mock = MockProvider::new(Reply::text("sea ".repeat(500)).usage(0, 0));
    let (ai, log) = Log::of(settings(&mock, 1.0));
    ai.chat(from("x")).await.unwrap();
    ai.stream(from("x")).await.unwrap().count().await;
    let outputs = log
        .take()
        .into_iter()
        .map(|it| (it.usage.output_tokens, it.usage.is_estimate));
    assert_eq!(Vec::from_iter(outputs), [(500, true); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_prompt_in_another_script_is_not_charged_a_token_for_each_byte() {
    let mock = MockProvider::new(Reply::text("Да, в полдень.").gap(millis(10)));
    let (ai, log) = Log::of(settings(&mock, 1.0));
    drop(
        ai.stream(from("x").user("отлив ".repeat(2000)))
            .await
            .unwrap(),
    );
    assert!((4000..6000).contains(&log.take_one().usage.input_tokens));
}
