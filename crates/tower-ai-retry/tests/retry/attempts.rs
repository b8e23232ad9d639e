//! What is retried, and what the caller gets in the end.

use std::future::ready;
use std::io::{self, ErrorKind};

use tower::util::MapErrLayer;
use tower::{Layer, ServiceExt, service_fn};
use tower_ai_retry::Verdict::{self, Throttled, Transient};
use tower_ai_retry::{Backoff, BoxError, DynError, Outcome, Report, on_error};

use crate::script::{DOWN, OK, Script, Step, throttled};
use crate::{exact, retry, secs, timed};

#[tokio::test(start_paused = true)]
async fn the_first_success_is_returned() {
    for (steps, calls, took) in [(vec![OK], 1, 0), (vec![DOWN, DOWN, OK], 3, 3)] {
        let (result, elapsed) = timed(Script::new(steps).through(retry(exact()))).await;
        assert_eq!((result.unwrap(), elapsed), (calls, secs(took)));
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_error_comes_with_every_attempt_and_no_sleep_after_it() {
    let script = Script::new([DOWN, throttled(secs(7)), DOWN]);
    let (result, elapsed) = timed(script.through(retry(exact()))).await;
    let error = result.unwrap_err();
    assert_eq!((&*error.to_string(), elapsed), ("call 3", secs(8)));

    let attempts = error.attempts().iter();
    let attempts = attempts.map(|a| (a.verdict, a.waited, a.retry_after, a.error.as_deref()));
    assert_eq!(
        attempts.collect::<Vec<_>>(),
        [
            (Transient, secs(0), None, Some("call 1")),
            (Throttled, secs(1), Some(secs(7)), Some("call 2")),
            (Transient, secs(7), None, Some("call 3")),
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn what_cannot_get_better_is_tried_once_with_no_sleep() {
    for outcome in [
        // As a 429 that says the month's quota is spent.
        Outcome::new(Verdict::Unusable).with_retry_after(secs(1)),
        Verdict::Unfit.into(),
        Verdict::Invalid.into(),
        Outcome::new(Transient).with_retryable(false),
    ] {
        let script = Script::new([Step::new(outcome), OK]);
        let (result, elapsed) = timed(script.through(retry(exact()))).await;
        assert_eq!(result.unwrap_err().verdict(), outcome.verdict());
        assert_eq!((script.calls(), elapsed), (1, secs(0)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_judged_a_failure_is_retried_and_the_last_one_is_returned() {
    let from_fifth = |result: Result<&usize, &DynError>| match result {
        Ok(5..) => Verdict::Success,
        _ => Transient,
    };
    let (script, layer) = (Script::new([OK]), retry(exact()).classifier(from_fifth));
    assert_eq!(script.through(&layer).await.unwrap(), 3);
    assert_eq!(script.through(&layer).await.unwrap(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_rule_narrows_what_is_retried() {
    let rule = exact()
        .max_attempts(9)
        .retry_if(|outcome, error| outcome.is_fault() && error.unwrap().to_string() != "call 2");
    for (step, calls) in [(DOWN, 2), (throttled(secs(1)), 1)] {
        let script = Script::new([step]);
        script.through(retry(rule.clone())).await.unwrap_err();
        assert_eq!(script.calls(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_works_without_tower_and_gives_back_the_callers_own_error() {
    let policy = exact().max_attempts(9).build().unwrap();
    let classifier = on_error(|error: &io::Error| match error.kind() {
        ErrorKind::NotFound => Outcome::new(Verdict::Invalid).with_retryable(true),
        ErrorKind::InvalidInput => Verdict::Invalid.into(),
        _ => Transient.into(),
    });
    let mut kinds = [
        ErrorKind::TimedOut,
        ErrorKind::NotFound,
        ErrorKind::InvalidInput,
    ]
    .into_iter();
    let attempt = || ready(Err::<(), _>(io::Error::from(kinds.next().unwrap())));
    let (result, elapsed) = timed(policy.run_with(classifier, attempt)).await;
    let error: io::Error = result.unwrap_err().downcast().unwrap();
    assert_eq!((error.kind(), elapsed), (ErrorKind::InvalidInput, secs(3)));
    assert_eq!(policy.run(|| ready(io::Result::Ok(7))).await.unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn nested_layers_do_not_multiply_attempts() {
    let script = Script::new([DOWN]);
    let foreign = MapErrLayer::new(BoxError::from);
    let layers = (retry(exact()), foreign, retry(exact()));
    let error = script.through(layers).await.unwrap_err();
    assert_eq!((script.calls(), error.attempts().len()), (3, 3));
}

#[tokio::test(start_paused = true)]
async fn an_outer_layer_takes_over_only_what_an_inner_one_never_retried() {
    let faults_only = || retry(exact().retry_if(|outcome, _| outcome.is_fault()));
    let busy = throttled(secs(1));
    for (steps, calls) in [(vec![busy], 3), (vec![DOWN, busy], 2)] {
        let script = Script::new(steps);
        let layers = (retry(exact()), faults_only());
        let error = script.through(layers).await.unwrap_err();
        assert_eq!((script.calls(), error.attempts().len()), (calls, calls));
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_called_from_a_retried_handler_retries_and_the_handler_adds_none() {
    let upstream = Script::new([DOWN, DOWN, DOWN, DOWN, OK]);
    let client = retry(exact()).layer(upstream.clone());
    let handler = service_fn(|()| async {
        let reply = client.clone().oneshot(()).await;
        reply.map_err(|_| "the handler failed")
    });
    let server = retry(exact()).layer(handler);
    server.oneshot(()).await.unwrap_err();
    assert_eq!(upstream.times(), [0, 1, 3].map(secs));
}

#[tokio::test(start_paused = true)]
async fn an_error_counts_as_sent_if_any_attempt_was() {
    let refused = Step::new(Outcome::new(Transient).unsent());
    for (steps, sent) in [([refused, refused], false), ([DOWN, refused], true)] {
        let error = Script::new(steps).through(retry(exact())).await;
        assert_eq!(error.unwrap_err().outcome().was_sent(), sent);
    }
}

#[tokio::test(start_paused = true)]
async fn a_report_keeps_only_the_latest_attempts() {
    let builder = exact().max_attempts(200).no_budget();
    let layer = retry(builder.backoff(Backoff::constant(secs(0))));
    let error = Script::new([DOWN]).through(layer).await.unwrap_err();
    assert_eq!(error.attempts().len(), Report::MAX_ATTEMPTS);
    assert_eq!(error.attempts()[0].error.as_deref(), Some("call 73"));
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_hangs_up_during_the_backoff_causes_no_more_calls() {
    let script = Script::new([DOWN]);
    let call = tokio::time::timeout(secs(2), script.through(retry(exact())));
    call.await.unwrap_err();
    tokio::time::sleep(secs(60)).await;
    assert_eq!(script.times(), [0, 1].map(secs));
}
