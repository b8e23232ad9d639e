//! Streams that break after their first content, and start again.

use std::sync::{Arc, Mutex, mpsc};

use futures_util::{StreamExt, TryStreamExt};
use tower_ai::{ChatRequest, Client, Delta, Error, Price, Verdict};
use tower_ai_testkit::{Ending, MockProvider, Reply};

use crate::{alone, pair, provider, secs, story};

fn breaks() -> Reply {
    Reply::text("Half of an answer").break_after(2, Ending::Cut)
}

async fn whole(ai: &Client, request: impl Into<ChatRequest>) -> Result<String, Error> {
    let reply = ai.stream(request).await?.into_reply().await?;
    Ok(format!("{} ({})", reply.text(), story(reply.attempts())))
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_read_whole_starts_again_at_the_next_provider_as_one_request() {
    for ending in [Ending::Cut, Ending::Clean, Ending::Silent] {
        let broken = Reply::text("Half of an answer").break_after(2, ending);
        let [a, b] = [broken, Reply::text("From b.")].map(MockProvider::new);
        let (records, recorded) = mpsc::channel();
        let ai = pair(&a, &b).serve_stale_for(secs(3600));
        let ai = ai.on_record(move |it| records.send(it.clone()).unwrap());
        let ai = ai.build().unwrap();
        let answer = whole(&ai, "hello").await.unwrap();
        assert_eq!(answer, "From b. (a transient, b success)");
        let [record] = Vec::from_iter(recorded.try_iter()).try_into().unwrap();
        let ending = (
            record.verdict,
            record.source.as_deref(),
            record.attempts.len(),
        );
        assert_eq!(ending, (Some(Verdict::Success), Some("b"), 2));

        a.set(Reply::status(503));
        b.set(Reply::status(503));
        ai.chat("hello").await.expect_err("the half is not cached");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_who_opts_in_is_told_what_to_discard() {
    let [a, b] = [breaks(), Reply::text("Whole")].map(MockProvider::new);
    let ai = pair(&a, &b).build().unwrap();
    let mut stream = ai.stream("hello").await.unwrap().restarting();
    let deltas: Vec<_> = stream.by_ref().try_collect().await.unwrap();
    let show = |it: &Delta| it.text().map_or(format!("<{it:?}>"), String::from);
    assert_eq!(
        String::from_iter(deltas.iter().map(show)),
        "Half of <Discard>Whole"
    );
    assert_eq!(stream.source().as_str(), "b");

    let events = ai.stream("hello").await.unwrap().restarting();
    let last = events.into_openai(false).collect::<Vec<_>>().await.pop();
    assert!(last.unwrap().is_err() && b.calls() == 1);
}

#[tokio::test(start_paused = true)]
async fn no_provider_gets_more_calls_than_the_request_has_attempts() {
    for attempts in 1..=4 {
        for second in [breaks(), Reply::status(503)] {
            let [a, b] = [breaks(), second].map(MockProvider::new);
            let ai = pair(&a, &b).retry(move |it| it.max_attempts(attempts));
            let error = whole(&ai.build().unwrap(), "hello").await.unwrap_err();
            assert_eq!([a.calls(), b.calls()], [attempts as usize; 2]);
            assert_eq!(error.verdict(), Verdict::Transient);
            assert_eq!(error.attempts().len(), 2 * attempts as usize);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_keeps_to_the_request_s_providers_deadline_cap_and_retry_rule() {
    let ask = || ChatRequest::from("hello").max_output_tokens(1000);
    for (request, retries, calls) in [
        (ask().only(["a"]), true, [3, 0]),
        (ask().only(["a"]), false, [1, 0]),
        (ask().deadline(secs(20)), true, [1, 0]),
        (ask().max_cost(1.5), true, [1, 0]),
        (ask().max_cost(2.5), true, [1, 1]),
    ] {
        let slow = Reply::text("tide ".repeat(40)).gap(secs(1));
        let [a, b] = [slow.break_after(30, Ending::Cut), Reply::echo()].map(MockProvider::new);
        let priced = |name, mock| provider(name, mock).price(Price::per_million(0.0, 1000.0));
        let ai = Client::builder()
            .provider(priced("a", &a))
            .provider(priced("b", &b));
        let ai = ai.retry(move |it| it.retry_if(move |_, _| retries));
        let result = whole(&ai.build().unwrap(), request).await;
        assert_eq!([a.calls(), b.calls()], calls);
        assert_eq!(result.is_ok(), calls[1] == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn with_one_stream_in_five_broken_nearly_all_are_answered() {
    let flaky = |seed| {
        let random = Arc::new(Mutex::new(fastrand::Rng::with_seed(seed)));
        MockProvider::new(Reply::from_fn(move |_| {
            match random.lock().unwrap().u8(..5) {
                0 => breaks(),
                _ => Reply::text("Whole"),
            }
        }))
    };
    for (ai, least) in [
        (
            pair(&flaky(1), &MockProvider::new(Reply::text("Whole"))),
            2000,
        ),
        (pair(&flaky(2), &flaky(3)), 1998),
        (alone(&flaky(4)), 1960),
    ] {
        let (ai, mut answered) = (ai.build().unwrap(), 0);
        for _ in 0..2000 {
            tokio::time::sleep(secs(1)).await;
            if let Ok(answer) = whole(&ai, "hello").await {
                assert!(answer.starts_with("Whole ("), "{answer}");
                answered += 1;
            }
        }
        println!("{answered} of 2000");
        assert!(answered >= least, "{answered}");
    }
}
