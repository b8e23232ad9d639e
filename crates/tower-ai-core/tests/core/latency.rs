//! Learned latency, and when a service is silent.

use std::future::ready;
use std::time::Duration;

use tokio::time::{Instant, advance};
use tower::{Layer, Service, service_fn};
use tower_ai_core::Verdict::{self, Invalid, Success, Transient};
use tower_ai_core::latency::{Latency, LatencyLayer};

use crate::{failure, secs};

const MS: Duration = Duration::from_millis(1);

/// Begins a call, which ends in `verdict` when it is awaited and is given up on when it is dropped.
fn begin(latency: &Latency, verdict: Verdict) -> impl Future<Output = ()> + use<> {
    let service = service_fn(move |()| match verdict {
        Success => ready(Ok(())),
        _ => ready(Err(failure(verdict))),
    });
    let call = LatencyLayer::new(latency.clone()).layer(service).call(());
    async { drop(call.await) }
}

fn hang(latency: &Latency, calls: usize) -> Vec<impl Future<Output = ()> + use<>> {
    (0..calls).map(|_| begin(latency, Success)).collect()
}

async fn end_after(latency: &Latency, calls: usize, verdict: Verdict, time: Duration) {
    let calls = Vec::from_iter((0..calls).map(|_| begin(latency, verdict)));
    advance(time).await;
    for call in calls {
        call.await;
    }
}

async fn taught(answers: usize, time: Duration) -> Latency {
    let latency = Latency::new();
    end_after(&latency, answers, Success, time).await;
    latency
}

#[track_caller]
fn assert_quantile(latency: &Latency, share: f64, time: Duration) {
    let found = latency.quantile(share).unwrap();
    let allowed = time..time.mul_f64(1.091);
    assert!(allowed.contains(&found), "{found:?} for {time:?}");
}

#[track_caller]
fn assert_chance(latency: &Latency, expected: f64) {
    let found = latency.silence().unwrap().chance;
    assert!((found / expected - 1.0).abs() < 1e-9, "{found} {expected}");
}

#[tokio::test(start_paused = true)]
async fn a_quantile_is_rounded_up_by_at_most_nine_percent() {
    assert_eq!(Latency::new().quantile(0.5), None);
    for time in [MS, 37 * MS, secs(4), secs(90), secs(24 * 3600)] {
        assert_quantile(&taught(1, time).await, 0.5, time);
    }
    let latency = taught(90, secs(1)).await;
    end_after(&latency, 10, Success, secs(20)).await;
    for (share, seconds) in [(0.0, 1), (0.9, 1), (0.901, 20), (1.0, 20), (7.0, 20)] {
        assert_quantile(&latency, share, secs(seconds));
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_last_256_answers_are_remembered() {
    let latency = taught(300, secs(20)).await;
    end_after(&latency, 255, Success, secs(1)).await;
    end_after(&latency, 10, Transient, secs(1)).await;
    assert_quantile(&latency, 0.99, secs(1));
    assert_quantile(&latency, 1.0, secs(20));
    end_after(&latency, 1, Success, secs(1)).await;
    assert_quantile(&latency, 1.0, secs(1));
    assert_eq!(latency.last_answered().unwrap().elapsed(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn silence_takes_twenty_answers_three_calls_and_a_second() {
    for (answers, calls, waited, is_silent) in [
        (19, 50, secs(60), false),
        (20, 50, secs(60), true),
        (1000, 2, secs(3600), false),
        (1000, 3, secs(1), true),
        (1000, 50, secs(1) - MS, false),
    ] {
        let latency = taught(answers, 10 * MS).await;
        let _waiting = hang(&latency, calls);
        advance(waited).await;
        let case = format!("{answers} {calls} {waited:?}");
        assert_eq!(latency.silence().is_some(), is_silent, "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_doubles_is_not_silence() {
    let latency = taught(256, secs(4)).await;
    let _waiting = hang(&latency, 500);
    advance(secs(8)).await;
    assert_eq!(latency.silence(), None);
    advance(secs(1)).await;
    assert!(latency.silence().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_given_up_on_counts_for_as_long_as_it_waited() {
    let latency = taught(256, secs(4)).await;
    for waited in [1, 1, 1, 1, 15, 3600] {
        let _impatient = hang(&latency, 1);
        advance(secs(waited)).await;
    }
    assert_eq!(latency.silence(), None);
    let impatient = hang(&latency, 1);
    advance(secs(15)).await;
    drop(impatient);
    let silence = latency.silence().unwrap();
    assert_eq!((silence.calls, silence.longest_wait), (7, secs(3600)));
    assert_chance(&latency, 257_f64.powi(-3));
}

#[tokio::test(start_paused = true)]
async fn the_share_of_quicker_answers_is_taken_two_standard_errors_low() {
    let latency = taught(128, secs(1)).await;
    end_after(&latency, 128, Success, secs(100)).await;
    let _waiting = hang(&latency, 30);
    advance(secs(10)).await;
    // Half of 256 has a standard error of 8.
    assert_chance(&latency, (1.0_f64 - (128.0 - 16.0) / 257.0).powi(30));
}

#[tokio::test(start_paused = true)]
async fn older_calls_that_still_run_count_as_slow_answers() {
    let latency = Latency::new();
    let _older = hang(&latency, 128);
    end_after(&latency, 5, Transient, MS).await;
    drop(hang(&latency, 5));
    end_after(&latency, 128, Success, secs(1)).await;
    let _waiting = hang(&latency, 30);
    advance(secs(10)).await;
    assert_chance(&latency, (1.0_f64 - (128.0 - 16.0) / 257.0).powi(30));
}

#[tokio::test(start_paused = true)]
async fn an_answer_clears_the_calls_begun_before_it_at_once_and_no_others() {
    let latency = taught(256, secs(1)).await;
    let mut waiting = hang(&latency, 30);
    advance(secs(10)).await;
    assert_eq!(latency.silence().unwrap().calls, 30);
    waiting.remove(4).await;
    assert_eq!(latency.silence().unwrap().calls, 25);
    waiting.remove(0).await;
    assert_eq!(latency.silence().unwrap().calls, 25);
    waiting.pop().unwrap().await;
    assert_eq!(latency.silence(), None);
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_evidence_only_if_it_was_slow_to_come_and_a_refusal_never_is() {
    for (verdict, took, is_silent) in [
        (Transient, secs(1), true),
        (Transient, secs(1) - MS, false),
        (Invalid, secs(60), false),
    ] {
        let latency = taught(256, 10 * MS).await;
        end_after(&latency, 10, verdict, took).await;
        advance(secs(60)).await;
        assert_eq!(latency.silence().is_some(), is_silent, "{verdict} {took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_silence_keeps_the_time_that_it_was_found_until_it_is_forgotten() {
    let latency = taught(256, secs(1)).await;
    let _waiting = hang(&latency, 3);
    advance(secs(10)).await;
    let found = Instant::now();
    for waited in [10, 11] {
        let silence = latency.silence().unwrap();
        assert_eq!((silence.found, silence.longest_wait), (found, secs(waited)));
        advance(secs(1)).await;
    }
    latency.forget_silence();
    assert_eq!(latency.silence(), None);
}

#[tokio::test(start_paused = true)]
async fn the_evidence_is_bounded_however_many_calls_wait() {
    let latency = taught(256, secs(1)).await;
    let _waiting = hang(&latency, 10_000);
    advance(secs(10)).await;
    assert!(latency.silence().unwrap().calls < 5000);
}
