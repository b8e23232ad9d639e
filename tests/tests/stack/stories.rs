//! The steps in a request's record.

use std::sync::{Arc, Mutex};

use tokio::time::{sleep, timeout};
use tower_ai::health::{Concern, Step, StepKind};
use tower_ai::{ChatRequest, Client, ClientBuilder, Price, Record, Tenant};
use tower_ai_testkit::{Ending, MockProvider, Reply};

use crate::{alone, pair, provider, read, secs};

/// A client, and what gives its latest record.
fn recorded(builder: ClientBuilder) -> (Client, impl Fn() -> Record) {
    let latest = Arc::new(Mutex::new(None));
    let sink = Arc::clone(&latest);
    let client = builder.on_record(move |record| *sink.lock().unwrap() = Some(record.clone()));
    (client.build().unwrap(), move || {
        latest.lock().unwrap().take().unwrap()
    })
}

/// Such as `"0-2 a transient, 2-3 wait Retry"`, in whole seconds.
fn told(record: &Record) -> String {
    let line = |step: &Step| {
        let what = match step.kind {
            StepKind::Wait { reason } => format!("wait {reason:?}"),
            StepKind::Skip { reason } => format!("skip {reason:?}"),
            StepKind::Call {
                lost_to_rival: true,
                ..
            } => "lost".into(),
            StepKind::Call {
                verdict, is_rival, ..
            } => {
                format!(
                    "{}{}",
                    if is_rival { "rival " } else { "" },
                    verdict.map_or("dropped", |it| it.as_str())
                )
            }
            _ => unreachable!(),
        };
        let who = step
            .provider
            .as_ref()
            .map_or(String::new(), |it| format!("{it} "));
        format!(
            "{}-{} {who}{what}",
            step.start.as_secs(),
            (step.start + step.length).as_secs()
        )
    };
    Vec::from_iter(record.steps.iter().map(line)).join(", ")
}

fn answering(seconds: u64) -> MockProvider {
    MockProvider::new(Reply::text("At noon.").delay(secs(seconds)))
}

fn concerns(client: &Client) -> Vec<Concern> {
    let requests = client.health().status().requests;
    requests.iter().filter_map(|it| it.concern).collect()
}

#[tokio::test(start_paused = true)]
async fn a_failure_a_skip_and_the_backups_answer() {
    let (a, b) = (answering(1), answering(2));
    let (client, record) = recorded(pair(&a, &b));
    client.chat("hi").await.unwrap();
    assert_eq!(
        (told(&record()), concerns(&client)),
        ("0-1 a success".into(), vec![])
    );

    a.push(
        Reply::raw(503, r#"{"error":{"message":"private words"}}"#)
            .delay(secs(3))
            .header("x-request-id", "req_7"),
    );
    client.chat("hi").await.unwrap();
    assert_eq!(client.health().finding("req_7").status().requests.len(), 1);
    let fell_back = record();
    assert_eq!(told(&fell_back), "0-3 a transient, 3-5 b success");
    let json = serde_json::to_string(&fell_back).unwrap();
    assert!(!json.contains("private") && client.health().page().contains("private words"));
    assert_eq!(
        serde_json::from_str::<Record>(&json).unwrap().steps,
        fell_back.steps
    );

    client.breaker("a").unwrap().force_open();
    client.chat("hi").await.unwrap();
    assert_eq!(told(&record()), "0-0 a skip CircuitOpen, 0-2 b success");
    client.breaker("a").unwrap().reset();
    client.set_maintenance("a", true).unwrap();
    client.chat("hi").await.unwrap();
    assert_eq!(told(&record()), "0-0 a skip Maintenance, 0-2 b success");
    assert_eq!(concerns(&client), [Concern::FellBack; 2]);
}

#[tokio::test(start_paused = true)]
async fn each_wait_says_what_it_was_for() {
    let a = answering(1);
    let limited = Client::builder().provider(provider("a", &a).max_in_flight(1));
    let (client, record) = recorded(
        limited
            .tenant(Tenant::new("acme").requests_per_minute(1))
            .deadline(secs(200)),
    );
    let _ = tokio::join!(client.chat("hi"), client.chat("hi"));
    assert_eq!(told(&record()), "0-1 a wait Quota, 1-2 a success");

    for _ in 0..2 {
        client
            .chat(ChatRequest::from("hi").tenant("acme"))
            .await
            .unwrap();
    }
    assert_eq!(told(&record()), "0-59 wait TenantQuota, 59-60 a success");
    assert_eq!(concerns(&client), [Concern::Slow]);

    a.push(Reply::status(503).header("retry-after", "20"));
    timeout(secs(7), client.chat("hi")).await.unwrap_err();
    assert_eq!(told(&record()), "0-0 a transient, 0-7 wait Retry");
}

#[tokio::test(start_paused = true)]
async fn being_turned_away_each_second_is_one_step() {
    let a = answering(1);
    let (client, record) = recorded(alone(&a));
    a.set(Reply::status(503));
    let crowd = (0..50)
        .map(|_| client.chat(ChatRequest::from("hi").priority(tower_ai::Priority::Background)));
    tokio::join!(futures_util::future::join_all(crowd), async {
        sleep(secs(20)).await;
        a.set(Reply::text("At noon."));
    });
    let story = told(&record());
    let steps = |what| story.matches(what).count();
    assert!(
        steps("a wait CircuitOpen") > 0
            && steps("skip") <= steps("transient") + 1
            && story.ends_with("a success"),
        "{story}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_rival_runs_beside_the_call_that_it_beats() {
    let (a, b) = (MockProvider::new(Reply::hang()), answering(2));
    let (client, record) = recorded(pair(&a, &b).deadline(secs(20)));
    client.chat("hi").await.unwrap();
    assert_eq!(told(&record()), "0-12 a lost, 10-12 b rival success");
}

#[tokio::test(start_paused = true)]
async fn money_says_which_limit_refused() {
    let a = answering(1);
    let priced = |name, dollars| provider(name, &a).price(Price::per_million(dollars, dollars));
    let builder = Client::builder()
        .provider(priced("dear", 1e6))
        .provider(priced("cheap", 1.0));
    let (client, record) = recorded(builder.tenant(Tenant::new("acme").budget(0.0, secs(60))));
    client
        .chat(ChatRequest::from("hi").max_cost(0.5))
        .await
        .unwrap();
    assert_eq!(told(&record()), "0-0 dear skip CostCap, 0-1 cheap success");
    client
        .chat(ChatRequest::from("hi").tenant("acme"))
        .await
        .unwrap_err();
    assert_eq!(told(&record()), "0-0 skip TenantBudget");
}

#[tokio::test(start_paused = true)]
async fn a_streams_call_lasts_to_its_end_and_a_refused_answer_is_no_success() {
    let a = MockProvider::new(
        Reply::text("One two three")
            .delay(secs(1))
            .gap(secs(2))
            .break_after(3, Ending::Cut),
    );
    let (client, record) = recorded(pair(&a, &answering(1)));
    read(&mut client.stream("hi").await.unwrap()).await;
    let step = record().steps.remove(0);
    let StepKind::Call {
        first_token,
        verdict,
        ..
    } = step.kind
    else {
        panic!("{step:?}")
    };
    assert!(
        first_token.unwrap() + secs(2) <= step.length
            && verdict == Some(tower_ai::Verdict::Transient),
        "{step:?}"
    );

    a.set(Reply::text(""));
    client.chat("hi").await.unwrap();
    assert_eq!(told(&record()), "0-0 a unfit, 0-1 b success");
}
