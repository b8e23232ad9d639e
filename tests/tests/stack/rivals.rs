//! Providers that hang, and providers that only take long.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tower_ai::ai::{Price, Timeouts};
use tower_ai::breaker::{Cause, State};
use tower_ai::retry::HedgeDelay;
use tower_ai::{Api, ChatRequest, Client, ClientBuilder, Config, TimedOut};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{pair, provider, read, secs, speaking, story};

fn taking(seconds: u64) -> MockProvider {
    MockProvider::new(Reply::echo().delay(secs(seconds)))
}

fn hung() -> MockProvider {
    MockProvider::new(Reply::hang())
}

fn chain(mocks: &[&MockProvider]) -> ClientBuilder {
    let named = ["a", "b", "c"].into_iter().zip(mocks);
    named.fold(Client::builder(), |client, (name, mock)| {
        client.provider(provider(name, mock))
    })
}

/// A request's attempts, and the second in which it was answered.
async fn timed(ai: &Client, request: impl Into<ChatRequest>) -> (String, u64) {
    let start = Instant::now();
    let reply = ai.chat(request).await.unwrap();
    (story(reply.attempts()), start.elapsed().as_secs())
}

async fn teach(ai: &Client, answers: usize) {
    join_all((0..answers).map(|_| timed(ai, "1"))).await;
}

/// Sends five requests a second, from callers who leave after 15 s, and counts the answered.
async fn impatient_traffic(ai: &Client, requests: usize) -> usize {
    let mut callers = Vec::new();
    for _ in 0..requests {
        let ai = ai.clone();
        callers.push(tokio::spawn(timeout(secs(15), async move {
            ai.chat("1").await
        })));
        sleep(secs(1) / 5).await;
    }
    let results = join_all(callers).await;
    results
        .iter()
        .filter(|it| matches!(it, Ok(Ok(Ok(_)))))
        .count()
}

#[tokio::test(start_paused = true)]
async fn impatient_callers_of_a_silent_provider_are_answered_and_it_is_used_again_once_back() {
    let (a, b) = (taking(2), taking(3));
    let ai = pair(&a, &b).build().unwrap();
    teach(&ai, 30).await;
    a.set(Reply::hang());
    assert_eq!(impatient_traffic(&ai, 200).await, 200);
    let breaker = ai.breaker("a").unwrap();
    assert_eq!(breaker.status().history[0].cause, Cause::Silent);
    assert!(
        a.calls() < 30 + 50 && a.status().in_flight == 0,
        "{}",
        a.calls()
    );

    a.set(Reply::echo().delay(secs(2)));
    impatient_traffic(&ai, 50).await;
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_lone_provider_that_slows_tenfold_refuses_nobody_and_is_asked_once() {
    let a = taking(1);
    let ai = chain(&[&a]).build().unwrap();
    teach(&ai, 30).await;
    a.set(Reply::echo().delay(secs(10)));
    assert_eq!(impatient_traffic(&ai, 200).await, 200);
    assert_eq!(a.calls(), 230);
    assert_eq!(
        ai.breaker("a").unwrap().status().history[0].cause,
        Cause::Silent
    );
}

#[tokio::test(start_paused = true)]
async fn a_lone_provider_that_runs_out_the_configured_deadline_opens_its_circuit() {
    for (own, state) in [(None, State::Open), (Some(secs(29)), State::Closed)] {
        let ai = chain(&[&hung()]).deadline(secs(30)).build().unwrap();
        for _ in 0..5 {
            let mut request = ChatRequest::from("1");
            request.options_mut().deadline = own;
            ai.chat(request).await.unwrap_err();
        }
        assert_eq!(ai.breaker("a").unwrap().state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn an_overdue_call_is_not_cut_and_the_loser_is_cancelled_listed_and_priced() {
    for (first, expected, failed) in [
        (70, ("b transient, a success", 70), [0, 0]),
        (110, ("a transient, b success", 80), [1, 0]),
    ] {
        let (a, b) = (taking(first), taking(20));
        let priced = |name, mock| provider(name, mock).price(Price::per_million(2.0, 8.0));
        let ai = Client::builder()
            .provider(priced("a", &a))
            .provider(priced("b", &b));
        let (ai, start) = (ai.build().unwrap(), Instant::now());
        let reply = ai.chat("a prompt of some length").await.unwrap();
        assert_eq!(
            (&*story(reply.attempts()), start.elapsed().as_secs()),
            expected
        );
        assert_eq!(a.status().in_flight + b.status().in_flight, 0);
        assert!(reply.report().usage().cost > reply.usage().unwrap().cost);
        assert_eq!(
            ["a", "b"].map(|it| ai.breaker(it).unwrap().status().failed),
            failed
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_timeout_is_allowed_in_full_beside_a_backup_and_then_cuts() {
    let (a, b) = (taking(70), taking(1));
    let with = |first| {
        let ai = Client::builder()
            .provider(first)
            .provider(provider("b", &b));
        ai.build().unwrap()
    };
    let ai = with(provider("a", &a).reply_timeout(secs(300)));
    ai.breaker("b").unwrap().force_open();
    assert_eq!(timed(&ai, "1").await.1, 70);

    let mut timeouts = Timeouts::default();
    timeouts.reply = secs(10);
    let reply = with(provider("a", &a).timeouts(timeouts))
        .chat("1")
        .await
        .unwrap();
    assert!(
        reply.attempts()[0]
            .error
            .as_ref()
            .unwrap()
            .contains("timeouts.reply")
    );
}

#[tokio::test(start_paused = true)]
async fn without_rivals_calls_are_cut() {
    let config: Config = "rivals = false".parse().unwrap();
    let ai = config
        .builder()
        .unwrap()
        .provider(provider("a", &taking(70)));
    let error = ai.build().unwrap().chat("1").await.unwrap_err();
    assert!(
        error.attempts()[0]
            .error
            .as_ref()
            .unwrap()
            .contains("timeouts.reply")
    );
    assert!(error.downcast_ref::<TimedOut>().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_request_has_one_rival_at_a_time_which_gets_all_the_time_left() {
    let (b, c) = (taking(40), taking(40));
    let ai = chain(&[&hung(), &b, &c]).build().unwrap();
    assert_eq!(
        timed(&ai, "1").await,
        ("a transient, b success".into(), 100)
    );
    assert_eq!(c.calls(), 0);

    // A rival that fails gives way to the next, and one that failed for a moment is asked again.
    b.set(Reply::status(503));
    assert_eq!(
        timed(&ai, "2").await.0,
        "b transient, a transient, c success"
    );
    let ai = chain(&[&hung(), &b]).build().unwrap();
    b.set(Reply::echo()).push(Reply::status(503));
    assert_eq!(
        timed(&ai, "3").await.0,
        "b transient, a transient, b success"
    );
}

#[tokio::test(start_paused = true)]
async fn a_rival_that_hangs_too_gives_way_to_a_third() {
    let ai = chain(&[&hung(), &hung(), &taking(1)]).build().unwrap();
    let start = Instant::now();
    let stream = ai.stream("1").await.unwrap();
    assert_eq!(
        story(stream.attempts()),
        "b transient, a transient, c success"
    );
    assert_eq!(start.elapsed().as_secs(), 121);
}

#[tokio::test(start_paused = true)]
async fn a_lone_provider_is_its_own_rival_only_with_something_learned_and_an_attempt_left() {
    for (answers, attempts, reserve, calls) in
        [(1, 2, 1, 2), (0, 2, 1, 1), (1, 1, 1, 1), (1, 2, 0, 1)]
    {
        let a = taking(1);
        let ai = chain(&[&a]).retry(move |it| it.max_attempts(attempts).budget(0.0, reserve));
        let ai = ai.build().unwrap();
        teach(&ai, answers).await;
        a.push(Reply::hang());
        let result = ai.chat("1").await;
        assert_eq!((result.is_ok(), a.calls() - answers), (calls == 2, calls));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rival_must_fit_the_cost_cap() {
    let (a, b) = (taking(90), taking(1));
    let priced = |name, mock| {
        let capped = provider(name, mock).max_output_tokens(4096);
        capped.price(Price::per_million(0.0, 100.0))
    };
    let ai = Client::builder()
        .provider(priced("a", &a))
        .provider(priced("b", &b));
    // One worst case is $0.41.
    let ai = ai.max_cost(0.5).build().unwrap();
    assert_eq!((timed(&ai, "1").await.1, a.calls(), b.calls()), (90, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn what_is_learned_postpones_a_rival() {
    let (a, b) = (taking(80), taking(80));
    let ai = pair(&a, &b).build().unwrap();
    for _ in 0..5 {
        assert_eq!(timed(&ai, "1").await.1, 80);
    }
    assert_eq!((a.calls(), b.calls()), (5, 1));
}

#[tokio::test(start_paused = true)]
async fn one_rival_is_sent_and_the_rest_follow_only_if_it_wins() {
    for (first, second, rivals) in [(40, 40, 1..2), (3600, 4, 300..301)] {
        let (a, b) = (taking(4), taking(second));
        let ai = pair(&a, &b).build().unwrap();
        teach(&ai, 30).await;
        a.set(Reply::echo().delay(secs(first)));
        let ends = join_all((0..300).map(|_| timed(&ai, "1"))).await;
        assert!(rivals.contains(&b.calls()), "{}", b.calls());
        assert!(ends.iter().all(|end| end.1 <= 40));
    }
}

#[tokio::test(start_paused = true)]
async fn raising_the_deadline_is_enough_for_a_reply_that_takes_ten_minutes() {
    for providers in [1, 2] {
        let mock = taking(600);
        let ai = chain(&vec![&mock; providers]).deadline(secs(900));
        let ai = ai.build().unwrap();
        assert_eq!(timed(&ai, "1").await.1, 600);
        assert_eq!(read(&mut ai.stream("2").await.unwrap()).await.0, "2");
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_thinks_in_silence_is_asked_once() {
    for (after_words, thought, deadline) in
        [(0, 35, 120), (1, 35, 120), (0, 600, 900), (1, 600, 900)]
    {
        let reply = Reply::text("one two").thinks_silently(secs(thought), after_words);
        let (a, b) = (MockProvider::new(reply), taking(1));
        let ai = Client::builder()
            .provider(speaking(Api::Anthropic, "a", &a))
            .provider(provider("b", &b));
        let ai = ai.deadline(secs(deadline)).build().unwrap();
        let (text, error) = read(&mut ai.stream("1").await.unwrap()).await;
        assert_eq!((&*text, error.is_none()), ("one two", true));
        assert_eq!((a.calls(), b.calls()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn quick_embeddings_do_not_get_chats_hedged() {
    let by_path = |call: &tower_ai_testkit::Received| match call.path.ends_with("embeddings") {
        true => Reply::echo().delay(Duration::from_millis(20)),
        false => Reply::echo().delay(secs(4)),
    };
    let mock = MockProvider::new(Reply::from_fn(by_path));
    let delay = HedgeDelay::percentile(0.95, secs(10)).unwrap();
    let ai = pair(&mock, &mock).hedge_after(delay).build().unwrap();
    for _ in 0..100 {
        ai.embed("1").await.unwrap();
    }
    assert_eq!((timed(&ai, "2").await.1, mock.calls()), (4, 101));
}
