//! Asking a member again within one pass, and telling a retry above what that spent.

use std::time::Duration;

use tokio::time::advance;
use tower::Layer;
use tower_ai_core::{Context, Deadline, OutageWait, Patience, Usage};
use tower_ai_fallback::latency::{Latency, LatencyLayer};
use tower_ai_fallback::{Chain, Error, Outcome, Route, Verdict};

use crate::support::{Mock, ask, ask_in, faults, hinted, secs};

const MS: Duration = Duration::from_millis(1);

/// A chain of `mocks`, whose first has just answered and may be asked again.
async fn warm(mocks: &[&Mock]) -> Chain<(), &'static str> {
    let latency = Latency::new();
    let first = LatencyLayer::new(latency.clone()).classifier(faults());
    let builder = Chain::builder()
        .classifier(faults())
        .route(|()| Some(Route::new()))
        .member(mocks[0].name, first.layer(mocks[0].clone()))
        .repeat_if(latency, |_| true);
    let builder = (mocks[1..].iter()).fold(builder, |it, &mock| it.member(mock.name, mock.clone()));
    let chain = builder.build().unwrap();
    ask(&chain, ()).await.unwrap();
    advance(MS).await;
    chain
}

fn with_retries(retries: u32) -> Context {
    Context::new().with_retries_left(retries)
}

#[tokio::test(start_paused = true)]
async fn only_a_quick_fault_at_a_member_that_answered_lately_is_tried_again() {
    let (fault, now) = (Outcome::from(Verdict::Transient), Duration::ZERO);
    for (outcome, took, idle, retries, calls) in [
        (fault, now, now, 2, 2),
        (fault, now, now, 0, 1),
        (fault, secs(2) - MS, now, 2, 2),
        (fault, secs(2), now, 2, 1),
        (fault, now, secs(300) - 2 * MS, 2, 2),
        (fault, now, secs(300) - MS, 2, 1),
        (hinted(fault, 1), now, now, 2, 1),
        (fault.unsafe_to_repeat(), now, now, 2, 1),
        (Verdict::Throttled.into(), now, now, 2, 1),
    ] {
        let (a, b) = (Mock::new("a"), Mock::new("b"));
        let chain = warm(&[&a, &b]).await;
        a.fail(outcome);
        a.take(took);
        advance(idle).await;
        let _ = ask_in(with_retries(retries), &chain, ()).await;
        let case = (outcome, took, idle, retries);
        assert_eq!(a.calls().len() - 1, calls, "{case:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_try_is_counted_for_the_retry_above_and_needs_a_backup() {
    let backup = Mock::failing("b", Verdict::Transient);
    for (has_backup, repeats) in [(true, 1), (false, 0)] {
        let a = Mock::new("a");
        let chain = warm(&[&a, &backup][..1 + usize::from(has_backup)]).await;
        a.fail(Verdict::Transient);
        let error = ask_in(with_retries(2), &chain, ()).await.unwrap_err();
        assert_eq!(error.report().pass.repeats, repeats);
    }
}

#[tokio::test(start_paused = true)]
async fn unhurried_work_waits_out_one_throttle_within_half_of_its_time() {
    let unhurried = with_retries(2).with_outage_wait(OutageWait::Whole);
    for (context, hint, calls) in [
        (unhurried, 5, 2),
        (unhurried, 50, 2),
        (unhurried, 51, 1),
        (unhurried.with_patience(Patience::Brief), 5, 1),
        (with_retries(2), 5, 1),
    ] {
        let (a, b) = (Mock::new("a"), Mock::new("b"));
        let chain = warm(&[&a, &b]).await;
        a.fail(hinted(Verdict::Throttled, hint));
        let answer = Deadline::after(secs(100)).scope(ask_in(context, &chain, ()));
        assert_eq!(answer.await.unwrap(), "b");
        assert_eq!(a.calls().len() - 1, calls, "{hint}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_free_failure_in_an_outage_is_worth_retrying_for_ten_seconds() {
    let fault = Outcome::from(Verdict::Transient);
    let left = |error: Error| error.report().pass.outage_left;
    for (context, outcome, expected) in [
        (with_retries(2), fault, Some(secs(10))),
        (
            with_retries(2).with_outage_wait(OutageWait::Whole),
            fault,
            Some(secs(10)),
        ),
        (with_retries(2), fault.with_usage(Usage::new(9, 0)), None),
        (with_retries(2), Verdict::Unusable.into(), None),
        (with_retries(2).with_stand_in(true), fault, None),
    ] {
        let a = Mock::new("a");
        let chain = warm(&[&a]).await;
        a.fail(outcome);
        let error = ask_in(context, &chain, ()).await.unwrap_err();
        assert_eq!(left(error), expected, "{outcome:?}");
    }
}
