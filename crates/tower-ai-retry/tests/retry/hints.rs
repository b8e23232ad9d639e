use std::time::Duration;

use futures_util::future::join_all;
use http::{Request, Response};
use tower::{Layer, ServiceExt};
use tower_ai_core::http::Http;
use tower_ai_core::parts::ReadyCall;
use tower_ai_core::{Context, Patience};
use tower_ai_retry::{Backoff, Deadline, DeadlineLayer, Error, RetryPolicy};

use crate::backoff::assert_spread;
use crate::script::{OK, Script, throttled};
use crate::{MS, exact, retry, secs, timed};

/// The times of the calls to a server that always answers so, under a 5 s cap and a 30 s deadline.
async fn calls_to(status: u16, headers: &[(&'static str, &'static str)]) -> Vec<Duration> {
    let script = Script::new([OK]);
    let server = ServiceExt::<Request<()>>::map_response(script.clone(), |_| {
        let response = Response::builder().status(status);
        let response = headers.iter().fold(response, |r, &(k, v)| r.header(k, v));
        response.body(()).unwrap()
    });
    let backoff = Backoff::exponential(secs(1), secs(5));
    let layers = (
        DeadlineLayer::new(secs(30)),
        retry(exact().max_attempts(2).backoff(backoff)).classifier(Http::new()),
    );
    let (result, elapsed) = timed(layers.layer(server).oneshot(Request::new(()))).await;
    assert_eq!(result.unwrap().status(), status);
    assert_eq!(script.times().last(), Some(&elapsed), "no sleep at the end");
    script.times()
}

#[tokio::test(start_paused = true)]
async fn every_header_that_asks_for_twenty_seconds_outranks_the_backoff_cap() {
    let date = ("date", "Tue, 10 Mar 2026 12:00:00 GMT");
    let none_left = ("x-ratelimit-remaining", "0");
    for headers in [
        &[("retry-after", "20")][..],
        &[("retry-after", "19.9991")],
        &[("retry-after-ms", "19999.5"), ("retry-after", "1")],
        &[date, ("retry-after", "Tue, 10 Mar 2026 12:00:20 GMT")],
        &[date, ("retry-after", "Tuesday, 10-Mar-26 12:00:20 GMT")],
        &[date, ("retry-after", "Tue Mar 10 12:00:20 2026")],
        &[
            ("x-ratelimit-remaining-tokens", "0"),
            ("x-ratelimit-reset-tokens", "0m20s"),
        ],
        &[
            date,
            ("anthropic-ratelimit-requests-remaining", "0"),
            ("anthropic-ratelimit-requests-reset", "2026-03-10T12:00:20Z"),
        ],
        &[none_left, ("x-ratelimit-reset", "20")],
        &[date, none_left, ("x-ratelimit-reset", "1773144020")],
        &[date, none_left, ("x-ratelimit-reset", "1773144020000")],
        &[("ratelimit", "\"default\";r=0;t=20")],
    ] {
        let times = calls_to(429, headers).await;
        assert_eq!(times, [0, 20].map(secs), "{headers:?}");
    }
    let times = calls_to(503, &[("retry-after", "20")]).await;
    assert_eq!(times, [0, 20].map(secs));
}

#[tokio::test(start_paused = true)]
async fn a_hint_of_nothing_or_of_nonsense_means_the_backoff() {
    for hint in ["0", "-5", "NaN", "soon", "Tue, 10 Mar 1998 12:00:20 GMT"] {
        let times = calls_to(429, &[("retry-after", hint)]).await;
        assert_eq!(times, [0, 1].map(secs), "{hint}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_asks_for_too_long_or_for_no_retry_is_returned_at_once() {
    for header in [
        ("retry-after", "30"),
        ("retry-after", "3600"),
        ("retry-after", "1e999"),
        ("x-should-retry", "false"),
    ] {
        assert_eq!(calls_to(429, &[header]).await, [secs(0)], "{header:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_never_undercut_a_hint_and_spread_over_a_quarter_more() {
    let step = throttled(secs(20));
    assert_spread(RetryPolicy::builder(), step, (secs(20), secs(25))).await;
}

#[tokio::test(start_paused = true)]
async fn near_the_limit_the_spread_shrinks_so_that_nobody_gives_up() {
    let builder = RetryPolicy::builder().max_wait(secs(22));
    assert_spread(builder, throttled(secs(20)), (secs(20), secs(21))).await;

    let layer = retry(RetryPolicy::builder().no_budget().seed(1));
    let layers = (DeadlineLayer::new(secs(22)), layer);
    let scripts = [(); 100].map(|()| Script::new([throttled(secs(20)), OK.after(secs(1))]));
    let results = join_all(scripts.iter().map(|script| script.through(&layers))).await;
    assert!(results.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_hint_beyond_max_wait_returns_at_once_with_the_hint() {
    for builder in [exact(), RetryPolicy::builder()] {
        let layer = retry(builder);
        let script = Script::new([throttled(secs(60)), OK]);
        script.through(&layer).await.unwrap();
        assert_eq!(script.times(), [0, 60].map(secs));

        for hint in [secs(60) + MS, Duration::MAX] {
            let script = Script::new([throttled(hint), OK]);
            let (result, elapsed) = timed(script.through(&layer)).await;
            let retry_after = result.unwrap_err().retry_after();
            assert_eq!((retry_after, elapsed), (Some(hint), secs(0)));
        }
    }
}

async fn under(deadline: Deadline, hint: Duration) -> (Result<usize, Error>, Duration) {
    let script = Script::new([throttled(hint), OK]);
    timed(deadline.scope(script.through(retry(exact())))).await
}

#[tokio::test(start_paused = true)]
async fn a_hint_is_waited_for_only_if_it_ends_before_the_deadline() {
    let (result, elapsed) = under(Deadline::after(secs(30)), secs(30) - MS).await;
    assert_eq!((result.unwrap(), elapsed), (2, secs(30) - MS));

    let (result, elapsed) = under(Deadline::after(secs(30)), secs(30)).await;
    let retry_after = result.unwrap_err().retry_after();
    assert_eq!((retry_after, elapsed), (Some(secs(30)), secs(0)));
}

#[tokio::test(start_paused = true)]
async fn a_request_with_no_patience_never_sleeps() {
    for (patience, slept) in [(Patience::None, 0), (Patience::Brief, 1)] {
        let service = retry(exact()).layer(Script::new([throttled(secs(1)), OK]));
        let context = Context::new().with_patience(patience);
        let call = context.enter(|| ReadyCall::new(service, ()));
        assert_eq!(timed(call).await.1, secs(slept));
    }
}
