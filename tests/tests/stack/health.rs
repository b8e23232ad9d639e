//! What `Client` tells its `Health`.

use tokio::time::sleep;
use tower_ai::health::{Condition, Trouble};
use tower_ai::{Client, Price};
use tower_ai_testkit::{Ending, MockProvider, Reply};

use crate::{pair, provider, read, secs};

#[tokio::test(start_paused = true)]
async fn the_static_answer_is_an_incident_in_the_providers_words() {
    let mock = MockProvider::new(Reply::raw(503, r#"{"error":{"message":"Back soon"}}"#));
    let builder = Client::builder().provider(provider("a", &mock));
    let client = builder.static_answer("Sorry.").build().unwrap();
    for _ in 0..20 {
        client.chat("hello").await.unwrap();
        sleep(secs(1) / 2).await;
    }
    let status = client.health().status();
    let expected = "Callers are getting cached or static answers; a is down";
    assert_eq!(status.headline.text, expected);
    let overall = &status.overall;
    assert_eq!(
        (overall.error_rate, overall.availability),
        (Some(1.0), Some(0.0))
    );
    assert_eq!(status.incidents.len(), 2);
    for incident in status.incidents {
        assert!(
            incident
                .cause
                .unwrap()
                .message
                .unwrap()
                .contains("Back soon")
        );
        assert_eq!(incident.unserved, 20);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_event_leaves_its_message() {
    let events = [
        "data: {\"choices\":[{\"delta\":{\"content\":\"Hel\"}}]}\n\n",
        "data: {\"error\":{\"type\":\"overloaded_error\",\"message\":\"Busy\"}}\n\n",
    ];
    let mock = MockProvider::new(Reply::chunks(events, Ending::Clean).gap(secs(1)));
    let client = Client::builder()
        .provider(provider("a", &mock))
        .build()
        .unwrap();
    read(&mut client.stream("hello").await.unwrap()).await;
    let failure = client.health().status().providers.remove(0).last_failure;
    assert!(failure.unwrap().message.unwrap().contains("Busy"));
}

#[tokio::test(start_paused = true)]
async fn an_open_embeddings_circuit_shows() {
    let mock = MockProvider::new(Reply::out_of_credit());
    let client = Client::builder()
        .provider(provider("a", &mock))
        .build()
        .unwrap();
    client.embed("hello").await.unwrap_err();
    assert_eq!(
        client.health().status().providers[0].trouble,
        Some(Trouble::Failing)
    );
    assert!(
        client
            .health()
            .page()
            .contains(r#"a/embeddings: <b class="open">"#)
    );
}

#[tokio::test(start_paused = true)]
async fn maintenance_and_spend_reach_the_status() {
    let mock = MockProvider::new(Reply::text("Hi."));
    let priced = provider("c", &mock).price(Price::per_million(2.0, 8.0));
    let client = pair(&mock, &mock).provider(priced).build().unwrap();
    for name in ["a", "b"] {
        client.set_maintenance(name, true).unwrap();
    }
    client.chat("hello").await.unwrap();
    let status = client.health().status();
    assert_eq!(status.headline.text, "Calls are succeeding");
    assert_eq!(status.providers[0].condition, Condition::Maintenance);
    assert!(status.overall.cost > Some(0.0));
    assert_eq!(status.models[0].cost, status.overall.cost);
}
