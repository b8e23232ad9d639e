//! Keys that release 0eb0cad wrote, which today's replicas meet in a rolling upgrade.
//!
//! `released.tsv` never changes. Its first line is the server's clock when the keys were dumped,
//! and each other line is a command that puts one part back.

use std::time::Duration;

use tower_ai_breaker::{Breaker, State};
use tower_ai_ratelimit::store::Refusal;
use tower_ai_ratelimit::{Limits, Quota};

use crate::support::{HOUR, Server, drain, hourly, refusal, until};

/// A server with the release's keys, as if they had been written a moment ago.
async fn restored() -> Server {
    let server = Server::new(&[]).await;
    let (clock, commands) = include_str!("released.tsv").split_once('\n').unwrap();
    let then: i64 = clock.trim_start_matches("TIME\t").parse().unwrap();
    let (seconds, micros): (i64, i64) = server.query(&["TIME"]);
    let since = seconds * 1_000_000 + micros - then;
    // Only times have this many digits: 16 in microseconds, and 13 in milliseconds.
    let shift = |word: &str| match (word.parse::<i64>(), word.len()) {
        (Ok(micros), 16) => (micros + since).to_string(),
        (Ok(millis), 13) => (millis + since / 1000).to_string(),
        _ => word.to_owned(),
    };
    let shift_all = |value: &str| Vec::from_iter(value.split(' ').map(shift)).join(" ");
    for command in commands.lines() {
        let words = Vec::from_iter(command.split('\t').map(shift_all));
        server.query::<()>(&Vec::from_iter(words.iter().map(String::as_str)));
    }
    server
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_the_release_spent_stays_spent() {
    let server = restored().await;
    let fleet = server.builder().build().unwrap();

    // The release took 7 of 10 from a window, and 6 of 10 from a bucket.
    let window = fleet.store("a:{b} é/window");
    assert_eq!(drain(&window, &hourly(10), 0).await, 3);
    let bucket = Quota::new(1, HOUR).burst(10).into();
    assert_eq!(drain(&fleet.store("bucket"), &bucket, 0).await, 4);

    // It made two calls under two quotas of requests, and they settled to 700 tokens.
    let store = fleet.store("tokens");
    let tokens = Limits::new().tokens(Quota::new(1000, HOUR));
    assert_eq!(drain(&store, &tokens, 100).await, 3);
    let twins = hourly(100).requests(Quota::new(20, HOUR));
    assert_eq!(drain(&store, &twins, 0).await, 18);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_releases_pause_circuits_and_replicas_are_seen() {
    let server = restored().await;
    let fleet = server.builder().build().unwrap();

    let paused = refusal(&fleet.store("paused"), &hourly(10), 0).await;
    let left = Duration::from_secs(20)..Duration::from_secs(50);
    assert!(matches!(paused, Some(Refusal::Paused(time)) if left.contains(&time)));
    assert_eq!(fleet.status().replicas, Some(2));

    let (closed, open) = (Breaker::new("closed"), Breaker::new("open"));
    fleet.share_breaker(&closed);
    fleet.share_breaker(&open);
    until("it opens", || open.status().open_for > Some(HOUR / 2)).await;
    assert_eq!(closed.state(), State::Closed);
}
