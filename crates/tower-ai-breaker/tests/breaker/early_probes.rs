//! A circuit that probes early, poor probes, silence, and readiness under a balancer.

use std::io;
use std::time::Duration;

use tokio::time::{Instant, advance, sleep, timeout};
use tower::balance::p2c::Balance;
use tower::discover::ServiceList;
use tower::load::{CompleteOnResponse, PendingRequestsDiscover};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_ai_breaker::Verdict::{Invalid, Success, Transient, Unusable};
use tower_ai_breaker::latency::{Latency, LatencyLayer};
use tower_ai_breaker::{Breaker, BreakerBuilder, BreakerLayer, Cause, State};
use tower_ai_core::{Context, OutageWait, Past, Patience};

use crate::{MS, record, secs};

fn early() -> BreakerBuilder {
    Breaker::builder("t").probe_early(secs(30))
}

fn opened(builder: BreakerBuilder) -> Breaker {
    let breaker = builder.build().unwrap();
    record(&breaker, 5, Transient);
    breaker
}

fn is_tentative(breaker: &Breaker) -> bool {
    breaker.try_acquire().unwrap_err().outcome().is_tentative()
}

fn with_a_backup<T>(call: impl FnOnce() -> T) -> T {
    Context::new().with_patience(Patience::Brief).enter(call)
}

#[tokio::test(start_paused = true)]
async fn the_gap_is_a_tenth_of_the_age_and_only_a_young_outage_is_worth_waiting_for() {
    let (breaker, start) = (opened(early()), Instant::now());
    let mut probes = 0;
    while start.elapsed() < secs(600) {
        let (age, gap) = (start.elapsed(), breaker.status().open_for.unwrap());
        assert_eq!(gap, (age / 10).clamp(500 * MS, secs(30)));
        assert_eq!(is_tentative(&breaker), age < secs(10));
        advance(gap).await;
        record(&breaker, 1, Transient);
        probes += 1;
    }
    assert_eq!(probes, 63);

    // One success is not enough to close it, but makes the outage young again.
    advance(secs(30)).await;
    record(&breaker, 1, Success);
    record(&breaker, 1, Transient);
    assert!(breaker.status().open_for == Some(500 * MS) && is_tentative(&breaker));
    advance(500 * MS).await;
    record(&breaker, 1, Success);
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_set_open_time_or_an_unusable_service_is_not_probed_early_or_waited_for() {
    let unusable = early().open_on_unusable().build().unwrap();
    record(&unusable, 1, Unusable);
    let tripped = early().build().unwrap();
    tripped.trip(secs(30));
    for breaker in [
        opened(early().open_for(secs(30))),
        opened(early().max_open_for(secs(90))),
        unusable,
        tripped,
    ] {
        assert!(breaker.status().open_for == Some(secs(30)) && !is_tentative(&breaker));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_good_probe_counts_though_a_quick_bad_one_reopened_the_circuit() {
    let breaker = opened(early());
    advance(500 * MS).await;
    let good = [(); 2].map(|()| breaker.try_acquire().unwrap());
    record(&breaker, 1, Transient);
    assert_eq!(breaker.state(), State::Open);
    good.into_iter().for_each(|probe| probe.record(Success));
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_outlasts_the_failures_lets_through_those_with_no_other_hope() {
    for (builder, lets_through) in [(early(), true), (early().probes(3), false)] {
        let breaker = opened(builder);
        advance(500 * MS).await;
        let _probes = [(); 3].map(|()| breaker.try_acquire().unwrap());
        advance(249 * MS).await;
        assert!(breaker.try_acquire().is_err());
        advance(MS).await;
        assert_eq!(breaker.try_acquire().is_ok(), lets_through);
        assert!(with_a_backup(|| breaker.try_acquire()).is_err());
        let stand_in = Context::new().with_stand_in(true);
        assert!(stand_in.enter(|| breaker.try_acquire()).is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_has_failed_holds_back_only_its_like() {
    for past in [Past::FailedElsewhere, Past::Retried] {
        let (breaker, poor) = (opened(early()), Context::new().after(past));
        for _ in 0..20 {
            advance(secs(30)).await;
            poor.enter(|| record(&breaker, 1, Transient));
            assert!(poor.enter(|| breaker.try_acquire()).is_err());
            assert_eq!(breaker.state(), State::HalfOpen);
        }
        record(&breaker, 2, Success);
        assert_eq!(breaker.state(), State::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn another_replicas_gap_tells_the_age_of_the_outage() {
    for (gap, is_young, next_gap) in [
        (500, true, 500),
        (900, true, 990),
        (1000, false, 1100),
        (6000, false, 6600),
    ] {
        let breaker = early().build().unwrap();
        breaker.follow_opening(gap * MS, gap * MS);
        assert_eq!(is_tentative(&breaker), is_young);
        advance(gap * MS).await;
        record(&breaker, 1, Transient);
        assert_eq!(breaker.status().open_for, Some(next_gap * MS));
    }
}

/// A service that takes as long as it is asked to, behind a breaker that watches for silence.
fn timed(
    builder: BreakerBuilder,
) -> (
    Breaker,
    impl Service<Duration, Response = (), Error = tower_ai_breaker::Error, Future: Send> + Clone,
) {
    let latency = Latency::new();
    let breaker = builder.open_on_silence(latency.clone()).build().unwrap();
    let service = ServiceBuilder::new()
        .layer(BreakerLayer::new(breaker.clone()))
        .layer(LatencyLayer::new(latency))
        .service_fn(async |time: Duration| {
            sleep(time).await;
            io::Result::Ok(())
        });
    (breaker, service)
}

#[tokio::test(start_paused = true)]
async fn silence_needs_twenty_answers_and_several_callers() {
    for (answers, impatient, is_silent) in [(19, 50, false), (200, 2, false), (200, 3, true)] {
        let (breaker, service) = timed(Breaker::builder("t"));
        for _ in 0..answers {
            service.clone().oneshot(secs(1)).await.unwrap();
        }
        for _ in 0..impatient {
            let call = timeout(secs(15), service.clone().oneshot(secs(3600)));
            call.await.unwrap_err();
        }
        let causes: Vec<_> = breaker.status().history.iter().map(|it| it.cause).collect();
        assert_eq!(
            causes == [Cause::Silent, Cause::OpenTimeOver],
            is_silent,
            "{answers} {impatient}"
        );
        if is_silent {
            advance(secs(30)).await;
            record(&breaker, 2, Success);
            advance(secs(1)).await;
            assert_eq!(breaker.state(), State::Closed, "old evidence is forgotten");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_doubles_and_a_short_stall_are_not_silence() {
    for (usual, now, is_silent) in [(4000, 8000, false), (4000, 12000, true), (5, 900, false)] {
        let (breaker, service) = timed(Breaker::builder("t"));
        for (calls, millis) in [(600, usual), (400, now)] {
            for _ in 0..calls {
                tokio::spawn(service.clone().oneshot(MS * millis));
                sleep(50 * MS).await;
            }
        }
        assert_eq!(!breaker.status().history.is_empty(), is_silent, "{now}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_balancer_avoids_a_peer_whose_circuit_is_open() {
    let start = Instant::now();
    let peers = [true, false, false].map(|is_dead| {
        let breaker = Breaker::builder("t").open_for(secs(30)).build().unwrap();
        let layer = BreakerLayer::new(breaker).unready_while_open();
        layer.layer(service_fn(move |()| async move {
            if is_dead && start.elapsed() < secs(100) {
                return Err(io::Error::other("down"));
            }
            sleep(10 * MS).await;
            Ok(is_dead)
        }))
    });
    let peers =
        PendingRequestsDiscover::new(ServiceList::new(peers), CompleteOnResponse::default());
    let mut balance = Balance::new(peers);
    let (mut failed, mut by_healed) = (0, 0);
    while start.elapsed() < secs(130) {
        match balance.ready().await.unwrap().call(()).await {
            Ok(is_healed) => by_healed += u32::from(is_healed),
            Err(_) => failed += 1,
        }
        sleep(40 * MS).await;
    }
    assert_eq!(failed, 5 + 3, "five to open, and a probe each 30 s");
    assert!(by_healed > 0);
}

/// Opens the circuit with five failures that each take `time`.
async fn opened_slowly(builder: BreakerBuilder, time: Duration) -> Breaker {
    let breaker = builder.build().unwrap();
    let failing = [(); 5].map(|()| breaker.try_acquire().unwrap());
    advance(time).await;
    failing.into_iter().for_each(|it| it.record(Transient));
    breaker
}

#[tokio::test(start_paused = true)]
async fn a_probe_must_outlast_the_slowest_failure_fourfold_even_one_among_the_probes() {
    let breaker = opened(early());
    advance(500 * MS).await;
    let slow = breaker.try_acquire().unwrap();
    advance(secs(1)).await;
    slow.record(Transient);
    advance(500 * MS).await;
    let _probes = [(); 3].map(|()| breaker.try_acquire().unwrap());
    advance(secs(4) - MS).await;
    let _paced_probe = breaker.try_acquire().unwrap();
    assert!(breaker.try_acquire().is_err());
    advance(MS).await;
    assert!(breaker.try_acquire().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_probe_goes_on_outlasting_the_failures_after_its_slot_is_given_back() {
    let breaker = opened_slowly(early().probe_timeout(secs(1)), secs(1)).await;
    advance(500 * MS).await;
    let _oldest = breaker.try_acquire().unwrap();
    advance(3500 * MS).await;
    let _others = [(); 3].map(|()| breaker.try_acquire().unwrap());
    assert!(breaker.try_acquire().is_err());
    advance(500 * MS).await;
    assert!(breaker.try_acquire().is_ok());
}

#[tokio::test(start_paused = true)]
async fn while_a_probe_outlasts_the_failures_only_unusable_reopens_the_circuit() {
    for (verdict, open_for) in [(Transient, None), (Unusable, Some(secs(30)))] {
        let breaker = opened(early().open_on_unusable());
        advance(500 * MS).await;
        let _promising = breaker.try_acquire().unwrap();
        advance(secs(1)).await;
        record(&breaker, 1, verdict);
        assert_eq!(breaker.status().open_for, open_for);
    }
}

#[tokio::test(start_paused = true)]
async fn probes_that_fail_while_the_circuit_is_open_again_do_not_put_off_the_next() {
    let breaker = opened(early());
    advance(500 * MS).await;
    let second = breaker.try_acquire().unwrap();
    record(&breaker, 1, Transient);
    advance(100 * MS).await;
    second.record(Transient);
    assert_eq!(breaker.status().open_for, Some(400 * MS));
}

#[tokio::test(start_paused = true)]
async fn the_failures_of_poor_probes_age_the_outage_only_for_their_like() {
    let (breaker, poor) = (opened(early()), Context::new().after(Past::Retried));
    advance(secs(60)).await;
    poor.enter(|| record(&breaker, 1, Transient));
    let refusal = poor.enter(|| breaker.try_acquire()).unwrap_err();
    assert_eq!(refusal.retry_after(), Some(secs(6)));
    assert!(!refusal.outcome().is_tentative());
    let _probes = [(); 3].map(|()| breaker.try_acquire().unwrap());
    assert!(is_tentative(&breaker));
}

/// A breaker that has just opened, since its calls have gone unanswered for 15 s.
async fn silenced(builder: BreakerBuilder) -> Breaker {
    let (breaker, service) = timed(builder);
    for _ in 0..200 {
        service.clone().oneshot(secs(1)).await.unwrap();
    }
    for _ in 0..3 {
        let call = timeout(secs(15), service.clone().oneshot(secs(3600)));
        call.await.unwrap_err();
    }
    assert_eq!(breaker.state(), State::HalfOpen);
    breaker
}

#[tokio::test(start_paused = true)]
async fn a_silent_service_is_in_doubt_until_a_call_fails_as_slowly_or_finds_it_unusable() {
    for (verdict, took, is_in_doubt) in [
        (Transient, MS, true),
        (Transient, secs(15), false),
        (Transient, secs(60), false),
        (Unusable, MS, false),
    ] {
        let breaker = silenced(early().open_on_unusable()).await;
        advance(500 * MS).await;
        let probe = breaker.try_acquire().unwrap();
        advance(took).await;
        probe.record(verdict);
        assert!(with_a_backup(|| breaker.try_acquire()).is_err());
        let _paced_probe = breaker.try_acquire();
        let is_let_through = breaker.try_acquire().is_ok();
        assert_eq!(is_let_through, is_in_doubt, "{verdict} {took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_circuit_in_doubt_is_ready_for_a_caller_with_nobody_else_to_ask() {
    let layer = BreakerLayer::new(silenced(early()).await).unready_while_open();
    let (service, start) = (service_fn(async |()| io::Result::Ok(())), Instant::now());
    layer.layer(service).oneshot(()).await.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);
}

/// A circuit whose probes have failed for ten minutes, the last of them just now.
async fn long_open(builder: BreakerBuilder, failing_after: Duration) -> Breaker {
    let breaker = opened(builder);
    advance(secs(600)).await;
    let probe = breaker.try_acquire().unwrap();
    advance(failing_after).await;
    probe.record(Transient);
    breaker
}

#[tokio::test(start_paused = true)]
async fn a_caller_with_nobody_else_is_a_probe_every_two_seconds_though_earlier_ones_run() {
    for (builder, expected) in [
        (early(), 10),
        (early().probes(3), 0),
        (early().open_for(secs(30)), 0),
    ] {
        let (breaker, mut probes) = (long_open(builder, secs(45)).await, Vec::new());
        for _ in 0..200 {
            assert!(with_a_backup(|| breaker.try_acquire()).is_err());
            probes.extend(breaker.try_acquire());
            advance(100 * MS).await;
        }
        assert_eq!(probes.len(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_late_failures_of_older_probes_do_not_undo_a_good_one() {
    let (breaker, mut older) = (long_open(early(), secs(45)).await, Vec::new());
    for _ in 0..8 {
        older.push(breaker.try_acquire().unwrap());
        advance(secs(2)).await;
    }
    record(&breaker, 1, Success);
    older.into_iter().for_each(|probe| probe.record(Transient));
    record(&breaker, 1, Success);
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn an_old_outage_is_worth_waiting_for_only_to_a_caller_who_says_so() {
    let breaker = long_open(early(), MS).await;
    assert!(!is_tentative(&breaker));
    let patient = Context::new().with_outage_wait(OutageWait::NextProbe);
    assert!(patient.enter(|| is_tentative(&breaker)));
}

/// A circuit that has just opened again, in an outage over a minute old.
async fn long_down() -> Breaker {
    let breaker = opened(early());
    advance(secs(70)).await;
    record(&breaker, 1, Transient);
    breaker
}

#[tokio::test(start_paused = true)]
async fn an_old_outage_gets_one_probe_each_two_seconds_until_it_shows_life() {
    let breaker = long_down().await;
    let probe = || with_a_backup(|| breaker.try_acquire());
    advance(secs(7)).await;
    let _first = probe().unwrap();
    advance(secs(2) - MS).await;
    assert_eq!(probe().unwrap_err().retry_after(), Some(MS));
    advance(MS).await;
    probe().unwrap().record(Invalid);
    assert!(probe().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_waits_out_an_outage_asks_again_each_second() {
    let breaker = long_down().await;
    let patient = Context::new().with_outage_wait(OutageWait::Whole);
    let rejection = patient.enter(|| breaker.try_acquire()).unwrap_err();
    assert_eq!(rejection.retry_after(), Some(secs(1)));
}

#[tokio::test(start_paused = true)]
async fn a_good_probe_frees_the_slots_of_earlier_ones_only() {
    for (good, free) in [(0, 1), (2, 3)] {
        let breaker = opened(early());
        let probe = || with_a_backup(|| breaker.try_acquire()).ok();
        advance(500 * MS).await;
        let mut running: Vec<_> = std::iter::from_fn(probe).collect();
        running.remove(good).record(Success);
        assert_eq!(Vec::from_iter(std::iter::from_fn(probe)).len(), free);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_key_closes_only_a_circuit_that_the_old_one_opened() {
    let unusable = early().open_on_unusable().build().unwrap();
    record(&unusable, 1, Unusable);
    for (breaker, state) in [(unusable, State::Closed), (opened(early()), State::Open)] {
        breaker.reset_if_unusable();
        assert_eq!(breaker.state(), state);
    }
}
