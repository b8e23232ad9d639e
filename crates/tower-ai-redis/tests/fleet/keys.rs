//! Replicas of different versions share these keys. A change here needs a new format version.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_breaker::Breaker;
use tower_ai_ratelimit::store::Store;
use tower_ai_ratelimit::{Limits, Quota};

use crate::support::{HOUR, Server, drain, hourly, numbers, refusal, take, until};

fn sorted(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut names: Vec<_> = names.into_iter().collect();
    names.sort();
    names
}

fn server_time(server: &Server) -> f64 {
    let (seconds, micros): (f64, f64) = server.query(&["TIME"]);
    seconds * 1e6 + micros
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn version_1_is_written() {
    let server = Server::new(&[]).await;
    let before = server_time(&server);
    let fleet = server.builder().prefix("shop").build().unwrap();
    let store = fleet.store("a:{b} é*/gpt-4.1");
    let limits = hourly(10).tokens(Quota::per_second(2).burst(500));
    assert_eq!(refusal(&store, &limits, 70).await, None);
    store.pause(HOUR);
    assert!(refusal(&store, &limits, 70).await.is_some());
    let breaker = Breaker::new("db");
    fleet.share_breaker(&breaker);
    breaker.trip(HOUR);
    let is_stored = || !server.hash("shop:v1:circuit:db").is_empty();
    until("the opening is stored", is_stored).await;
    let during = before..=server_time(&server);

    let keys = sorted(server.query::<Vec<String>>(&["KEYS", "*"]));
    let quota_key = "shop:v1:quota:a%3A%7Bb%7D%20%C3%A9%2A/gpt-4.1";
    assert_eq!(keys, ["shop:v1:circuit:db", quota_key, "shop:v1:replicas"]);
    for key in &keys {
        let expiry: i64 = server.query(&["TTL", key]);
        assert!((1..=4200).contains(&expiry), "{key} expires in {expiry}");
    }

    let quota = server.hash(quota_key);
    let (window, bucket) = ("requests:window:3600000000", "tokens:bucket:1000000");
    assert_eq!(
        sorted(quota.keys().cloned()),
        ["epoch", "pause", window, bucket]
    );
    let at = numbers(&quota["epoch"])[0];
    assert!(during.contains(&at));
    assert_eq!(numbers(&quota[window]), [at - at % 18e6 + 18e6, 1.0]);
    assert_eq!(numbers(&quota[bucket]), [at, 70.0, 2e-6, at, 0.0]);
    assert!(numbers(&quota["pause"])[0] > at + 3590e6);

    let circuit = server.hash("shop:v1:circuit:db");
    let fields = ["barred", "next", "round", "state", "turn", "until"];
    assert_eq!(sorted(circuit.keys().cloned()), fields);
    assert_eq!(
        (&*circuit["state"], &*circuit["turn"]),
        ("open", "10000000")
    );
    assert!(during.contains(&numbers(&circuit["round"])[0]));
    assert!(numbers(&circuit["until"])[0] > at + 3590e6);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn version_1_is_read() {
    let server = Server::new(&[]).await;
    let now = server_time(&server);
    let (key, field) = ("tower-ai:v1:quota:api", "requests:window:3600000000");
    let value = format!("{} 9 {} 3 {now} 4", now - 7200e6, now - 60e6);
    server.query::<()>(&["HSET", key, "epoch", "1", field, &value]);
    let [store] = server.fleets().await.map(|fleet| fleet.store("api"));
    assert_eq!(drain(&store, &hourly(10), 0).await, 3);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_stays_small_and_then_expires() {
    let server = Server::new(&[]).await;
    let [store] = server.fleets().await.map(|fleet| fleet.store("api"));
    let window = Quota::new(1_000_000, Duration::from_millis(500));
    let limits = Limits::from(window).requests(Quota::per_second(1000).burst(5000));
    let start = Instant::now();
    take(&store, &limits, 2000).await;
    println!("{:?} a reservation", start.elapsed() / 2000);
    let hash = server.hash("tower-ai:v1:quota:api");
    assert!(numbers(&hash["requests:window:500000"]).len() <= 2 * 202);
    assert!(numbers(&hash["requests:bucket:1000000"]).len() <= 3 + 2 * 32);
    until("it expires", || {
        server.hash("tower-ai:v1:quota:api").is_empty()
    })
    .await;
}
