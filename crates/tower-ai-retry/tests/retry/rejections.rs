//! Refusals by a breaker or limiter beneath the retry.

use tower_ai_retry::Rejection::{CircuitOpen, QueueFull, QuotaSpent};
use tower_ai_retry::{Backoff, DynError, Verdict};

use crate::script::{DOWN, OK, Script, rejected, throttled};
use crate::{MS, exact, retry, secs, timed};

#[tokio::test(start_paused = true)]
async fn an_open_circuit_or_a_full_queue_fails_at_once() {
    for (rejection, builder) in [
        (CircuitOpen, exact()),
        (QueueFull, exact().wait_for_open_circuit()),
    ] {
        let script = Script::new([rejected(rejection, secs(5)), OK]);
        let (result, elapsed) = timed(script.through(retry(builder))).await;
        let rejected = result.unwrap_err().rejection();
        assert_eq!((rejected, elapsed), (Some(rejection), secs(0)));
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_quota_or_if_asked_a_circuit_spends_no_attempt_and_no_budget() {
    for (rejection, builder) in [
        (QuotaSpent, exact()),
        (CircuitOpen, exact().wait_for_open_circuit()),
    ] {
        let refusal = rejected(rejection, secs(5));
        let script = Script::new([refusal, refusal, OK]);
        let layer = retry(builder.max_attempts(1).budget(0.0, 0));
        script.through(layer).await.unwrap();
        assert_eq!(script.times(), [0, 5, 10].map(secs));
    }
}

#[tokio::test(start_paused = true)]
async fn rejections_between_failures_do_not_lengthen_the_backoff() {
    let spent = rejected(QuotaSpent, None);
    let script = Script::new([spent, spent, DOWN, spent, DOWN]);
    let error = script.through(retry(exact())).await.unwrap_err();
    assert_eq!(script.times(), [0, 1, 2, 3, 4, 6].map(secs));
    assert_eq!(error.attempts().len(), 6);
}

#[tokio::test(start_paused = true)]
async fn endless_rejections_end_at_max_wait_even_with_no_backoff_and_in_nested_layers() {
    let builder = exact().backoff(Backoff::constant(secs(0)));
    let layer = retry(builder.max_wait(MS * 50));
    let script = Script::new([rejected(QuotaSpent, secs(0))]);
    let (result, elapsed) = timed(script.through((&layer, &layer))).await;
    assert_eq!(result.unwrap_err().rejection(), Some(QuotaSpent));
    assert_eq!((script.calls(), elapsed), (51, MS * 50));
}

#[tokio::test(start_paused = true)]
async fn a_circuit_that_opens_midway_leaves_the_caller_the_real_error_and_when_to_return() {
    let script = Script::new([DOWN, rejected(CircuitOpen, secs(30)).after(MS)]);
    let layers = (retry(exact().wait_for_open_circuit()), retry(exact()));
    let error = script.through(layers).await.unwrap_err();
    assert_eq!(error.to_string(), "call 1");
    assert_eq!(error.retry_after(), Some(secs(30)));
    let verdicts: Vec<_> = error.attempts().iter().map(|a| a.verdict).collect();
    assert_eq!(verdicts, [Verdict::Transient, Verdict::Rejected]);
}

#[tokio::test(start_paused = true)]
async fn a_hint_that_was_waited_out_is_not_given_again() {
    let script = Script::new([throttled(secs(40)), rejected(CircuitOpen, secs(5))]);
    let error = script.through(retry(exact())).await.unwrap_err();
    assert_eq!(error.verdict(), Verdict::Throttled);
    assert_eq!(error.retry_after(), Some(secs(5)));
}

#[tokio::test(start_paused = true)]
async fn a_reply_let_go_for_an_attempt_that_is_rejected_late_still_gives_the_verdict() {
    let busy = |_: Result<&usize, &DynError>| Verdict::Throttled;
    let script = Script::new([OK, rejected(QueueFull, None).after(secs(5))]);
    let result = script.through(retry(exact()).classifier(busy)).await;
    let error = result.unwrap_err();
    assert_eq!(error.verdict(), Verdict::Throttled);
    assert_eq!(error.attempts().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_last_real_reply_outlasts_the_rejections_after_it() {
    let never_good = |_: Result<&usize, &DynError>| Verdict::Transient;
    let script = Script::new([OK, OK, rejected(QuotaSpent, secs(20))]);
    let layer = retry(exact()).classifier(never_good);
    assert_eq!(script.through(layer).await.unwrap(), 2);
    assert_eq!(script.times(), [0, 1, 3, 23, 43].map(secs));
}
