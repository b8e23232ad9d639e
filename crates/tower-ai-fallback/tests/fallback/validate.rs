use std::future::ready;
use std::io;

use tower::{Layer, ServiceExt, service_fn};
use tower_ai_fallback::{DynError, Error, Outcome, Usage, ValidateLayer, Verdict, on_result};

#[tokio::test]
async fn only_a_success_is_checked_and_its_usage_is_kept() {
    let classifier = on_result(|result: Result<&u16, &DynError>| match result {
        Ok(200) => Outcome::new(Verdict::Success).with_usage(Usage::new(3, 4)),
        _ => Verdict::Transient.into(),
    });
    let layer = ValidateLayer::new(|_: &u16, _: u16| Err("no use")).classifier(classifier);
    let service = layer.layer(service_fn(|status| ready(io::Result::Ok(status))));
    assert_eq!(service.clone().oneshot(503).await.unwrap(), 503);

    let outcome = service.oneshot(200).await.unwrap_err().outcome();
    assert!(outcome.is_retryable() && !outcome.is_fault());
    assert_eq!(outcome.usage(), Some(Usage::new(3, 4)));
}

#[tokio::test]
async fn a_check_may_choose_the_verdict() {
    let layer = ValidateLayer::new(|_: &(), ()| Err(Error::new(Verdict::Unfit, "no use")));
    let service = layer.layer(service_fn(|()| ready(io::Result::Ok(()))));
    assert_eq!(
        service.oneshot(()).await.unwrap_err().verdict(),
        Verdict::Unfit
    );
}
