//! Failures that may be one caller's own doing.

use tower_ai_breaker::Verdict::{Success, Transient, Unusable};
use tower_ai_breaker::{Breaker, State, Verdict};
use tower_ai_core::Context;

use crate::record;

const X: u64 = 1;
const Y: u64 = 2;

fn after(breaker: &Breaker, caller: u64, times: u32, verdict: Verdict) -> State {
    (Context::new().with_caller(caller)).enter(|| record(breaker, times, verdict));
    breaker.state()
}

#[tokio::test(start_paused = true)]
async fn one_callers_failures_count_once_until_another_fails() {
    let breaker = Breaker::new("t");
    assert_eq!(after(&breaker, X, 50, Transient), State::Closed);
    assert_eq!(after(&breaker, Y, 3, Transient), State::Closed);
    assert_eq!(after(&breaker, Y, 1, Transient), State::Open);
}

#[tokio::test(start_paused = true)]
async fn a_success_ends_the_agreement_of_two_callers() {
    let breaker = Breaker::new("t");
    after(&breaker, Y, 1, Transient);
    after(&breaker, X, 1, Transient);
    after(&breaker, Y, 1, Success);
    assert_eq!(after(&breaker, X, 50, Transient), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_set_rule_counts_every_failure() {
    let breaker = Breaker::builder("t").consecutive_failures(5);
    assert_eq!(
        after(&breaker.build().unwrap(), X, 5, Transient),
        State::Open
    );
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_the_key_opens_the_circuit_once_a_second_caller_gets_one() {
    let breaker = Breaker::builder("t").open_on_unusable().build().unwrap();
    assert_eq!(after(&breaker, X, 2, Unusable), State::Closed);
    assert_eq!(after(&breaker, Y, 1, Transient), State::Closed);
    assert_eq!(after(&breaker, Y, 1, Unusable), State::Open);
}
