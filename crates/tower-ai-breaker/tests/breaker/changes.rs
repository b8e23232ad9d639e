//! New settings for a breaker that is running.

use tokio::time::advance;
use tower_ai_breaker::{Breaker, Settings, State, Verdict, Window};

use crate::{record, secs};

fn configure(breaker: &Breaker, change: impl FnOnce(&mut Settings)) {
    let mut settings = Settings::default();
    change(&mut settings);
    breaker.configure(&settings).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_run_and_an_open_circuit_outlive_a_change() {
    let breaker = Breaker::builder("db")
        .consecutive_failures(9)
        .build()
        .unwrap();
    record(&breaker, 2, Verdict::Transient);
    configure(&breaker, |it| it.consecutive_failures = Some(3));
    record(&breaker, 1, Verdict::Transient);

    let before = breaker.status();
    configure(&breaker, |it| it.open_for = Some(secs(5)));
    assert_eq!(
        (before.open_for, &before),
        (Some(secs(1) / 2), &breaker.status())
    );
    advance(secs(1) / 2).await;
    record(&breaker, 1, Verdict::Transient);
    assert_eq!(breaker.status().open_for, Some(secs(5)));
}

#[tokio::test(start_paused = true)]
async fn a_new_rate_reads_the_window_that_was_there() {
    let breaker = Breaker::builder("db").failure_rate(0.9).build().unwrap();
    record(&breaker, 15, Verdict::Success);
    record(&breaker, 15, Verdict::Transient);
    configure(&breaker, |it| it.failure_rate = Some(0.5));
    record(&breaker, 1, Verdict::Transient);
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_is_added_counts_only_later_calls() {
    let breaker = Breaker::new("db");
    record(&breaker, 1000, Verdict::Success);
    let earlier = breaker.try_acquire().unwrap();
    configure(&breaker, |it| {
        (it.slow_call_rate, it.slow_after) = (Some(0.5), Some(secs(1)));
        it.window = Some(Window::Calls(2));
    });
    earlier.record(Verdict::Transient);
    record(&breaker, 1, Verdict::Success);
    let slow = breaker.try_acquire().unwrap();
    advance(secs(1)).await;
    assert_eq!(breaker.state(), State::Closed);
    slow.record(Verdict::Success);
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn what_is_no_longer_set_is_unset_again() {
    let breaker = Breaker::builder("db")
        .probe_early(secs(30))
        .build()
        .unwrap();
    configure(&breaker, |it| {
        (it.open_for, it.open_on_unusable) = (Some(secs(30)), Some(true));
    });
    record(&breaker, 1, Verdict::Unusable);
    assert_eq!(breaker.status().open_for, Some(secs(30)));

    breaker.reset();
    configure(&breaker, |_| {});
    record(&breaker, 1, Verdict::Unusable);
    record(&breaker, 5, Verdict::Transient);
    assert!(breaker.status().open_for.unwrap() <= secs(1));
}

#[test]
fn a_mistake_is_named_and_changes_nothing() {
    let (breaker, mut settings) = (Breaker::new("db"), Settings::default());
    (settings.consecutive_failures, settings.slow_after) = (Some(1), Some(secs(1)));
    assert_eq!(
        breaker.configure(&settings).unwrap_err().setting(),
        "slow_call_rate"
    );
    record(&breaker, 4, Verdict::Transient);
    assert_eq!(breaker.state(), State::Closed);
}
