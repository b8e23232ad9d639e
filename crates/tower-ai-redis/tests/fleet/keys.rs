//! Replicas of different versions share these keys. A change that one would misread needs a new version.

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_breaker::Breaker;
use tower_ai_ratelimit::store::{Refusal, Store};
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
    let limits = hourly(10)
        .requests(Quota::new(20, HOUR))
        .tokens(Quota::per_second(2).burst(500));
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
    let twin = "requests:window:3600000000+";
    // A replica that does not know `writes` takes it for an empty bucket, and at most deletes it.
    assert_eq!(
        sorted(quota.keys().cloned()),
        ["epoch", "pause", window, twin, bucket, "writes"]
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
    breaker.reset();
    let is_closed = || server.hash("shop:v1:circuit:db")["state"] == "closed";
    until("the closing is stored", is_closed).await;

    let [(_, heard)] = Vec::from_iter(server.roll("shop"))[..] else {
        panic!("there is one replica");
    };
    assert!((before - 1e3..=server_time(&server)).contains(&(heard as f64 * 1e3)));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn version_1_is_read() {
    let server = Server::new(&[]).await;
    let now = server_time(&server);
    let set = |key: &str, fields: &[&str]| {
        server.query::<()>(&[&["HSET", &format!("tower-ai:v1:{key}")], fields].concat());
    };
    let (old, recent, later) = (now - 7200e6, now - 60e6, (now + 3600e6).to_string());
    let window = format!("{old} 9 {recent} 3 {now} 4");
    set(
        "quota:window",
        &["epoch", "1", "requests:window:3600000000", &window],
    );
    // Two hours ago 8 were in use, and one comes back each hour.
    let bucket = format!("{old} 8 2.777777777777778e-10 {old} 0");
    set(
        "quota:bucket",
        &["epoch", "1", "requests:bucket:3600000000", &bucket],
    );
    set("quota:paused", &["epoch", "1", "pause", &later]);
    let times = [
        "round", "1", "until", &later, "turn", "2000000", "next", "0",
    ];
    set(
        "circuit:db",
        &[&times[..], &["state", "open", "barred", ""]].concat(),
    );
    for (id, heard) in [("gone", recent), ("live", now + 3600e6)] {
        let heard = (heard / 1e3).floor().to_string();
        server.query::<()>(&["ZADD", "tower-ai:v1:replicas", &heard, id]);
    }

    let fleet = server.builder().build().unwrap();
    assert_eq!(drain(&fleet.store("window"), &hourly(10), 0).await, 3);
    let limits = Quota::new(1, HOUR).burst(10).into();
    assert_eq!(drain(&fleet.store("bucket"), &limits, 0).await, 4);
    let paused = refusal(&fleet.store("paused"), &limits, 0).await;
    assert!(matches!(paused, Some(Refusal::Paused(time)) if time > HOUR / 2));
    assert_eq!(fleet.status().replicas, Some(2));
    let breaker = Breaker::new("db");
    fleet.share_breaker(&breaker);
    until("it opens", || breaker.status().open_for > Some(HOUR / 2)).await;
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
