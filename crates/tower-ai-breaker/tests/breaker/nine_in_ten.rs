//! A circuit with no rule set opens when nearly all calls fail, though successes part every run.

use tokio::time::advance;
use tower_ai_breaker::Verdict::{self, Invalid, Success, Throttled, Transient};
use tower_ai_breaker::{Breaker, Cause, State};

use crate::{MS, record, secs};

/// Begins a batch of calls, and ends them in a seeded order, but for one success that ends early
/// enough to part all runs.
fn ends_with(breaker: &Breaker, verdicts: &[(usize, Verdict)], seed: u64) -> Option<Cause> {
    let verdicts = verdicts.iter().flat_map(|&(count, it)| vec![it; count]);
    let mut calls: Vec<_> = verdicts
        .map(|it| (breaker.try_acquire().unwrap(), it))
        .collect();
    record(breaker, 1, Success);
    fastrand::Rng::with_seed(seed).shuffle(&mut calls);
    for (permit, verdict) in calls {
        permit.record(verdict);
    }
    breaker
        .status()
        .history
        .first()
        .map(|opening| opening.cause)
}

#[tokio::test(start_paused = true)]
async fn ninety_of_a_hundred_open_it_in_any_order() {
    for (verdicts, opens) in [
        ([(90, Transient), (10, Success)], true),
        ([(89, Transient), (11, Success)], false),
        ([(89, Transient), (11, Invalid)], false),
        ([(44, Transient), (56, Throttled)], false),
    ] {
        for seed in 0..10 {
            let cause = ends_with(&Breaker::new("t"), &verdicts, seed);
            assert_eq!(cause, opens.then_some(Cause::FailureRate), "{verdicts:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn neutral_calls_are_left_out_and_a_set_rule_replaces_this_one() {
    let verdicts = [(45, Transient), (50, Throttled), (5, Success)];
    for seed in 0..10 {
        assert!(ends_with(&Breaker::new("t"), &verdicts, seed).is_some());
    }
    let set = Breaker::builder("t").consecutive_failures(200).build();
    assert_eq!(ends_with(&set.unwrap(), &[(100, Transient)], 0), None);
}

#[tokio::test(start_paused = true)]
async fn a_bare_breaker_is_over_a_restart_in_half_a_second() {
    let breaker = Breaker::new("t");
    record(&breaker, 5, Transient);
    advance(499 * MS).await;
    assert_eq!(breaker.state(), State::Open);
    advance(MS).await;
    record(&breaker, 2, Success);
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn two_bad_probes_in_a_row_undo_a_good_one() {
    for (failures, open_for) in [(1, None), (2, Some(secs(30)))] {
        let breaker = Breaker::new("t");
        record(&breaker, 5, Transient);
        let probes = std::iter::once(Success).chain(vec![Transient; failures]);
        for verdict in probes.cycle().take(60) {
            advance(secs(30)).await;
            record(&breaker, 1, verdict);
        }
        assert_eq!(breaker.status().open_for, open_for);
    }
}

#[tokio::test(start_paused = true)]
async fn no_probe_has_outlasted_failures_that_were_never_timed() {
    let breaker = Breaker::new("t");
    let hung = [(); 5].map(|()| breaker.try_acquire().unwrap());
    advance(secs(10)).await;
    hung.into_iter().for_each(|call| call.record(Transient));
    advance(secs(1)).await;
    let _probes = [(); 3].map(|()| breaker.try_acquire().unwrap());
    advance(secs(5)).await;
    let _paced_probe = breaker.try_acquire().unwrap();
    assert!(breaker.try_acquire().is_err());
}
