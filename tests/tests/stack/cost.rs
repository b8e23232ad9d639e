use tower_ai::{ChatRequest, Client, ClientBuilder, Price, Verdict};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{pair, provider, secs, story};

/// The worst case of a request is $0.10 at `a` and $0.01 at `b`.
fn priced(a: &MockProvider, b: &MockProvider) -> ClientBuilder {
    let priced = |name, mock, output| {
        provider(name, mock)
            .max_output_tokens(1000)
            .price(Price::per_million(0.0, output))
    };
    Client::builder()
        .provider(priced("a", a, 100.0))
        .provider(priced("b", b, 10.0))
}

#[tokio::test(start_paused = true)]
async fn a_provider_whose_worst_case_does_not_fit_is_skipped_for_a_cheaper_one() {
    let (a, b) = (
        MockProvider::new(Reply::echo()),
        MockProvider::new(Reply::echo().usage(5, 500)),
    );
    let ai = priced(&a, &b).max_cost(0.05).build().unwrap();
    let reply = ai.chat("hello").await.unwrap();
    assert_eq!(
        (story(reply.attempts()).as_str(), a.calls()),
        ("a unfit, b success", 0)
    );
    assert_eq!(reply.report().usage().cost, Some(0.005));
    assert_eq!(
        b.requests()[0].body["max_tokens"],
        1000,
        "the cap that was priced is sent"
    );

    for fits in [
        ChatRequest::from("hello").max_output_tokens(500),
        ChatRequest::from("hello").max_cost(0.1),
    ] {
        assert_eq!(ai.chat(fits).await.unwrap().source().as_str(), "a");
    }
}

#[tokio::test(start_paused = true)]
async fn when_none_fits_the_error_gives_the_figures() {
    let mock = MockProvider::new(Reply::echo());
    let error = priced(&mock, &mock)
        .max_cost(0.001)
        .build()
        .unwrap()
        .chat("hello")
        .await
        .unwrap_err();
    assert_eq!((error.verdict(), mock.calls()), (Verdict::Unfit, 0));
    for figure in ["$0.100000", "$0.010000", "`max_cost` of $0.001"] {
        assert!(error.to_string().contains(figure), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_may_have_been_billed_uses_up_the_cap_and_a_refused_one_does_not() {
    for (failure, calls) in [
        (Reply::status(503), 3),
        (Reply::reset(), 1),
        (Reply::status(504), 1),
    ] {
        let (a, b) = (
            MockProvider::new(failure),
            MockProvider::new(Reply::status(401)),
        );
        priced(&a, &b)
            .max_cost(0.15)
            .retry(|it| it.max_attempts(3))
            .build()
            .unwrap()
            .chat("hello")
            .await
            .unwrap_err();
        assert_eq!(a.calls(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_no_longer_fits_tells_of_the_failure_that_used_up_the_cap() {
    let (a, b) = (
        MockProvider::new(Reply::status(504)),
        MockProvider::new(Reply::status(401)),
    );
    let ai = priced(&a, &b).max_cost(0.15).build().unwrap();
    let error = ai.chat("hello").await.unwrap_err().to_string();
    assert!(
        error.contains("$0.050000 is left") && error.contains("HTTP 504"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_hedge_must_fit_beside_the_attempt_in_flight() {
    for (cap, source) in [(0.105, "a"), (0.11, "b")] {
        let (a, b) = (
            MockProvider::new(Reply::echo().delay(secs(9))),
            MockProvider::new(Reply::echo()),
        );
        let ai = priced(&a, &b)
            .max_cost(cap)
            .hedge_after(secs(1))
            .build()
            .unwrap();
        assert_eq!(
            (ai.chat("hello").await.unwrap().source().as_str(), a.calls()),
            (source, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cap_with_no_price_to_check_against_is_a_mistake() {
    let mock = MockProvider::new(Reply::echo());
    assert_eq!(
        pair(&mock, &mock)
            .max_cost(1.0)
            .build()
            .unwrap_err()
            .setting(),
        "a.price"
    );

    let unpriced = pair(&mock, &mock).static_answer("Busy.").build().unwrap();
    for (ai, cap) in [
        (unpriced, 1.0),
        (priced(&mock, &mock).build().unwrap(), f64::NAN),
    ] {
        let error = ai
            .chat(ChatRequest::from("hello").max_cost(cap))
            .await
            .unwrap_err();
        assert_eq!((error.verdict(), mock.calls()), (Verdict::Invalid, 0));
    }
}
