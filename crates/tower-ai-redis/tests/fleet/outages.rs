use std::time::Duration;

use tower_ai_ratelimit::store::{Refusal, Store};
use tower_ai_ratelimit::{Limiter, Limits, Quota, Rejection};
use tower_ai_redis::WhenDown;

use crate::support::{HOUR, Server, claim, drain, hourly, refusal, take, until};

#[tokio::test]
async fn each_policy_applies_when_redis_was_never_there() {
    let server = Server::stopped(&[]);
    for (builder, granted) in [
        (server.builder(), 25),
        (server.builder().replicas(10), 10),
        (server.builder().when_down(WhenDown::Allow), 1000),
        (server.builder().when_down(WhenDown::Reject), 0),
    ] {
        let store = builder.build().unwrap().store("api");
        assert_eq!(drain(&store, &hourly(100), 0).await, granted);
    }
}

#[tokio::test]
async fn a_rejection_for_want_of_redis_names_the_cause() {
    let builder = Server::stopped(&[]).builder().when_down(WhenDown::Reject);
    let store = builder.build().unwrap().store("api");
    let limiter = Limiter::builder("api", hourly(10)).store(store);
    let error = limiter.build().unwrap().acquire(0).await.unwrap_err();
    assert_eq!(error.rejection(), Some(Rejection::QueueFull));
    assert!(error.to_string().contains("cannot reach"), "{error}");
}

#[tokio::test]
async fn a_local_share_settles_pauses_and_is_one_for_each_name() {
    let fleet = Server::stopped(&[]).builder().replicas(2).build().unwrap();
    let limits = Limits::new().tokens(Quota::new(200, HOUR));
    let store = fleet.store("api");
    assert_eq!(
        refusal(&store, &limits, 101).await,
        Some(Refusal::Unavailable)
    );
    store
        .claim(&limits, claim(90))
        .await
        .unwrap()
        .settle(10.into());
    store.claim(&limits, claim(90)).await.unwrap().cancel();
    store
        .claim(&limits, claim(5))
        .await
        .unwrap()
        .settle(30.into());
    assert_eq!(drain(&fleet.store("api"), &limits, 1).await, 60);
    store.pause(HOUR);
    let paused = refusal(&store, &limits, 0).await;
    assert!(matches!(paused, Some(Refusal::Paused(_))));
}

#[tokio::test]
async fn a_local_share_refills_at_its_share_of_the_rate() {
    let fleet = Server::stopped(&[]).builder().replicas(2).build().unwrap();
    let quota = Quota::per_minute(20);
    for (name, quota, half_minute) in [("window", quota, 0), ("bucket", quota.burst(20), 5)] {
        let (store, limits) = (fleet.store(name), quota.into());
        assert_eq!(drain(&store, &limits, 0).await, 10);
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(30)).await;
        assert_eq!(drain(&store, &limits, 0).await, half_minute);
        tokio::time::advance(Duration::from_secs(61)).await;
        assert_eq!(drain(&store, &limits, 0).await, 10);
        tokio::time::resume();
    }
}

#[tokio::test]
async fn a_local_bucket_does_not_refund_what_time_has_refilled() {
    let fleet = Server::stopped(&[]).builder().replicas(1).build().unwrap();
    let store = fleet.store("api");
    let bucket = |rate| Limits::new().tokens(Quota::per_minute(rate).burst(100));
    let early = store.claim(&bucket(1000), claim(100)).await.unwrap();
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(10)).await;
    assert_eq!(refusal(&store, &bucket(1), 100).await, None);
    early.cancel();
    assert!(refusal(&store, &bucket(1), 10).await.is_some());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_restart_that_loses_the_keys_gives_no_fresh_quota() {
    let quota = Quota::new(100, HOUR * 1000);
    for limits in [quota, quota.burst(100)].map(Limits::from) {
        let mut server = Server::new(&[]).await;
        let [a, b] = server.fleets().await.map(|fleet| fleet.store("api"));
        take(&a, &limits, 60).await;
        server.refreshed(2).await;

        server.kill();
        // It has made no call, and still knows that only 40 are left.
        assert_eq!(drain(&b, &limits, 0).await, 20);
        take(&a, &limits, 5).await;

        server.start().await;
        // Only through Redis can it have what the other left unused.
        take(&b, &limits, 15).await;
        assert_eq!(drain(&a, &limits, 0).await + drain(&b, &limits, 0).await, 0);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flushed_key_is_put_back_once() {
    let server = Server::new(&[]).await;
    let [a, b] = server.fleets().await.map(|fleet| fleet.store("api"));
    take(&a, &hourly(10), 6).await;
    server.refreshed(2).await;
    server.query::<()>(&["FLUSHALL"]);
    server.refreshed(2).await;
    assert_eq!(drain(&b, &hourly(10), 0).await, 4);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_frozen_redis_hangs_no_call_and_sharing_resumes() {
    let server = Server::new(&[]).await;
    let builder = server.builder().timeout(Duration::from_secs(2));
    let fleet = builder.replicas(2).build().unwrap();
    let store = fleet.store("api");
    until("it connects", || fleet.status().connected).await;

    server.signal("STOP");
    assert_eq!(drain(&store, &hourly(100), 0).await, 50);
    assert!(!fleet.status().connected);

    server.signal("CONT");
    until("it reports", || server.spent("requests") >= 50.0).await;
    take(&store, &hourly(100), 1).await;
    assert!(drain(&store, &hourly(100), 0).await <= 49);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_store_pauses_and_resumes_while_redis_is_frozen() {
    let server = Server::new(&[]).await;
    let [fleet] = server.fleets().await;
    let store = fleet.store("api");
    server.signal("STOP");
    store.pause(HOUR);
    assert!(!store.has_resumed());
    store.resume();
    assert!(store.has_resumed());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_fleet_built_during_an_outage_joins_later() {
    let mut server = Server::stopped(&[]);
    let store = server.builder().build().unwrap().store("api");
    assert_eq!(drain(&store, &hourly(100), 0).await, 25);
    server.start().await;
    take(&store, &hourly(100), 75).await;
    assert_eq!(server.spent("requests"), 100.0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_unusable_key_does_not_stop_the_others() {
    let server = Server::new(&[]).await;
    server.query::<()>(&["SET", "tower-ai:v1:quota:clash", "text"]);
    let [fleet, _other] = server.fleets().await;
    assert_eq!(drain(&fleet.store("clash"), &hourly(10), 0).await, 5);
    assert_eq!(drain(&fleet.store("api"), &hourly(10), 0).await, 10);
}
