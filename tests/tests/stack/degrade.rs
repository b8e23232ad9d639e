use serde_json::json;
use tokio::time::{advance, sleep};
use tower_ai::fallback::Submitted;
use tower_ai::{ChatRequest, Client, Source};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{pair, provider, read, secs, story};

#[tokio::test(start_paused = true)]
async fn walks_first_provider_second_cache_static_answer_and_back() {
    let (a, b) = (
        MockProvider::new(Reply::text("A")),
        MockProvider::new(Reply::text("B")),
    );
    let ai = pair(&a, &b)
        .serve_stale_for(secs(3600))
        .static_answer("Busy.")
        .build()
        .unwrap();
    let ask = async || {
        let reply = ai.chat("hello").await.unwrap();
        format!("{} from {}", reply.text(), reply.source())
    };
    assert_eq!(ask().await, "A from a");
    a.set(Reply::status(503));
    assert_eq!(ask().await, "B from b");
    b.set(Reply::status(503));
    assert_eq!(ask().await, "B from cache");
    advance(secs(3600)).await;
    assert_eq!(ask().await, "Busy. from static");
    assert_eq!(
        ask().await,
        "Busy. from static",
        "a static answer is never cached"
    );
    a.set(Reply::text("A"));
    advance(secs(30)).await;
    assert_eq!(ask().await, "A from a");
}

#[tokio::test(start_paused = true)]
async fn the_cache_tells_apart_tenants_and_all_that_shapes_an_answer() {
    let mock = MockProvider::new(Reply::echo());
    let ai = Client::builder()
        .provider(provider("a", &mock))
        .serve_stale_for(secs(3600));
    let ai = ai.build().unwrap();
    let request = || ChatRequest::from("hello").tenant("one");
    ai.chat(request()).await.unwrap();
    mock.set(Reply::status(401));

    let hit = ai.chat(request().deadline(secs(9))).await.unwrap();
    assert!(hit.report().is_degraded() && hit.report().usage().total_tokens() == 0);
    assert_eq!(story(hit.attempts()), "a unusable");
    for other in [
        request().tenant("two"),
        ChatRequest::from("hello"),
        request().temperature(0.5),
        request().tool("tide", "Looks up tides", json!({})),
        request().json(),
        request().system("Be brief."),
        request().max_output_tokens(5),
        request().field("seed", 1),
        request().prefer("a"),
    ] {
        ai.chat(other).await.unwrap_err();
    }
}

#[tokio::test(start_paused = true)]
async fn whole_streams_are_kept_and_replayed_and_abandoned_ones_are_not() {
    let mock = MockProvider::new(Reply::text("Low tide is at noon."));
    let ai = pair(&mock, &mock)
        .serve_stale_for(secs(3600))
        .static_answer("Busy.")
        .build()
        .unwrap();
    read(&mut ai.stream("whole").await.unwrap()).await;
    drop(ai.stream("abandoned").await.unwrap());
    mock.set(Reply::status(503));

    for (prompt, source, expected) in [
        ("whole", Source::Cache, "Low tide is at noon."),
        ("abandoned", Source::Static, "Busy."),
    ] {
        let mut stream = ai.stream(prompt).await.unwrap();
        let (text, error) = read(&mut stream).await;
        assert_eq!(
            (stream.source(), text.as_str(), error.is_none()),
            (&source, expected, true)
        );
        assert_eq!(ai.chat(prompt).await.unwrap().text(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deferred_request_gets_a_ticket_at_once_and_its_answer_later() {
    let mock = MockProvider::new(Reply::status(503));
    let ai = Client::builder().provider(provider("a", &mock).requests_per_minute(1));
    let (queue, worker) = ai
        .static_answer("Busy.")
        .build()
        .unwrap()
        .queue()
        .build()
        .unwrap();
    tokio::spawn(worker.run(std::future::pending()));

    let start = tokio::time::Instant::now();
    let mut tickets = Vec::new();
    for prompt in ["1", "2", "3"] {
        let Submitted::Deferred(ticket) = queue.submit(prompt.into()).await.unwrap() else {
            panic!("nobody can answer");
        };
        tickets.push((prompt, ticket));
    }
    assert_eq!(start.elapsed(), secs(0));
    sleep(secs(200)).await;
    mock.set(Reply::echo());
    for (prompt, ticket) in tickets {
        assert_eq!(ticket.await.unwrap().text(), prompt);
    }
}
