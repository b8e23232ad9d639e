use std::time::Duration;

use tokio::time::Instant;
use tower_ai_breaker::{Breaker, Cause, Outcome, State, Verdict};
use tower_ai_redis::Fleet;

use crate::support::{HOUR, Server, until};

const KEY: &str = "tower-ai:v1:circuit:api";

fn shared(fleet: &Fleet, open_for: Duration) -> Breaker {
    let builder = Breaker::builder("api").consecutive_failures(1);
    let breaker = builder.open_for(open_for).successes_to_close(1).build();
    breaker
        .inspect(|breaker| fleet.share_breaker(breaker))
        .unwrap()
}

fn call(breaker: &Breaker, verdict: Verdict) {
    breaker.try_acquire().unwrap().record(verdict);
}

fn count(breakers: &[Breaker], state: State) -> usize {
    breakers
        .iter()
        .filter(|breaker| breaker.state() == state)
        .count()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_opening_and_a_reset_reach_the_other_replicas() {
    let server = Server::new(&[]).await;
    let fleets = server.fleets::<4>().await;
    let breakers = fleets.each_ref().map(|fleet| shared(fleet, HOUR));
    let unrelated = Breaker::new("another");
    fleets[1].share_breaker(&unrelated);

    let start = Instant::now();
    call(&breakers[0], Verdict::Transient);
    until("it is stored", || !server.hash(KEY).is_empty()).await;
    // One round is enough, and rounds are a quarter of a second apart.
    server.refreshed(4).await;
    assert_eq!(count(&breakers, State::Open), 4);
    let opened = |breaker: &Breaker| breaker.status().history[0].at - start;
    let slowest = breakers.iter().map(opened).max().unwrap();
    println!("opened everywhere in {slowest:?}");
    assert!(breakers[3].status().open_for > Some(HOUR.mul_f64(0.98)));
    assert_eq!(unrelated.state(), State::Closed);

    let latecomer = shared(&server.builder().build().unwrap(), HOUR);
    until("a latecomer opens", || latecomer.state() == State::Open).await;

    latecomer.force_open();
    server.refreshed(5).await;
    breakers[2].reset();
    until("all close", || count(&breakers, State::Closed) == 4).await;
    server.refreshed(5).await;
    assert_eq!(latecomer.state(), State::Open, "forcing outranks the fleet");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn replicas_take_turns_to_probe_and_close_together() {
    let server = Server::new(&[]).await;
    let fleets = server.fleets::<4>().await;
    let breakers = fleets.map(|fleet| shared(&fleet, Duration::from_secs(2)));
    // All see the outage for themselves, so left alone they would probe in the same instant.
    let permits = breakers
        .each_ref()
        .map(|breaker| breaker.try_acquire().unwrap());
    permits
        .into_iter()
        .for_each(|permit| permit.record(Verdict::Transient));

    // Those whose turn it is get no calls, so the turn passes on.
    until("three may probe", || count(&breakers, State::HalfOpen) >= 3).await;
    let half_opened = |breaker: &Breaker| breaker.status().history.get(1).map(|change| change.at);
    let mut times: Vec<_> = breakers.iter().filter_map(half_opened).collect();
    times.sort();
    let gaps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    println!("turns came {gaps:?} apart");
    // Left alone, the gaps would be microseconds. A turn is 2 s, less any delay to the one before.
    assert!(gaps.iter().all(|gap| gap.as_millis() > 250), "{gaps:?}");

    let prober = breakers.iter().find(|b| b.state() == State::HalfOpen);
    call(prober.unwrap(), Verdict::Success);
    until("all close", || count(&breakers, State::Closed) == 4).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_whose_probe_failed_lets_another_go_first() {
    let server = Server::new(&[]).await;
    let fleets = server.fleets().await;
    let [faulty, sound] = fleets.map(|fleet| shared(&fleet, Duration::from_secs(2)));
    call(&faulty, Verdict::Transient);
    until("it may probe", || faulty.state() == State::HalfOpen).await;
    call(&faulty, Verdict::Transient);
    until("it is barred", || !server.hash(KEY)["barred"].is_empty()).await;

    let states = || (faulty.state(), sound.state());
    until("the other probes", || {
        states() == (State::Open, State::HalfOpen)
    })
    .await;
    call(&sound, Verdict::Success);
    until("both close", || faulty.state() == State::Closed).await;
    let history = faulty.status().history;
    let probed = history
        .iter()
        .filter(|change| change.cause == Cause::OpenTimeOver);
    assert_eq!(probed.count(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_opening_outlives_an_outage_and_a_restart() {
    let mut server = Server::new(&[]).await;
    let [a, b] = server.fleets().await.map(|fleet| shared(&fleet, HOUR));
    server.kill();
    call(&a, Verdict::Success);
    call(&a, Verdict::Transient);
    server.start().await;
    until("the other opens", || b.state() == State::Open).await;

    server.kill();
    server.start().await;
    let latecomer = shared(&server.builder().build().unwrap(), HOUR);
    until("a latecomer opens", || latecomer.state() == State::Open).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn with_redis_frozen_each_breaker_serves_calls_and_recovers_by_itself() {
    let server = Server::new(&[]).await;
    let fleets = server.fleets::<2>().await;
    let breakers = fleets.map(|fleet| shared(&fleet, Duration::from_secs(2)));
    call(&breakers[0], Verdict::Transient);
    until("the other follows", || {
        !breakers[1].status().history.is_empty()
    })
    .await;

    server.signal("STOP");
    until("both may probe", || count(&breakers, State::HalfOpen) == 2).await;
    for breaker in breakers.iter().cycle().take(10_000) {
        call(breaker, Verdict::Success);
    }
    assert_eq!(count(&breakers, State::Closed), 2);
}

#[test]
#[ignore = "needs redis-server"]
fn breakers_need_no_runtime_and_the_last_user_ends_the_work() {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().build().unwrap();
    let server = runtime.block_on(Server::new(&[]));
    let [a, b] = [(); 2].map(|()| shared(&server.builder().build().unwrap(), HOUR));
    call(&a, Verdict::Transient);
    runtime.block_on(until("the other opens", || b.state() == State::Open));

    drop((a, b));
    let clients = || server.query::<String>(&["CLIENT", "LIST"]).lines().count();
    runtime.block_on(until("both disconnect", || clients() == 1));
    assert_eq!(server.query::<u32>(&["ZCARD", "tower-ai:v1:replicas"]), 0);
}

fn early(fleet: &Fleet) -> Breaker {
    let builder = Breaker::builder("api").open_on_unusable();
    let breaker = builder.probe_early(HOUR).build().unwrap();
    fleet.share_breaker(&breaker);
    breaker
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_bad_key_or_a_failure_to_connect_stays_in_its_replica() {
    let server = Server::new(&[]).await;
    let fleets = server.fleets::<3>().await;
    let [bad_key, cut_off, sound] = fleets.each_ref().map(early);
    call(&bad_key, Verdict::Unusable);
    for _ in 0..5 {
        let unsent = Outcome::new(Verdict::Transient).unsent();
        cut_off.try_acquire().unwrap().record(unsent);
    }
    assert!(cut_off.state() != State::Closed && bad_key.state() == State::Open);
    server.refreshed(3).await;
    assert!(sound.status().history.is_empty() && server.hash(KEY).is_empty());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_latecomer_to_an_old_outage_does_not_keep_its_callers_waiting() {
    let server = Server::new(&[]).await;
    let [first, latecomer] = server.fleets().await;
    // The gap that a ten-minute outage has grown to.
    let veteran = early(&first);
    veteran.trip(Duration::from_secs(60));
    until("it is stored", || !server.hash(KEY).is_empty()).await;
    let latecomer = early(&latecomer);
    until("it follows", || latecomer.state() == State::Open).await;
    assert!(
        !latecomer
            .try_acquire()
            .unwrap_err()
            .outcome()
            .is_tentative()
    );
}
