use tower::Layer;
use tower_ai_fallback::{AnswerLayer, DynError, Error, Verdict};

use crate::support::{Fault, Mock, ask, chain, faults};

#[tokio::test]
async fn it_stands_in_for_every_failure_but_the_callers_own() {
    let mock = Mock::new("live");
    let layer = AnswerLayer::new(|(): &(), _: &Error| Some("static"));
    let service = layer.classifier(faults()).layer(chain(&[&mock]));
    assert_eq!(ask(&service, ()).await.unwrap(), "live");
    for verdict in [
        Verdict::Transient,
        Verdict::Throttled,
        Verdict::Unusable,
        Verdict::Unfit,
        Verdict::Rejected,
    ] {
        mock.fail(verdict);
        assert_eq!(ask(&service, ()).await.unwrap(), "static", "{verdict}");
    }
    mock.fail(Verdict::Invalid);
    let error = ask(&service, ()).await.unwrap_err();
    assert_eq!(error.verdict(), Verdict::Invalid);
}

#[tokio::test]
async fn it_is_computed_from_the_request_and_the_error_and_may_decline() {
    let answer = |wants_one: &bool, error: &Error| {
        let Fault(name, _) = error.downcast_ref()?;
        wants_one.then_some(*name)
    };
    let service = AnswerLayer::new(answer).layer(Mock::failing("db", Verdict::Transient));
    assert_eq!(ask(&service, true).await.unwrap(), "db");
    let error = ask(&service, false).await.unwrap_err();
    assert_eq!(error.downcast::<Fault>().unwrap().0, "db");
}

#[tokio::test]
async fn a_failed_reply_is_replaced_or_else_passed_on_as_it_is() {
    let service = AnswerLayer::new(|wants_one: &bool, _: &Error| wants_one.then_some("static"))
        .classifier(|_: Result<&&str, &DynError>| Verdict::Transient)
        .layer(Mock::new("garbled"));
    assert_eq!(ask(&service, true).await.unwrap(), "static");
    assert_eq!(ask(&service, false).await.unwrap(), "garbled");
}
