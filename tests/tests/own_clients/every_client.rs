//! What holds for each of the four clients.

use std::time::Duration;

use tower_ai::breaker::State;
use tower_ai::ratelimit::{Limiter, Limits, Quota};
use tower_ai::{Rejection, TimedOut, Timeouts, Verdict};
use tower_ai_testkit::{Ending, Reply};

use crate::support::*;

/// Makes each function below a test of one [`Caller`].
macro_rules! test_every_promise {
    ($caller:ty) => {
        test_every_promise!($caller:
            a_retry_sends_the_same_request_again
            a_failure_inside_a_200_is_retried
            a_failure_inside_a_200_that_lasts_reaches_the_caller
            out_of_credit_is_not_retried
            a_lasting_refusal_gets_three_attempts_and_keeps_its_status
            a_providers_wait_is_obeyed
            an_outage_opens_the_circuit
            a_spent_request_quota_rejects
            a_token_quota_is_settled_to_the_stated_usage
            a_stream_is_retried_before_its_first_content
            a_cut_stream_is_an_error_and_a_breaker_failure
            a_stream_that_never_has_content_is_an_error
            the_deadline_ends_a_call_that_hangs
            a_stream_that_falls_silent_is_an_error
            errors_and_debug_show_no_key
        );
    };
    ($caller:ty: $($name:ident)+) => {
        $(#[tokio::test]
        async fn $name() {
            crate::every_client::$name::<$caller>().await;
        })+
    };
}

const DAY: Duration = Duration::from_secs(24 * 3600);

fn overloaded_event() -> Reply {
    Reply::chunks([format!("data: {OVERLOADED}\n\n")], Ending::Clean)
}

pub(crate) async fn a_retry_sends_the_same_request_again<C: Caller>() {
    let scene = Scene::healthy().await;
    scene.mock.push(Reply::status(503)).push(Reply::reset());
    assert_eq!(scene.client::<C>().chat().await.unwrap(), ANSWER);

    let requests = scene.mock.requests();
    assert_eq!((requests.len(), scene.counted()), (3, (1, 2)));
    for request in &requests {
        assert_eq!(request.prompt(), PROMPT);
        assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
        assert!(request.headers.contains_key("content-length"));
        assert_eq!(request.body, requests[0].body);
    }
}

pub(crate) async fn a_failure_inside_a_200_is_retried<C: Caller>() {
    let scene = Scene::healthy().await;
    scene.mock.push(Reply::raw(200, OVERLOADED));
    scene.mock.push(Reply::raw(200, "<h1>Back soon</h1>"));
    assert_eq!(scene.client::<C>().chat().await.unwrap(), ANSWER);
    assert_eq!(scene.counted(), (1, 2));
}

pub(crate) async fn a_failure_inside_a_200_that_lasts_reaches_the_caller<C: Caller>() {
    let scene = Scene::new(Reply::raw(200, OVERLOADED)).await;
    let shown = scene.client::<C>().chat().await.unwrap_err().shown();
    assert!(shown.contains("Overloaded"), "{shown}");
    assert_eq!(scene.counted(), (0, 3));
}

pub(crate) async fn out_of_credit_is_not_retried<C: Caller>() {
    let scene = Scene::new(Reply::out_of_credit()).await;
    let failure = scene.client::<C>().chat().await.unwrap_err();
    assert!(
        matches!(&failure, Failure::Refused(status, words)
            if *status == 429 && words.contains("insufficient_quota")),
        "{failure:?}"
    );
    assert_eq!((scene.mock.calls(), scene.counted()), (1, (0, 0)));
}

/// These are the statuses that async-openai would retry by itself.
pub(crate) async fn a_lasting_refusal_gets_three_attempts_and_keeps_its_status<C: Caller>() {
    for (reply, expected) in [
        (Reply::status(503), 503),
        (Reply::throttled(Duration::from_millis(1)), 429),
    ] {
        let scene = Scene::new(reply).await;
        let failure = scene.client::<C>().chat().await.unwrap_err();
        assert!(
            matches!(failure, Failure::Refused(status, _) if status == expected),
            "{failure:?}"
        );
        assert_eq!(scene.mock.calls(), 3);
    }
}

pub(crate) async fn a_providers_wait_is_obeyed<C: Caller>() {
    let (scene, wait) = (Scene::healthy().await, Duration::from_millis(200));
    scene.mock.push(Reply::throttled(wait));
    assert_eq!(scene.client::<C>().chat().await.unwrap(), ANSWER);
    let requests = scene.mock.requests();
    assert!(requests[1].at - requests[0].at >= wait);
}

pub(crate) async fn an_outage_opens_the_circuit<C: Caller>() {
    let scene = Scene::new(Reply::status(500)).await;
    for _ in 0..5 {
        scene.client::<C>().chat().await.unwrap_err();
    }
    assert_eq!(scene.breaker.state(), State::Open);

    let failure = scene.client::<C>().chat().await.unwrap_err();
    let error = C::layers_error(&failure).unwrap();
    assert_eq!(error.rejection(), Some(Rejection::CircuitOpen));
    assert!(error.retry_after().is_some());
    assert_eq!(
        scene.mock.calls(),
        4 * 3 + 1,
        "a request's retries count once"
    );
}

pub(crate) async fn a_spent_request_quota_rejects<C: Caller>() {
    let mut scene = Scene::healthy().await;
    scene.guard = scene.guard.limiter(Quota::new(2, DAY));
    for _ in 0..2 {
        scene.client::<C>().chat().await.unwrap();
    }
    let failure = scene.client::<C>().chat().await.unwrap_err();
    let rejection = C::layers_error(&failure).unwrap().rejection();
    assert_eq!(rejection, Some(Rejection::QuotaSpent));
    assert_eq!(scene.mock.calls(), 2);
}

pub(crate) async fn a_token_quota_is_settled_to_the_stated_usage<C: Caller>() {
    let mut scene = Scene::new(Reply::text(ANSWER).usage(600, 395)).await;
    let limiter = Limiter::new("mock", Limits::new().tokens(Quota::new(1000, DAY)));
    scene.guard = scene.guard.limiter(limiter.clone());
    scene.client::<C>().chat().await.unwrap();
    assert_eq!(limiter.status().tokens_left, Some(5));

    // The estimate of the next prompt is more than is left.
    let failure = scene.client::<C>().chat().await.unwrap_err();
    let rejection = C::layers_error(&failure).unwrap().rejection();
    assert_eq!(rejection, Some(Rejection::QuotaSpent));
}

pub(crate) async fn a_stream_is_retried_before_its_first_content<C: Caller>() {
    for early_failure in [
        Reply::status(503),
        overloaded_event(),
        Reply::text("Never seen").break_after(0, Ending::Cut),
        Reply::text("Never seen").break_after(0, Ending::Clean),
    ] {
        let (scene, mut text) = (Scene::healthy().await, String::new());
        scene.mock.push(early_failure);
        scene.client::<C>().stream(&mut text).await.unwrap();
        assert_eq!((text.as_str(), scene.counted()), (ANSWER, (1, 1)));
    }
}

async fn breaks_after_two_words<C: Caller>(scene: Scene, ending: Ending) {
    let mut text = String::new();
    scene.mock.push(Reply::text(ANSWER).break_after(2, ending));
    scene.client::<C>().stream(&mut text).await.unwrap_err();
    assert_eq!(text.trim_end(), "At noon");
    assert_eq!((scene.mock.calls(), scene.counted()), (1, (0, 1)));
}

pub(crate) async fn a_cut_stream_is_an_error_and_a_breaker_failure<C: Caller>() {
    for ending in [Ending::Cut, Ending::Clean] {
        breaks_after_two_words::<C>(Scene::healthy().await, ending).await;
    }
}

pub(crate) async fn a_stream_that_falls_silent_is_an_error<C: Caller>() {
    let (mut scene, mut timeouts) = (Scene::healthy().await, Timeouts::default());
    timeouts.idle = Duration::from_millis(200);
    scene.guard = scene.guard.timeouts(timeouts);
    breaks_after_two_words::<C>(scene, Ending::Silent).await;
}

pub(crate) async fn a_stream_that_never_has_content_is_an_error<C: Caller>() {
    let only_the_marker = Reply::chunks(["data: [DONE]\n\n"], Ending::Clean);
    for reply in [overloaded_event(), only_the_marker] {
        let (scene, mut text) = (Scene::new(reply).await, String::new());
        scene.client::<C>().stream(&mut text).await.unwrap_err();
        assert_eq!((text.as_str(), scene.counted()), ("", (0, 3)));
    }
}

pub(crate) async fn the_deadline_ends_a_call_that_hangs<C: Caller>() {
    let mut scene = Scene::new(Reply::hang()).await;
    scene.guard = scene.guard.deadline(Duration::from_millis(100));
    let failure = scene.client::<C>().chat().await.unwrap_err();
    let error = C::layers_error(&failure).unwrap();
    assert!(error.downcast_ref::<TimedOut>().is_some(), "{error}");
    assert!(error.to_string().contains("deadline"), "{error}");
}

pub(crate) async fn errors_and_debug_show_no_key<C: Caller>() {
    let mut scene = Scene::healthy().await;
    scene.server.kill().await;
    // Some relays take the key in the path.
    let client = C::connect(&scene.guard, &format!("{}/{KEY}", scene.server.url()));
    let failure = client.chat().await.unwrap_err();

    let error = C::layers_error(&failure).unwrap();
    assert_eq!(error.verdict(), Verdict::Transient);
    assert_eq!(error.attempts().len(), 3);
    let shown = format!("{} {:?} {:?}", failure.shown(), error.report(), scene.guard);
    assert!(shown.contains("ConnectionRefused"), "{shown}");
    assert!(!shown.contains(KEY) && !shown.contains(PROMPT), "{shown}");
}
