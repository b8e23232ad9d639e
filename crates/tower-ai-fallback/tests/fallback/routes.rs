//! A preferred member, and what a request that is sent again remembers.

use futures_util::FutureExt;
use tokio::time::advance;
use tower::limit::ConcurrencyLimit;
use tower_ai_core::Context;
use tower_ai_fallback::{Chain, Outcome, Rejection, Route, Verdict};

use crate::support::{Mock, ask, ask_in, hinted, members, secs, story};

fn routed(mocks: &[&Mock]) -> Chain<Route, &'static str> {
    let builder = members(mocks).route(|route: &Route| Some(route.clone()));
    builder.build().unwrap()
}

#[tokio::test]
async fn a_preferred_member_goes_first_for_that_request_alone() {
    let mocks = ["a", "b", "c"].map(Mock::new);
    let chain = routed(&mocks.each_ref());
    assert_eq!(ask(&chain, Route::prefer("c")).await.unwrap(), "c");
    assert_eq!(ask(&chain, Route::new()).await.unwrap(), "a");
    assert_eq!(ask(&chain, Route::prefer("unknown")).await.unwrap(), "a");

    mocks.iter().for_each(|mock| mock.fail(Verdict::Unfit));
    let error = ask(&chain, Route::prefer("c")).await.unwrap_err();
    assert_eq!(story(error.attempts()), "c unfit, a unfit, b unfit");
}

#[tokio::test]
async fn invalid_ends_the_chain_when_the_preferred_member_says_it() {
    let (a, b) = (Mock::new("a"), Mock::failing("b", Verdict::Invalid));
    let error = ask(&routed(&[&a, &b]), Route::prefer("b")).await;
    assert_eq!(error.unwrap_err().verdict(), Verdict::Invalid);
    assert!(a.calls().is_empty());
}

#[tokio::test]
async fn a_member_that_can_never_take_the_request_is_not_asked_again_but_is_listed() {
    for verdict in [Verdict::Unusable, Verdict::Unfit] {
        let a = Mock::failing("a", verdict);
        let b = Mock::failing("b", Verdict::Transient);
        let (chain, route) = (routed(&[&a, &b]), Route::new());
        ask(&chain, route.clone()).await.unwrap_err();
        let error = ask(&chain, route).await.unwrap_err();
        assert_eq!((a.calls().len(), b.calls().len()), (1, 2));
        assert!(error.to_string().contains("a broke"), "{error}");

        a.heal();
        assert_eq!(ask(&chain, Route::new()).await.unwrap(), "a");
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_gave_a_hint_is_not_asked_again_before_its_time() {
    let a = Mock::failing("a", hinted(Verdict::Throttled, 20));
    let (chain, route) = (routed(&[&a]), Route::new());
    ask(&chain, route.clone()).await.unwrap_err();
    a.heal();
    advance(secs(19)).await;
    let error = ask(&chain, route.clone()).await.unwrap_err();
    assert_eq!(error.retry_after(), Some(secs(1)));
    advance(secs(1)).await;
    assert_eq!(ask(&chain, route).await.unwrap(), "a");
    assert_eq!(a.calls(), [0, 20]);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_avoids_the_busy_member_until_that_call_is_dropped() {
    let (a, b) = (Mock::new("a"), Mock::new("b"));
    a.take(secs(10));
    let (chain, route) = (routed(&[&a, &b]), Route::new());
    let mut first = Box::pin(ask(&chain, route.clone()));
    assert!((&mut first).now_or_never().is_none());
    assert_eq!(ask(&chain, route.clone()).await.unwrap(), "b");
    drop(first);
    assert_eq!(ask(&chain, route).await.unwrap(), "a");
}

#[tokio::test(start_paused = true)]
async fn a_first_blip_is_left_to_a_retry_and_a_second_waits_for_a_busy_member() {
    let (a, b) = (Mock::failing("a", Verdict::Transient), Mock::new("b"));
    b.take(secs(10));
    let chain = members(&[&a])
        .member("b", ConcurrencyLimit::new(b.clone(), 1))
        .route(|route: &Route| Some(route.clone()))
        .build()
        .unwrap();
    let retried = async {
        let (route, context) = (Route::new(), Context::new().with_retries_left(2));
        let error = ask_in(context, &chain, route.clone()).await.unwrap_err();
        assert_eq!(story(error.attempts()), "a transient, b rejected");
        assert!(error.outcome().is_retryable());
        ask_in(context, &chain, route).await
    };
    let (_, answer) = tokio::join!(biased; ask(&chain, Route::prefer("b")), retried);
    assert_eq!(answer.unwrap(), "b");
    assert_eq!((a.calls(), b.calls()), (vec![0, 0], vec![0, 10]));
}

#[tokio::test(start_paused = true)]
async fn a_busy_member_is_waited_for_when_a_retry_would_not_help_the_one_that_failed() {
    let blip = Outcome::new(Verdict::Transient);
    for (said, retry_follows) in [
        (blip, false),
        (blip.blameless(), true),
        (blip.with_retryable(false), true),
        (hinted(blip, 5), true),
    ] {
        let a = Mock::failing("a", Outcome::rejected(Rejection::QuotaSpent));
        let chain = routed(&[&a, &Mock::failing("b", said)]);
        let context = Context::new().with_retries_left(retry_follows.into());
        let ended = ask_in(context, &chain, Route::new()).now_or_never();
        assert!(ended.is_some());
        assert_eq!(a.calls().len(), 2, "{said:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_retry_above_it_a_chain_makes_its_second_pass() {
    let a = Mock::failing("a", Outcome::rejected(Rejection::QuotaSpent));
    let chain = routed(&[&a, &Mock::failing("b", Verdict::Transient)]);
    ask(&chain, Route::new()).await.unwrap_err();
    assert_eq!(a.calls().len(), 2);
}

#[tokio::test]
async fn a_request_goes_only_to_the_members_that_its_route_allows() {
    let (a, b) = (Mock::new("a"), Mock::new("b"));
    let chain = routed(&[&a, &b]);
    assert_eq!(ask(&chain, Route::new().only(["b"])).await.unwrap(), "b");
    let error = ask(&chain, Route::new().only(["c"])).await.unwrap_err();
    assert_eq!(error.verdict(), Verdict::Invalid);
    assert!(a.calls().is_empty());
}
