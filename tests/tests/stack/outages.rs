//! Which provider is asked through errors and outages, how often, and for how long.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep, timeout};
use tower_ai::breaker::State;
use tower_ai::{ChatRequest, Client, Priority};
use tower_ai_testkit::{Ending, MockProvider, Reply};

use crate::{alone, pair, provider, read, secs, story};

fn echoing() -> MockProvider {
    MockProvider::new(Reply::echo().delay(secs(1)))
}

fn down_for(seconds: u64) -> MockProvider {
    let end = Instant::now() + secs(seconds);
    MockProvider::new(Reply::from_fn(move |call| match call.at < end {
        true => Reply::status(503).delay(Duration::from_millis(50)),
        false => Reply::echo().delay(secs(1)),
    }))
}

fn background() -> ChatRequest {
    ChatRequest::from("1").priority(Priority::Background)
}

#[tokio::test(start_paused = true)]
async fn a_quick_failure_at_a_provider_that_has_been_answering_is_tried_there_once_more() {
    let (again, over) = ("a transient, a success", "a transient, b success");
    for (idle, fails_after, attempts, expected) in [
        (0, 1, 2, again),
        (400, 1, 2, over),
        (0, 5, 2, over),
        (0, 1, 1, over),
    ] {
        let (a, b) = (echoing(), echoing());
        let ai = pair(&a, &b).retry(move |it| it.max_attempts(attempts));
        let ai = ai.build().unwrap();
        ai.chat("1").await.unwrap();
        sleep(secs(idle)).await;
        a.push(Reply::status(500).delay(secs(fails_after)));
        assert_eq!(story(ai.chat("2").await.unwrap().attempts()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn that_second_try_spends_an_attempt_and_obeys_retry_if() {
    for (attempts, is_retried, calls) in [(2, true, (2, 1)), (4, true, (4, 3)), (4, false, (1, 1))]
    {
        let (a, b) = (echoing(), MockProvider::new(Reply::status(500)));
        let ai = pair(&a, &b)
            .retry(move |it| it.max_attempts(attempts).retry_if(move |_, _| is_retried));
        let ai = ai.build().unwrap();
        ai.chat("1").await.unwrap();
        a.set(Reply::status(500));
        ai.chat("2").await.unwrap_err();
        assert_eq!((a.calls() - 1, b.calls()), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_request_waits_out_a_young_outage_unless_its_attempts_were_set() {
    for seed in 0..20 {
        for (outage, is_set, is_answered) in
            [(9, false, true), (9, true, false), (3600, false, false)]
        {
            let (mock, start) = (down_for(outage), Instant::now());
            let ai = alone(&mock).retry(move |it| match is_set {
                true => it.seed(seed).max_attempts(3),
                false => it.seed(seed),
            });
            assert_eq!(ai.build().unwrap().chat("1").await.is_ok(), is_answered);
            assert!(start.elapsed() < secs(12) && mock.calls() <= if is_set { 3 } else { 6 });
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_fails_while_others_are_answered_gets_three_attempts() {
    let mock = MockProvider::new(Reply::from_fn(|call| match call.prompt() == "bad" {
        true => Reply::status(500),
        false => Reply::echo(),
    }));
    let ai = alone(&mock).build().unwrap();
    let other = async {
        sleep(secs(1) / 10).await;
        ai.chat("good").await.unwrap()
    };
    let (bad, _) = tokio::join!(ai.chat("bad"), other);
    assert_eq!(bad.unwrap_err().attempts().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn background_work_waits_out_a_long_outage_with_few_calls() {
    let (mock, start) = (down_for(300), Instant::now());
    let ai = alone(&mock).build().unwrap();
    let results = join_all((0..20).map(|_| ai.chat(background()))).await;
    assert!(results.iter().all(Result::is_ok));
    assert!(
        start.elapsed() < secs(350) && mock.calls() < 200,
        "{}",
        mock.calls()
    );
}

#[tokio::test(start_paused = true)]
async fn background_work_waits_for_its_first_choices_quota_where_other_work_spills() {
    for (request, is_told, spills) in [
        (background(), true, 0..10),
        (background(), false, 0..10),
        ("1".into(), true, 200..600),
    ] {
        let a = MockProvider::builder(Reply::echo().delay(secs(1))).requests_per_minute(100);
        let (a, b) = (a.build().unwrap(), echoing());
        let first = match is_told {
            true => provider("a", &a).requests_per_minute(100),
            false => provider("a", &a),
        };
        let ai = Client::builder()
            .provider(first)
            .provider(provider("b", &b));
        let ai = ai.build().unwrap();
        let calls = stream::iter(0..600).map(|_| ai.chat(request.clone()));
        assert!(calls.buffer_unordered(64).all(async |it| it.is_ok()).await);
        assert!(spills.contains(&b.calls()), "{is_told} {}", b.calls());
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_in_a_backups_queue_moves_when_the_first_choice_is_back() {
    for has_rivals in [true, false] {
        let (a, b, start) = (down_for(20), echoing(), Instant::now());
        let ai = alone(&a).provider(provider("b", &b).requests_per_minute(20));
        let ai = ai.rivals(has_rivals).build().unwrap();
        let ask = async |number| {
            sleep(secs(number) / 2).await;
            ai.chat("1").await.unwrap();
        };
        join_all((0..40).map(ask)).await;
        assert!(start.elapsed() < secs(30), "{:?}", start.elapsed());
        assert_eq!(b.calls(), 20, "nobody is answered twice");
    }
}

#[tokio::test(start_paused = true)]
async fn streams_that_are_left_after_a_long_silence_open_the_circuit() {
    for (patience, source) in [(8, "b"), (3, "a")] {
        let stalls = Reply::text("one two").break_after(1, Ending::Silent);
        let ai = pair(&MockProvider::new(stalls), &echoing())
            .build()
            .unwrap();
        for _ in 0..5 {
            let mut stream = ai.stream("1").await.unwrap();
            assert!(timeout(secs(patience), read(&mut stream)).await.is_err());
        }
        assert_eq!(ai.stream("2").await.unwrap().source().as_str(), source);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_its_caller_was_slow_to_read_blames_nobody() {
    let ai = alone(&MockProvider::new(Reply::text("one two")))
        .build()
        .unwrap();
    let mut stream = ai.stream("1").await.unwrap();
    stream.next().await;
    sleep(secs(60)).await;
    drop(stream);
    let status = ai.breaker("a").unwrap().status();
    assert_eq!((status.state, status.failed), (State::Closed, 0));
}

#[tokio::test(start_paused = true)]
async fn a_few_long_jobs_after_short_ones_cost_one_rival_and_move_nobody() {
    let by_prompt = || {
        MockProvider::new(Reply::from_fn(|call| {
            Reply::echo().delay(Duration::from_millis(call.prompt().parse().unwrap()))
        }))
    };
    let (a, b) = (by_prompt(), by_prompt());
    let ai = pair(&a, &b).build().unwrap();
    join_all((0..60).map(|_| ai.chat("300"))).await;
    let ask = async |(after, prompt): (u64, &str)| {
        sleep(Duration::from_millis(after)).await;
        ai.chat(prompt).await.unwrap().source().to_string()
    };
    let long = (0..10).map(|number| (100 * number, "8000"));
    let later = (3..20).map(|second| (1000 * second, "300"));
    let sources = join_all(long.chain(later).map(ask)).await;
    assert!(sources.iter().all(|it| it == "a"), "{sources:?}");
    assert_eq!(b.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn chat_streams_models_and_reloads_share_one_trial() {
    let (a, b) = (
        MockProvider::new(Reply::hang()),
        MockProvider::new(Reply::hang()),
    );
    let settings = pair(&a, &b).model("x", ["a", "b"]).model("y", ["a", "b"]);
    let ai = settings.clone().build().unwrap();
    let ask = |model| ChatRequest::from("1").model(model);
    let after_reload = async {
        ai.reload(settings).unwrap();
        ai.chat(ask("x")).await
    };
    let all = async {
        tokio::join!(
            ai.chat(ask("x")),
            ai.chat(ask("y")),
            ai.stream(ask("x")),
            after_reload
        )
    };
    assert!(timeout(secs(100), all).await.is_err());
    assert_eq!((a.calls(), b.calls()), (4, 1));
}
