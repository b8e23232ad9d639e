use std::sync::Arc;
use std::time::Duration;

use tower_ai_breaker::{Breaker, State};
use tower_ai_health::{Condition, Health};

use crate::support::*;

const HOUR: u64 = 3600;

#[track_caller]
fn assert_available(health: &Health, expected: f64) {
    let actual = first(health).availability.unwrap();
    assert!(
        (actual - expected).abs() < 0.002,
        "{actual} is not {expected}"
    );
}

async fn succeed_each_minute(health: &Health, seconds: u64) {
    for _ in 0..seconds / 60 {
        call(&health.provider("a"), 0, ok()).await;
        wait(60).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_is_down_though_it_sees_no_calls() {
    let (health, a) = watched();
    let breaker = Breaker::new("a");
    a.watch_breaker(&breaker);
    succeed_each_minute(&health, 3 * HOUR).await;
    breaker.force_open();
    wait(HOUR).await;
    assert_available(&health, 0.75);
    let summary = first(&health);
    assert_eq!(
        (summary.error_rate, summary.condition),
        (Some(0.0), Condition::Down)
    );
}

#[tokio::test(start_paused = true)]
async fn the_sum_is_down_only_while_every_provider_is() {
    let health = Health::new();
    let [a, b] = ["a", "b"].map(|name| {
        let breaker = Breaker::new(name);
        health.provider(name).watch_breaker(&breaker);
        breaker
    });
    b.force_open();
    succeed_each_minute(&health, 180).await;
    a.force_open();
    wait(59).await;
    let overall = health.status().overall;
    assert_eq!(overall.availability, Some(0.75));
    assert_eq!(overall.condition, Condition::Down);
}

#[tokio::test(start_paused = true)]
async fn an_outage_counts_for_24_hours_and_no_longer() {
    let (health, a) = watched();
    let breaker = Breaker::new("a");
    breaker.force_open();
    a.watch_breaker(&breaker);
    wait(6 * HOUR).await;
    breaker.reset();
    succeed_each_minute(&health, 18 * HOUR).await;
    assert_available(&health, 0.75);
    succeed_each_minute(&health, 3 * HOUR).await;
    assert_available(&health, 0.875);
    succeed_each_minute(&health, 3 * HOUR).await;
    assert_eq!(first(&health).availability, Some(1.0));
    wait(400 * 24 * HOUR).await;
    assert_eq!(first(&health).availability, None);
}

#[tokio::test(start_paused = true)]
async fn a_busy_second_weighs_no_more_than_a_quiet_one() {
    let (health, a) = watched();
    calls(&a, 1000, 0, || fail("burst")).await;
    wait(1).await;
    call(&a, 0, ok()).await;
    wait(98).await;
    assert_available(&health, 0.99);
}

#[tokio::test(start_paused = true)]
async fn a_result_stands_for_five_minutes_and_then_nothing_is_known() {
    let (health, a) = watched();
    call(&a, 0, fail("once")).await;
    wait(10 * HOUR).await;
    call(&a, 0, ok()).await;
    wait(10 * HOUR).await;
    assert_available(&health, 0.5);
    assert_eq!(first(&health).observed, Duration::from_secs(600));
}

#[tokio::test(start_paused = true)]
async fn a_second_circuit_that_nobody_calls_is_down_only_for_its_open_time() {
    let (health, a) = watched();
    let (chat, embeddings) = (Breaker::new("chat"), Breaker::new("embeddings"));
    a.watch_breaker(&chat);
    a.watch_breaker(&embeddings);
    call(&a, 0, ok()).await;
    embeddings.trip(Duration::from_secs(50));
    wait(199).await;
    call(&a, 0, ok()).await;
    assert_available(&health, 0.75);

    let circuits = first(&health).circuits;
    let [opened, half_opened] = circuits[1].history[..] else {
        panic!("{circuits:?}")
    };
    assert_eq!(
        (circuits[0].state, circuits[1].state),
        (State::Closed, State::HalfOpen)
    );
    assert_eq!(half_opened.at, opened.at + Duration::from_secs(50));
}

#[tokio::test(start_paused = true)]
async fn it_agrees_with_a_model_that_keeps_every_second() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (health, a) = watched();
        let breaker = Breaker::new("a");
        a.watch_breaker(&breaker);
        let mut seconds: Vec<Option<bool>> = Vec::new();
        for _ in 0..150 {
            let (open, good) = (random.u8(..5) == 0, random.bool());
            let gap = [random.u64(1..70), random.u64(1..4000)][random.usize(..2)];
            if open {
                breaker.force_open()
            } else {
                breaker.reset()
            }
            call(&a, 0, if good { ok() } else { fail("no") }).await;
            seconds.extend((0..=gap).map(|age| (open || age < 300).then_some(good && !open)));
            wait(gap).await;

            let now = seconds.len() - 1;
            let day = &seconds[(now / 60).saturating_sub(1439) * 60..];
            let known = day.iter().flatten().count() as f64;
            let up = day.iter().flatten().filter(|&&up| up).count() as f64;
            assert_eq!(
                first(&health).availability,
                Some(up / known),
                "seed {seed} at {now}"
            );
            seconds.pop();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_breaker_of_the_same_name_replaces_the_old_one() {
    let (health, a) = watched();
    let old = Breaker::new("a");
    a.watch_breaker(&old);
    old.force_open();
    a.watch_breaker(&Breaker::new("a"));
    old.reset();
    old.force_open();
    let summary = first(&health);
    assert_eq!(
        (summary.circuits.len(), summary.condition),
        (1, Condition::Unknown)
    );
    (0..100).for_each(|n| a.watch_breaker(&Breaker::new(n.to_string())));
    assert_eq!(first(&health).circuits.len(), 16);
}

#[test]
fn watching_a_breaker_leaks_nothing() {
    let (health, a) = watched();
    let (breaker, token) = (Breaker::new("a"), Arc::new(()));
    let (in_health, in_breaker) = (Arc::clone(&token), Arc::clone(&token));
    health.on_alert(move |_| drop(Arc::clone(&in_health)));
    breaker.on_transition(move |_| drop(Arc::clone(&in_breaker)));
    a.watch_breaker(&breaker);
    drop((health, a, breaker));
    assert_eq!(Arc::strong_count(&token), 1);
}

/// The worked example in `timeline.rs`.
#[tokio::test(start_paused = true)]
async fn an_open_circuit_takes_its_time_out_of_a_standing_result() {
    let (health, a) = watched();
    let breaker = Breaker::new("a");
    a.watch_breaker(&breaker);
    call(&a, 0, ok()).await;
    wait(100).await;
    breaker.trip(Duration::from_secs(30));
    wait(HOUR).await;
    assert_available(&health, 0.9);
    assert_eq!(first(&health).observed, Duration::from_secs(300));
}
