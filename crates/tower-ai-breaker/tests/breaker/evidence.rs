//! Failures read in the order that calls began, and weighed against chance.

use std::io;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, advance, sleep};
use tower::{ServiceBuilder, ServiceExt};
use tower_ai_breaker::Verdict::{self, Invalid, Success, Transient, Unfit, Unusable};
use tower_ai_breaker::{
    Breaker, BreakerBuilder, BreakerLayer, Cause, Error, Outcome, Permit, State, Window,
};
use tower_ai_core::{Completer, Completion};
use tower_ai_core::{Context, Past};

use crate::service::Streams;
use crate::{MS, record, secs};

fn begin(breaker: &Breaker, calls: usize) -> Vec<Permit> {
    (0..calls).map(|_| breaker.try_acquire().unwrap()).collect()
}

fn failures_to_open(breaker: &Breaker) -> u32 {
    let opens = |_: &u32| {
        record(breaker, 1, Transient);
        breaker.state() == State::Open
    };
    (1..1000).find(opens).unwrap()
}

fn every_rule() -> [BreakerBuilder; 5] {
    let builder = Breaker::builder("t");
    let rate = builder.clone().failure_rate(0.5);
    [
        builder.clone(),
        builder.consecutive_failures(5),
        rate.clone().window(Window::Calls(40)),
        rate.clone().window(Window::Time(secs(10))),
        rate,
    ]
}

#[tokio::test(start_paused = true)]
async fn quick_errors_scattered_among_running_calls_open_nothing() {
    for builder in every_rule() {
        let breaker = builder.build().unwrap();
        let mut running = Vec::new();
        for (at, permit) in begin(&breaker, 300).into_iter().enumerate() {
            match at % 3 {
                0 => permit.record(Transient),
                _ => running.push(permit),
            }
        }
        assert_eq!(breaker.state(), State::Closed);

        // They turn out to fail too, last first.
        running
            .into_iter()
            .rev()
            .for_each(|it| it.record(Transient));
        assert_eq!(breaker.state(), State::Open);
    }
}

#[tokio::test(start_paused = true)]
async fn a_running_call_does_not_delay_the_reading_of_later_ones() {
    for builder in every_rule() {
        let alone = failures_to_open(&builder.clone().build().unwrap());
        let breaker = builder.build().unwrap();
        let _running = begin(&breaker, 3);
        assert_eq!(failures_to_open(&breaker), alone);
    }
}

#[tokio::test(start_paused = true)]
async fn slow_failures_are_not_diluted_by_the_calls_begun_after_them() {
    for builder in every_rule() {
        let breaker = builder.build().unwrap();
        let mut permits = begin(&breaker, 500);
        advance(secs(60)).await;
        permits.drain(..20).for_each(|it| it.record(Transient));
        assert_eq!(breaker.state(), State::Open);
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_that_ends_during_a_run_ends_it() {
    let breaker = Breaker::new("t");
    let slow = breaker.try_acquire().unwrap();
    let failing = begin(&breaker, 5);
    slow.record(Success);
    failing.into_iter().for_each(|it| it.record(Transient));
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn the_more_a_service_fails_the_longer_a_run_must_be() {
    for (in_ten, expected) in [(0, 5..=5), (1, 6..=7), (3, 11..=12), (8, 28..=28)] {
        let breaker = Breaker::new("t");
        let pattern = (0..1000).map(|call| call * in_ten % 10 < in_ten);
        for fails in pattern.chain([false]) {
            record(&breaker, 1, if fails { Transient } else { Success });
        }
        let run = failures_to_open(&breaker);
        assert!(expected.contains(&run), "{run} at {in_ten} in ten");
    }
}

#[tokio::test(start_paused = true)]
async fn the_rate_outlives_a_closing_but_not_a_reset_or_a_long_recovery() {
    let breaker = Breaker::new("t");
    let mut runs = Vec::new();
    for successes in [2, 2, 2, 400] {
        runs.push(failures_to_open(&breaker));
        advance(secs(30)).await;
        record(&breaker, successes, Success);
    }
    assert_eq!((runs, failures_to_open(&breaker)), (vec![5, 5, 7, 9], 5));
    breaker.reset();
    assert_eq!(failures_to_open(&breaker), 5);
}

#[tokio::test(start_paused = true)]
async fn a_real_refusal_is_a_sign_of_life_and_one_never_sent_is_not() {
    let rate = Breaker::builder("t").failure_rate(0.5);
    for builder in [Breaker::builder("t"), rate] {
        for verdict in [Invalid, Unfit] {
            let breaker = builder.clone().build().unwrap();
            for _ in 0..30 {
                record(&breaker, 999, verdict);
                record(&breaker, 1, Transient);
            }
            assert_eq!(breaker.state(), State::Closed);
        }
    }
    let breaker = Breaker::new("t");
    record(&breaker, 4, Transient);
    let unsent = Outcome::new(Invalid).unsent();
    breaker.try_acquire().unwrap().record(unsent);
    record(&breaker, 3, Verdict::Throttled);
    assert_eq!(failures_to_open(&breaker), 1);

    advance(secs(30)).await;
    record(&breaker, 7, Invalid);
    assert_eq!(breaker.state(), State::HalfOpen);
    record(&breaker, 1, Invalid);
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn retries_count_only_under_a_rule_that_was_set() {
    let retry = Context::new().after(Past::Retried);
    let breaker = Breaker::new("t");
    retry.enter(|| record(&breaker, 50, Transient));
    assert_eq!(failures_to_open(&breaker), 5);

    let builder = Breaker::builder("t").consecutive_failures(5);
    let breaker = builder.build().unwrap();
    assert_eq!(retry.enter(|| failures_to_open(&breaker)), 5);
}

#[tokio::test(start_paused = true)]
async fn a_tentative_unusable_needs_a_run() {
    let breaker = Breaker::builder("t").open_on_unusable().build().unwrap();
    for expected in [0, 0, 0, 0, 1] {
        let bare = Outcome::new(Unusable).tentative();
        breaker.try_acquire().unwrap().record(bare);
        assert_eq!(breaker.status().history.len(), expected);
    }
    let opening = breaker.status().history[0];
    assert!(opening.cause == Cause::Unusable && opening.may_be_local);
}

#[tokio::test(start_paused = true)]
async fn a_shortage_in_this_process_is_not_the_services_fault() {
    let breaker = Breaker::new("t");
    for _ in 0..10 {
        let no_descriptors = || io::Error::from_raw_os_error(if cfg!(unix) { 24 } else { 4 });
        let own = breaker.run(async { Err::<(), _>(no_descriptors()) });
        own.await.unwrap_err();
        let judged = async { Err::<(), _>(Error::new(Transient, no_descriptors())) };
        breaker.run(judged).await.unwrap_err();
        let shedding = ServiceBuilder::new()
            .layer(BreakerLayer::new(breaker.clone()))
            .load_shed()
            .concurrency_limit(0)
            .service_fn(async |()| io::Result::Ok(()));
        shedding.oneshot(()).await.unwrap_err();
    }
    assert_eq!((breaker.status().total, breaker.status().failed), (30, 0));
}

async fn first_content(breaker: &Breaker) -> Completer {
    let (completer, completion) = Completion::channel();
    let call = breaker.run_with(Streams, async { io::Result::Ok(completion) });
    call.await.unwrap();
    completer
}

#[tokio::test(start_paused = true)]
async fn first_content_closes_a_circuit_once_for_each_stream() {
    let breaker = Breaker::new("t");
    record(&breaker, 5, Transient);
    advance(secs(30)).await;
    first_content(&breaker).await.complete(Success);
    assert_eq!(breaker.state(), State::HalfOpen);
    let _long_stream = first_content(&breaker).await;
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn streams_that_all_break_open_the_circuit_and_only_whole_ones_close_it() {
    let breaker = Breaker::new("t");
    let mut open = std::collections::VecDeque::new();
    while breaker.state() == State::Closed {
        open.push_back(first_content(&breaker).await);
        if open.len() > 10 {
            open.pop_front().unwrap().complete(Transient);
        }
    }
    assert_eq!(breaker.status().failed, 5);
    advance(secs(30)).await;
    let probes = [first_content(&breaker).await, first_content(&breaker).await];
    assert_eq!(breaker.state(), State::HalfOpen);
    probes.into_iter().for_each(|it| it.complete(Success));
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn old_streams_that_end_well_do_not_hide_an_outage() {
    let breaker = Breaker::new("t");
    let mut streams = Vec::new();
    for _ in 0..5 {
        streams.push(first_content(&breaker).await);
    }
    for stream in streams {
        stream.complete(Success);
        record(&breaker, 1, Transient);
    }
    assert_eq!(breaker.state(), State::Open);
}

/// Sends 140 calls a second for `seconds`, which keeps about 400 in flight, and gives the share
/// rejected.
async fn load(breaker: &Breaker, errors: f64, seconds: u32, rng: &mut fastrand::Rng) -> f64 {
    let (mut calls, mut rejected) = (JoinSet::new(), 0);
    for _ in 0..seconds * 140 {
        sleep(7 * MS).await;
        let Ok(permit) = breaker.try_acquire() else {
            rejected += 1;
            continue;
        };
        let (verdict, took) = match rng.f64() < errors {
            true => (Transient, 50 * MS),
            false => (Success, Duration::from_secs_f64(1.0 + 6.0 * rng.f64())),
        };
        calls.spawn(async move {
            sleep(took).await;
            permit.record(verdict);
        });
    }
    calls.detach_all();
    f64::from(rejected) / f64::from(seconds * 140)
}

#[tokio::test(start_paused = true)]
async fn a_busy_brownout_is_let_through_and_a_death_after_it_is_not() {
    for (errors, seed) in [(0.1, 1), (0.3, 2), (0.3, 3)] {
        let mut rng = fastrand::Rng::with_seed(seed);
        let by_rate = Breaker::builder("t").failure_rate(0.5).build().unwrap();
        assert_eq!(load(&by_rate, errors, 60, &mut rng).await, 0.0);

        let breaker = Breaker::new("t");
        load(&breaker, 0.0, 10, &mut rng).await;
        assert_eq!(load(&breaker, errors, 60, &mut rng).await, 0.0);
        let died = Instant::now();
        load(&breaker, 1.0, 10, &mut rng).await;
        // The last success ends within 7 s, and 50 failures take 0.35 s more.
        let opened = breaker.status().history[0].at;
        assert!(opened - died < secs(7) + 350 * MS);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_forgets_a_high_rate_of_failure() {
    let breaker = Breaker::new("t");
    for _ in 0..100 {
        record(&breaker, 1, Transient);
        record(&breaker, 1, Success);
    }
    breaker.reset();
    assert_eq!(failures_to_open(&breaker), 5);
}

#[tokio::test(start_paused = true)]
async fn under_a_set_number_of_failures_no_refusal_closes_the_circuit() {
    let builder = Breaker::builder("t").consecutive_failures(5);
    let breaker = builder.build().unwrap();
    record(&breaker, 5, Transient);
    advance(secs(30)).await;
    record(&breaker, 50, Invalid);
    assert_eq!(breaker.state(), State::HalfOpen);
}

#[tokio::test(start_paused = true)]
async fn running_calls_count_in_a_rate_as_not_failed() {
    let builder = Breaker::builder("t").failure_rate(0.5).min_calls(3);
    let breaker = builder.build().unwrap();
    let _running = begin(&breaker, 3);
    record(&breaker, 3, Success);
    assert_eq!(failures_to_open(&breaker), 6);
}
