//! Requests that wait in the queue, or are saved for later.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};
use tower_ai::fallback::Submitted;
use tower_ai::{ChatRequest, Priority, SavedRequest, Tenant};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{DAY, Log, from, total, two};

#[tokio::test(start_paused = true)]
async fn a_request_that_is_handed_back_and_stored_still_goes_only_where_it_may() {
    let [a, b] = [Reply::echo(), Reply::status(503)].map(MockProvider::new);
    let ai = two(&a, &b).model("both", ["a", "b"]).build().unwrap();
    let request = (from("acme").model("both").only(["b"]).prefer("b"))
        .max_cost(0.5)
        .deadline(DAY)
        .priority(Priority::Background)
        .id("job-1")
        .tag("user", "7")
        .temperature(0.5);
    let (queue, worker) = ai.queue().build().unwrap();
    queue.submit(request.clone()).await.unwrap();
    let [(_, unfinished)] = &worker.run(async {}).await[..] else {
        panic!("one is unfinished");
    };
    let stored = serde_json::to_string(unfinished).unwrap();
    serde_json::from_str::<ChatRequest>(&stored).unwrap_err();

    let saved: SavedRequest = serde_json::from_str(&stored).unwrap();
    assert_eq!(saved.options(), request.options());
    assert_eq!(json!(saved.0), json!(request));
    b.set(Reply::echo());
    assert_eq!(ai.chat(saved).await.unwrap().source().as_str(), "b");
    assert_eq!(a.calls(), 0);
}

/// Users keep these, so this text must open in every later release.
#[test]
fn the_first_saved_form_is_read_and_an_unknown_one_is_refused() {
    let stored = r#"{"version":1,"options":{"model":"fast","only":["b"],"prefer":null,
        "deadline":{"secs":30,"nanos":0},"max_cost":0.5,"tenant":"acme","is_tenant_unchecked":false,
        "priority":"high","id":"7","tags":{"a":"b"}},"request":{"messages":[{"role":"user","content":"Hi"}]}}"#;
    let meant = (ChatRequest::from("Hi").model("fast").only(["b"]))
        .deadline(Duration::from_secs(30))
        .max_cost(0.5)
        .tenant("acme")
        .priority(Priority::High)
        .id("7")
        .tag("a", "b");
    let saved: SavedRequest = serde_json::from_str(stored).unwrap();
    assert_eq!(
        (saved.options(), json!(saved.0)),
        (meant.options(), json!(meant))
    );
    for (old, new) in [(r#"version":1"#, r#"version":2"#), ("prefer", "never")] {
        serde_json::from_str::<SavedRequest>(&stored.replace(old, new)).unwrap_err();
    }
    serde_json::to_string(&SavedRequest(meant.max_cost(f64::NAN))).unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn one_tenant_s_spent_budget_holds_up_no_other_tenant() {
    let mock = MockProvider::new(Reply::echo().usage(0, 1000));
    let ai = two(&mock, &mock)
        .tenant(Tenant::new("spent").budget(0.01, DAY / 24))
        .tenant(Tenant::new("busy").requests_per_minute(1))
        .build()
        .unwrap();
    let (queue, worker) = ai.queue().max_age(DAY).build().unwrap();
    tokio::spawn(worker.run(std::future::pending()));
    for tenant in ["spent", "busy"] {
        ai.chat(from(tenant)).await.unwrap();
    }
    sleep(Duration::from_secs(45)).await;
    let (start, mut tickets) = (Instant::now(), Vec::new());
    for tenant in ["spent", "spent", "busy"] {
        let Submitted::Deferred(ticket) = queue.submit(from(tenant)).await.unwrap() else {
            panic!("{tenant} has to wait");
        };
        tickets.push(ticket);
    }
    for waits in [15..17, 7000..7300] {
        tickets.pop().unwrap().await.unwrap();
        let waited = start.elapsed().as_secs();
        assert!(waits.contains(&waited), "{waited}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cap_covers_all_the_tries_of_a_deferred_request() {
    for is_the_client_s in [false, true] {
        let mock = MockProvider::new(Reply::hang());
        let (mut settings, mut request) = (two(&mock, &mock), from("t").max_output_tokens(1000));
        match is_the_client_s {
            true => settings = settings.max_cost(0.05),
            false => request = request.max_cost(0.05),
        }
        let (ai, log) = Log::of(settings.deadline(Duration::from_secs(20)));
        let (queue, worker) = ai.queue().build().unwrap();
        tokio::spawn(worker.run(std::future::pending()));
        let request = request.deadline(Duration::from_secs(20));
        let Submitted::Deferred(ticket) = queue.submit(request).await.unwrap() else {
            panic!("it has to wait");
        };
        ticket.await.unwrap_err();
        assert_eq!(mock.calls(), 4);
        assert!(total(&log.take()) <= 0.05);
    }
}
