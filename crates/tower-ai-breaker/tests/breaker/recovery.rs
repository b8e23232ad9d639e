use std::sync::{Arc, Mutex};

use tokio::time::{Instant, advance};
use tower_ai_breaker::Verdict::{self, Success, Transient};
use tower_ai_breaker::{Breaker, BreakerBuilder, Cause, State};

use crate::{MS, record, secs};

async fn half_open(builder: BreakerBuilder) -> Breaker {
    let breaker = builder.build().unwrap();
    breaker.trip(secs(1));
    advance(secs(1)).await;
    breaker
}

#[tokio::test(start_paused = true)]
async fn transitions_come_at_exact_times() {
    let start = Instant::now();
    let breaker = Breaker::builder("t").open_for(secs(30)).build().unwrap();
    record(&breaker, 5, Transient);
    advance(secs(30) - MS).await;
    assert_eq!(breaker.state(), State::Open);
    advance(MS).await;
    record(&breaker, 1, Transient);
    advance(secs(45)).await;
    record(&breaker, 2, Success);

    let history = breaker.status().history;
    let history: Vec<_> = history
        .iter()
        .map(|t| (t.at - start, t.to, t.cause))
        .collect();
    assert_eq!(
        history,
        [
            (secs(0), State::Open, Cause::ConsecutiveFailures),
            (secs(30), State::HalfOpen, Cause::OpenTimeOver),
            (secs(30), State::Open, Cause::ProbeFailed),
            (secs(60), State::HalfOpen, Cause::OpenTimeOver),
            (secs(75), State::Closed, Cause::Recovered),
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn open_time_grows_to_its_cap_and_starts_over_after_recovery() {
    let builder = Breaker::builder("t")
        .open_for(secs(10))
        .max_open_for(secs(60))
        .seed(7);
    let breaker = builder.build().unwrap();
    record(&breaker, 5, Transient);
    assert_eq!(breaker.status().open_for, Some(secs(10)));
    let mut capped = Vec::new();
    for nominal in [20, 40].into_iter().chain([60; 1100]).map(secs) {
        advance(secs(60)).await;
        record(&breaker, 1, Transient);
        let open_for = breaker.status().open_for.unwrap();
        assert!(
            (nominal * 4 / 5..=nominal).contains(&open_for),
            "{open_for:?} for {nominal:?}"
        );
        capped.push(open_for);
    }
    assert!(
        capped[2..].iter().any(|time| *time < secs(49)),
        "jitter spans its range"
    );
    assert_eq!(breaker.status().history.len(), 64);

    advance(secs(60)).await;
    record(&breaker, 2, Success);
    record(&breaker, 5, Transient);
    assert_eq!(breaker.status().open_for, Some(secs(10)));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_hangs_gives_its_slot_back() {
    let breaker = half_open(
        Breaker::builder("t")
            .open_for(secs(30))
            .probes(1)
            .probe_timeout(secs(10)),
    )
    .await;
    let hung = breaker.try_acquire().unwrap();
    assert_eq!(
        breaker.try_acquire().unwrap_err().retry_after(),
        Some(secs(1))
    );
    advance(secs(10) - MS).await;
    assert_eq!(breaker.try_acquire().unwrap_err().retry_after(), Some(MS));
    advance(MS).await;

    let later = breaker.try_acquire().unwrap();
    drop(hung);
    assert!(
        breaker.try_acquire().is_err(),
        "the expired probe must not free another's slot"
    );
    later.record(Success);
    record(&breaker, 1, Success);
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_neutral_or_panics_gives_its_slot_back() {
    let breaker = half_open(Breaker::builder("t").probes(1)).await;
    record(&breaker, 3, Verdict::Invalid);
    let clone = breaker.clone();
    let explode = || -> Result<(), std::io::Error> { panic!("in a probe") };
    let task = tokio::spawn(async move { clone.run(async { explode() }).await });
    assert!(task.await.unwrap_err().is_panic());
    assert_eq!(breaker.state(), State::HalfOpen);
    assert!(breaker.try_acquire().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_slow_probe_reopens_where_slowness_is_a_rule() {
    let breaker = half_open(Breaker::builder("t").slow_call_rate(0.5, secs(2))).await;
    let probe = breaker.try_acquire().unwrap();
    advance(secs(2)).await;
    probe.record(Success);
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn a_result_from_before_a_transition_decides_nothing() {
    for verdict in [Success, Transient] {
        let breaker = Breaker::builder("t")
            .probes(1)
            .successes_to_close(1)
            .build()
            .unwrap();
        let early = breaker.try_acquire().unwrap();
        record(&breaker, 5, Transient);
        advance(secs(30)).await;
        let _probe = breaker.try_acquire().unwrap();
        early.record(verdict);
        assert_eq!(breaker.state(), State::HalfOpen);
        assert!(breaker.try_acquire().is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn needing_more_successes_than_probe_slots_still_closes() {
    let breaker = half_open(Breaker::builder("t").probes(1).successes_to_close(5)).await;
    record(&breaker, 4, Success);
    assert_eq!(breaker.state(), State::HalfOpen);
    record(&breaker, 1, Success);
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn forcing_holds_until_reset() {
    let breaker = Breaker::new("t");
    breaker.force_open();
    advance(secs(3600)).await;
    assert_eq!(
        breaker.try_acquire().unwrap_err().retry_after(),
        Some(secs(30))
    );
    assert!(breaker.status().forced);

    breaker.force_closed();
    breaker.trip(secs(5));
    record(&breaker, 100, Transient);
    breaker.reset();
    let status = breaker.status();
    assert_eq!(
        (
            status.forced,
            status.consecutive_failures,
            status.history.len()
        ),
        (false, 0, 2)
    );
    record(&breaker, 5, Transient);
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn tripping_extends_the_open_time_and_never_shortens_it() {
    let breaker = Breaker::new("t");
    for (time, left) in [(10, 10), (50, 50), (5, 50)] {
        breaker.trip(secs(time));
        assert_eq!(breaker.status().open_for, Some(secs(left)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_listener_may_use_the_breaker_or_panic() {
    let breaker = Breaker::new("t");
    let seen = Arc::new(Mutex::new(Vec::new()));
    breaker.on_transition(|_| panic!("in a listener"));
    breaker.on_transition({
        let (breaker, seen) = (breaker.clone(), Arc::clone(&seen));
        move |transition| {
            seen.lock()
                .unwrap()
                .push((transition.from, breaker.state()));
            if transition.to == State::Open {
                breaker.reset();
            }
        }
    });
    record(&breaker, 5, Transient);
    assert_eq!(
        *seen.lock().unwrap(),
        [(State::Closed, State::Open), (State::Open, State::Closed)]
    );
    record(&breaker, 1, Success);
}
