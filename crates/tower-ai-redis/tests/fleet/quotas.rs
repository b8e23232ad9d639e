use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_ai_ratelimit::store::{Refusal, Store};
use tower_ai_ratelimit::{Cost, Limiter, Limits, Outcome, Quota, Rejection, Usage, Verdict};

use crate::support::{HOUR, Server, claim, drain, hourly, refusal, take, until};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_window_is_shared_and_says_when_it_has_room() {
    let server = Server::new(&[]).await;
    let [a, b] = server.fleets().await.map(|fleet| fleet.store("api"));
    take(&a, &hourly(10), 7).await;
    assert_eq!(drain(&b, &hourly(10), 0).await, 3);
    let Some(Refusal::Spent(wait)) = refusal(&a, &hourly(10), 0).await else {
        panic!("the window is full");
    };
    assert!(
        wait > HOUR.mul_f64(0.99) && wait <= HOUR.mul_f64(1.01),
        "{wait:?}"
    );
    assert_eq!(
        drain(&b, &hourly(12), 0).await,
        2,
        "a new limit keeps the count"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn both_shapes_free_their_room_in_time() {
    let server = Server::new(&[]).await;
    let [store] = server.fleets().await.map(|fleet| fleet.store("api"));
    let quota = Quota::new(2, Duration::from_millis(300));
    for (quota, least) in [(quota, 600), (quota.burst(2), 450)] {
        let start = Instant::now();
        take(&store, &quota.into(), 5).await;
        assert!(start.elapsed() >= Duration::from_millis(least), "{quota:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_bucket_gives_its_burst_then_its_rate() {
    let server = Server::new(&[]).await;
    let [a, b] = server.fleets().await.map(|fleet| fleet.store("api"));
    let limits = Quota::new(2, HOUR).burst(50).into();
    take(&a, &limits, 40).await;
    assert_eq!(drain(&b, &limits, 0).await, 10);
    let Some(Refusal::Spent(wait)) = refusal(&a, &limits, 0).await else {
        panic!("the bucket is empty");
    };
    assert!(wait > HOUR.mul_f64(0.48) && wait <= HOUR / 2, "{wait:?}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn quotas_are_taken_together_or_not_at_all() {
    let server = Server::new(&[]).await;
    let [store] = server.fleets().await.map(|fleet| fleet.store("api"));
    let limits = hourly(10)
        .requests(Quota::new(20, HOUR))
        .tokens(Quota::new(100, HOUR));
    assert_eq!(drain(&store, &limits, 60).await, 1);
    assert_eq!(drain(&store, &limits, 1).await, 9);
    assert_eq!(
        (server.spent("requests"), server.spent("tokens")),
        (10.0, 69.0)
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn settling_and_cancelling_change_the_charge() {
    let server = Server::new(&[]).await;
    let [fleet] = server.fleets().await;
    let quota = Quota::new(100, HOUR * 1000);
    for (name, quota) in [("window", quota), ("bucket", quota.burst(100))] {
        let (store, limits) = (fleet.store(name), Limits::new().tokens(quota));
        let reserve = async |tokens| store.claim(&limits, claim(tokens)).await.unwrap();
        reserve(90).await.settle(10.into());
        reserve(80).await.cancel();
        reserve(5).await.settle(30.into());
        assert_eq!(drain(&store, &limits, 1).await, 60, "{name}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_bucket_does_not_refund_what_time_has_refilled() {
    let server = Server::new(&[]).await;
    let [store] = server.fleets().await.map(|fleet| fleet.store("api"));
    let limits = Limits::new().tokens(Quota::per_second(1000).burst(100));
    let early = store.claim(&limits, claim(100)).await.unwrap();
    sleep(Duration::from_millis(150)).await;
    // The same bucket, now too slow to refill during the test.
    let limits = Limits::new().tokens(Quota::per_second(1).burst(100));
    assert_eq!(refusal(&store, &limits, 100).await, None);
    early.cancel();
    assert!(refusal(&store, &limits, 90).await.is_some());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_caller_who_leaves_mid_reservation_loses_no_share() {
    let server = Server::new(&[]).await;
    let [store] = server.fleets().await.map(|fleet| fleet.store("api"));
    let limits = hourly(30);
    server.signal("STOP");
    let left = (0..20).filter(|_| store.claim(&limits, claim(0)).now_or_never().is_none());
    assert_eq!(left.count(), 20);
    server.signal("CONT");
    take(&store, &limits, 30).await;
    assert_eq!(drain(&store, &limits, 0).await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_throttled_reply_pauses_the_other_replicas() {
    let server = Server::new(&[]).await;
    let [a, b] = server.fleets().await.map(|fleet| impatient(&fleet));
    let throttled = Outcome::new(Verdict::Throttled).with_retry_after(Some(HOUR));
    a.acquire(0).await.unwrap().record(throttled);
    let is_stored = || server.hash("tower-ai:v1:quota:api").contains_key("pause");
    until("the pause is stored", is_stored).await;

    let error = b.acquire(0).await.unwrap_err();
    assert_eq!(error.rejection(), Some(Rejection::QuotaSpent));
    assert!(error.retry_after() > Some(HOUR.mul_f64(0.98)));
    assert!(b.status().paused_for.is_some());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_replica_scouts_a_long_pause_and_its_success_ends_it_for_all() {
    let server = Server::new(&[]).await;
    let [a, b, c] = server.fleets().await.map(|fleet| impatient(&fleet));
    let throttled = Outcome::new(Verdict::Throttled).with_retry_after(Some(HOUR));
    a.acquire(0).await.unwrap().record(throttled);
    let key = "tower-ai:v1:quota:api";
    until("it is stored", || server.hash(key).contains_key("pause")).await;
    assert!(b.acquire(0).await.is_err());

    // As if a minute had passed, and a process had just started.
    assert_eq!(server.query::<u8>(&["HSET", key, "scout", "1"]), 0);
    let scout = impatient(&server.builder().build().unwrap());
    let permit = scout.acquire(0).await.unwrap();
    assert!(c.acquire(0).await.is_err());
    permit.record(Verdict::Success);
    until("it is gone", || !server.hash(key).contains_key("pause")).await;
    server.refreshed(4).await;
    for limiter in [a, b, c] {
        assert!(limiter.acquire(0).await.is_ok());
    }
}

fn impatient(fleet: &tower_ai_redis::Fleet) -> Limiter {
    let builder = Limiter::builder("api", Limits::new()).max_wait(Duration::ZERO);
    builder.store(fleet.store("api")).build().unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn extreme_numbers_reach_redis_intact() {
    let server = Server::new(&[]).await;
    let [store] = server.fleets().await.map(|fleet| fleet.store("api"));
    let limits = Limits::new()
        .requests(Quota::new(u64::MAX, Duration::from_nanos(1)))
        .requests(Quota::new(1, Duration::MAX).burst(u64::MAX))
        .requests(Quota::new(2, Duration::MAX))
        .tokens(Quota::new(u64::MAX, Duration::MAX));
    assert_eq!(drain(&store, &limits, u64::MAX / 4).await, 2);
    store.pause(Duration::MAX);
    let paused = refusal(&store, &limits, 0).await;
    assert!(matches!(paused, Some(Refusal::Paused(_))));
    assert!(server.hash("tower-ai:v1:quota:api").contains_key("pause"));
}

fn scripts_run(server: &Server) -> usize {
    let stats: String = server.query(&["INFO", "commandstats"]);
    let calls = stats.split("cmdstat_evalsha:calls=").nth(1).unwrap();
    calls.split(',').next().unwrap().parse().unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_round_trip_admits_many_callers_and_never_too_many() {
    let server = Server::new(&[]).await;
    let limiters = server.fleets::<2>().await.map(|fleet| {
        let builder = Limiter::builder("api", hourly(5000)).max_wait(HOUR / 2);
        builder.store(fleet.store("api")).build().unwrap()
    });
    let before = scripts_run(&server);
    let callers = limiters.iter().cycle().take(256).map(async |limiter| {
        for admitted in 0.. {
            if let Err(error) = limiter.acquire(0).await {
                assert_eq!(error.rejection(), Some(Rejection::QuotaSpent));
                return admitted;
            }
        }
        unreachable!()
    });
    let admitted: usize = join_all(callers).await.into_iter().sum();
    let trips = scripts_run(&server) - before;
    println!("{admitted} admissions in {trips} round trips");
    assert_eq!((admitted, server.spent("requests")), (5000, 5000.0));
    assert!(admitted >= 20 * trips, "{trips}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn input_and_output_quotas_are_shared_and_settled_apart() {
    let server = Server::new(&[]).await;
    let [fleet] = server.fleets().await;
    let quota = Quota::new(100, HOUR);
    let limiter = Limiter::builder(
        "api",
        Limits::new().input_tokens(quota).output_tokens(quota),
    );
    let limiter = limiter.store(fleet.store("api")).build().unwrap();
    let permit = limiter
        .acquire(Cost::tokens(90).split(30, 60))
        .await
        .unwrap();
    let spent = || (server.spent("input"), server.spent("output"));
    assert_eq!(spent(), (30.0, 60.0));
    permit.record(Outcome::new(Verdict::Success).with_usage(Usage::new(35, 10)));
    until("it is settled", || spent() == (35.0, 10.0)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_branchs_pause_reaches_the_same_branch_of_other_replicas_and_no_more() {
    for paused in [0, 1] {
        let server = Server::new(&[]).await;
        let [a, b] = server.fleets().await.map(|fleet| {
            let trunk = impatient(&fleet);
            [trunk.branch_with(fleet.store("api/branch")), trunk]
        });
        let throttled = Outcome::new(Verdict::Throttled).with_retry_after(Some(HOUR));
        a[paused].acquire(0).await.unwrap().record(throttled);
        server.refreshed(2).await;
        assert!(b[paused].acquire(0).await.is_err());
        assert!(b[1 - paused].acquire(0).await.is_ok());
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn names_can_be_kept_out_of_redis() {
    let server = Server::new(&[]).await;
    let fleet = server.builder().hash_names().build().unwrap();
    take(&fleet.store("abc"), &hourly(5), 1).await;
    let digest = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let keys: Vec<String> = server.query(&["KEYS", "*quota*"]);
    assert_eq!(keys, [format!("tower-ai:v1:quota:{digest}")]);
}
