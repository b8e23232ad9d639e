use tokio::time::{Instant, advance};
use tower_ai_breaker::Verdict::{self, Success, Transient};
use tower_ai_breaker::{Breaker, Cause, Outcome, State, Window};

use crate::{MS, record, secs};

fn cause(breaker: &Breaker) -> Cause {
    breaker.status().history.last().unwrap().cause
}

#[tokio::test(start_paused = true)]
async fn opens_at_five_failures_in_a_row_and_says_when_to_come_back() {
    let breaker = Breaker::builder("orders-db")
        .open_for(secs(30))
        .build()
        .unwrap();
    record(&breaker, 4, Transient);
    record(&breaker, 1, Success);
    record(&breaker, 4, Transient);
    assert_eq!(breaker.state(), State::Closed);
    record(&breaker, 1, Transient);
    assert_eq!(cause(&breaker), Cause::ConsecutiveFailures);

    advance(secs(12)).await;
    let error = breaker.try_acquire().unwrap_err();
    assert_eq!(error.retry_after(), Some(secs(18)));
    assert_eq!(
        error.to_string(),
        "the `orders-db` circuit is open; try again in 18.0s"
    );
}

#[tokio::test(start_paused = true)]
async fn neutral_results_neither_count_nor_reset_a_count() {
    let builder = Breaker::builder("t").consecutive_failures(5);
    let breaker = builder.build().unwrap();
    record(&breaker, 4, Transient);
    for verdict in [
        Verdict::Invalid,
        Verdict::Unusable,
        Verdict::Unfit,
        Verdict::Throttled,
        Verdict::Rejected,
    ] {
        record(&breaker, 10, verdict);
    }
    breaker
        .try_acquire()
        .unwrap()
        .record(Outcome::new(Transient).blameless());
    drop(breaker.try_acquire());
    assert_eq!(breaker.state(), State::Closed);
    record(&breaker, 1, Transient);
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn unusable_opens_at_once_if_asked() {
    let breaker = Breaker::builder("t").open_on_unusable().build().unwrap();
    record(&breaker, 1, Verdict::Unusable);
    assert_eq!(cause(&breaker), Cause::Unusable);
}

#[tokio::test(start_paused = true)]
async fn a_long_healthy_past_does_not_delay_a_rate_rule() {
    let breaker = Breaker::builder("t").failure_rate(0.5).build().unwrap();
    record(&breaker, 10_000, Success);
    record(&breaker, 49, Transient);
    assert_eq!(breaker.state(), State::Closed);
    record(&breaker, 1, Transient);
    assert_eq!(cause(&breaker), Cause::FailureRate);
}

#[tokio::test(start_paused = true)]
async fn a_rate_needs_its_minimum_of_calls() {
    let builder = Breaker::builder("t").failure_rate(0.5);
    for (builder, minimum) in [
        (builder.clone(), 20),
        (builder.clone().min_calls(7), 7),
        (builder.window(Window::Calls(4)), 4),
    ] {
        let breaker = builder.build().unwrap();
        record(&breaker, minimum - 1, Transient);
        assert_eq!(breaker.state(), State::Closed);
        record(&breaker, 1, Success);
        assert_eq!(breaker.state(), State::Open);
    }
}

#[tokio::test(start_paused = true)]
async fn a_time_window_forgets_exactly_what_is_older_than_it() {
    for (gap, state) in [(secs(40) - MS, State::Open), (secs(40), State::Closed)] {
        let window = Window::Time(secs(100));
        let breaker = Breaker::builder("t")
            .failure_rate(1.0)
            .window(window)
            .min_calls(4)
            .build()
            .unwrap();
        record(&breaker, 2, Transient);
        advance(secs(60)).await;
        record(&breaker, 1, Transient);
        advance(gap).await;
        record(&breaker, 1, Transient);
        assert_eq!(breaker.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_time_window_slides_in_steps_of_one_percent() {
    for (gap, state) in [(secs(1) - MS, State::Closed), (secs(1), State::Open)] {
        let window = Window::Time(secs(100));
        let breaker = Breaker::builder("t")
            .failure_rate(1.0)
            .window(window)
            .min_calls(2)
            .build()
            .unwrap();
        record(&breaker, 1, Success);
        advance(gap).await;
        record(&breaker, 1, Transient);
        advance(secs(100) - gap).await;
        record(&breaker, 1, Transient);
        assert_eq!(breaker.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn slow_calls_open_the_circuit_even_when_dropped() {
    let breaker = Breaker::builder("t")
        .slow_call_rate(0.75, secs(2))
        .min_calls(4)
        .build()
        .unwrap();
    let [quick, dropped_early, slow, failed, invalid, dropped_late] =
        std::array::from_fn(|_| breaker.try_acquire().unwrap());
    advance(secs(2) - MS).await;
    quick.record(Success);
    drop(dropped_early);
    advance(MS).await;
    slow.record(Success);
    failed.record(Transient);
    invalid.record(Verdict::Invalid);
    assert_eq!(breaker.state(), State::Closed);
    drop(dropped_late);
    assert_eq!(cause(&breaker), Cause::SlowCallRate);
}

#[tokio::test(start_paused = true)]
async fn slow_calls_leave_the_window() {
    let builder = Breaker::builder("t")
        .slow_call_rate(1.0, secs(2))
        .window(Window::Calls(2));
    let breaker = builder.build().unwrap();
    for (took, state) in [
        (2, State::Closed),
        (0, State::Closed),
        (2, State::Closed),
        (2, State::Open),
    ] {
        let permit = breaker.try_acquire().unwrap();
        advance(secs(took)).await;
        permit.record(Success);
        assert_eq!(breaker.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn status_counts_every_ending() {
    let breaker = Breaker::builder("t").open_for(secs(30)).build().unwrap();
    record(&breaker, 1, Transient);
    record(&breaker, 3, Success);
    let status = breaker.status();
    assert_eq!(
        (status.consecutive_successes, status.consecutive_failures),
        (3, 0)
    );

    record(&breaker, 2, Verdict::Invalid);
    record(&breaker, 5, Transient);
    let failed_at = Instant::now();
    advance(secs(1)).await;
    breaker.try_acquire().unwrap_err();
    let status = breaker.status();
    assert_eq!(
        (
            status.total,
            status.succeeded,
            status.failed,
            status.rejected
        ),
        (12, 3, 6, 1)
    );
    assert_eq!(
        (status.consecutive_successes, status.consecutive_failures),
        (0, 5)
    );
    assert_eq!(
        (status.last_failure, status.open_for),
        (Some(failed_at), Some(secs(29)))
    );
}

#[tokio::test(start_paused = true)]
async fn a_circuit_that_closes_starts_with_an_empty_window() {
    let breaker = Breaker::builder("t").failure_rate(0.5).build().unwrap();
    record(&breaker, 20, Transient);
    advance(secs(30)).await;
    record(&breaker, 2, Success);
    record(&breaker, 19, Transient);
    assert_eq!(breaker.state(), State::Closed);
    record(&breaker, 1, Transient);
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_outlasts_a_time_window_is_judged_with_those_begun_beside_it() {
    let builder = Breaker::builder("t").window(Window::Time(secs(10)));
    let breaker = builder.failure_rate(1.0).min_calls(4).build().unwrap();
    record(&breaker, 2, Transient);
    let slow = breaker.try_acquire().unwrap();
    record(&breaker, 1, Transient);
    advance(secs(60)).await;
    record(&breaker, 1, Success);
    assert_eq!(breaker.state(), State::Closed);
    slow.record(Transient);
    assert_eq!(breaker.state(), State::Open);
}
