//! Keys that releases wrote, which today's replicas meet in a rolling upgrade.
//!
//! The files never change. The first line of each is the server's clock when the keys were dumped,
//! and each other line is a command that puts one part back.

use std::time::Duration;

use tower_ai_breaker::{Breaker, State};
use tower_ai_budget::{Budget, BudgetSpent};
use tower_ai_core::{Deadline, Rejection};
use tower_ai_ratelimit::store::Refusal;
use tower_ai_ratelimit::{Limits, Quota};
use tower_ai_redis::Fleet;

use crate::support::{HOUR, Server, drain, hourly, refusal, until};

/// Written by release 0eb0cad.
const QUOTAS_AND_CIRCUITS: &str = include_str!("released.tsv");
const BUDGETS: &str = include_str!("released-12801e5.tsv");

/// A server with a release's keys, as if they had been written a moment ago.
async fn restored(dump: &str) -> Server {
    let server = Server::new(&[]).await;
    let (clock, commands) = dump.split_once('\n').unwrap();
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
    let server = restored(QUOTAS_AND_CIRCUITS).await;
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
    let server = restored(QUOTAS_AND_CIRCUITS).await;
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

fn shared(fleet: &Fleet, name: &str, dollars: f64, per: Duration) -> Budget {
    let budget = Budget::new(name, dollars, per).unwrap();
    fleet.share_budget(&budget);
    budget
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_the_release_paid_from_a_budget_stays_paid() {
    let server = restored(BUDGETS).await;
    let fleet = server.builder().build().unwrap();
    let hashing = server
        .builder()
        .prefix("shop")
        .hash_names()
        .build()
        .unwrap();

    // The first was paid in two slots of its period, and the second by two replicas.
    for (budget, left) in [
        (shared(&fleet, "a:{b} é/hour", 1.0, HOUR), 0.25),
        (shared(&fleet, "search", 200.0, 30 * 24 * HOUR), 49.5),
        (shared(&hashing, "secret", 1.0, HOUR), 0.875),
    ] {
        let hold = budget.charge(left).reserve().await.unwrap();
        let status = budget.status();
        assert_eq!(status.limit - status.spent, left, "{}", budget.name());

        hold.settle(left);
        budget.flush().await.unwrap();
        let error = budget.charge(0.01).reserve().await.unwrap_err();
        assert!(error.downcast_ref::<BudgetSpent>().is_some(), "{error}");
        assert!(error.retry_after() > Some(status.period / 2), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_a_replica_of_the_release_has_set_aside_is_not_spent_by_another() {
    let server = restored(BUDGETS).await;
    // It has paid $0.25, and holds $0.75 for a call in flight.
    let budget = shared(&server.builder().build().unwrap(), "held", 1.0, HOUR);
    until("it is read", || budget.status().spent == 0.25).await;

    let call = async { budget.charge(0.01).reserve().await };
    let error = Deadline::after(Duration::from_secs(1))
        .scope(call)
        .await
        .unwrap_err();
    assert_eq!(error.rejection(), Some(Rejection::QueueFull), "{error}");
}
