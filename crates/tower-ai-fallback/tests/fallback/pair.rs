use futures_util::FutureExt;
use tokio::time::timeout;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_ai_fallback::{BoxError, FallbackLayer, Verdict};

use crate::support::{Dead, Mock, ask, faults, hinted, secs, story};

#[tokio::test]
async fn the_second_service_is_asked_only_while_the_first_fails() {
    let (a, b) = (Mock::new("a"), Mock::new("b"));
    let pair = FallbackLayer::new(b.clone()).layer(a.clone());
    assert_eq!(ask(&pair, ()).await.unwrap(), "a");
    a.fail(Verdict::Transient);
    assert_eq!(ask(&pair, ()).await.unwrap(), "b");
    a.heal();
    assert_eq!(ask(&pair, ()).await.unwrap(), "a");
    assert_eq!(b.calls().len(), 1);
}

#[tokio::test]
async fn a_malformed_request_goes_no_further() {
    let (a, b) = (Mock::failing("a", Verdict::Invalid), Mock::new("b"));
    let pair = FallbackLayer::new(b.clone()).classifier(faults()).layer(a);
    let error = ask(&pair, ()).await.unwrap_err();
    assert_eq!(error.verdict(), Verdict::Invalid);
    assert!(b.calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn two_failures_make_one_error() {
    let a = Mock::failing("a", hinted(Verdict::Throttled, 9));
    let b = Mock::failing("b", Verdict::Unusable);
    let pair = FallbackLayer::new(b).classifier(faults()).layer(a);
    let error = ask(&pair, ()).await.unwrap_err();
    let attempts = story(error.attempts());
    assert_eq!(attempts, "primary throttled, fallback unusable");
    assert_eq!(error.verdict(), Verdict::Throttled);
    assert_eq!(error.retry_after(), Some(secs(9)));
}

#[tokio::test]
async fn a_dead_second_service_fails_the_call_and_not_the_pair() {
    let a = Mock::failing("a", Verdict::Transient);
    let mut pair = FallbackLayer::new(Dead).layer(a.clone());
    let error = (&mut pair).oneshot(()).await.unwrap_err();
    assert!(error.to_string().ends_with("dead broke"), "{error}");
    a.heal();
    assert_eq!(pair.oneshot(()).await.unwrap(), "a");
}

#[tokio::test(start_paused = true)]
async fn the_first_services_backpressure_is_passed_on() {
    let (a, b) = (Mock::new("a"), Mock::new("b"));
    let mut pair = FallbackLayer::new(b).layer(ConcurrencyLimit::new(a, 1));
    let call = ServiceExt::<()>::ready(&mut pair).await.unwrap().call(());
    assert!(ServiceExt::<()>::ready(&mut pair).now_or_never().is_none());
    drop(call);
    assert_eq!(pair.oneshot(()).await.unwrap(), "a");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_the_second_service_holds_nothing_of_the_first() {
    let (a, b) = (Mock::failing("a", Verdict::Transient), Mock::new("b"));
    b.take(secs(10));
    let [first, second] = [&a, &b].map(|mock| ConcurrencyLimit::new(mock.clone(), 1));
    let pair = FallbackLayer::new(second).layer(first);
    let abandoned = timeout(secs(3), ask(&pair, ()));
    let (abandoned, answer) = tokio::join!(biased; abandoned, ask(&pair, ()));
    assert!(abandoned.is_err());
    assert_eq!(answer.unwrap(), "b");
    assert_eq!((a.calls(), b.calls()), (vec![0, 0], vec![0, 3]));
}

#[tokio::test]
async fn a_pair_of_services_that_fail_with_box_error_can_be_spawned() {
    let service = |result: Result<u8, &'static str>| {
        service_fn(move |()| async move { result.map_err(BoxError::from) }).boxed_clone()
    };
    let mut pair = FallbackLayer::new(service(Ok(2))).layer(service(Err("down")));
    let task = tokio::spawn(async move { pair.ready().await?.call(()).await });
    assert_eq!(task.await.unwrap().unwrap(), 2);
}
