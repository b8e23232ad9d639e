//! The layers' own settings, in a client's config.

use tower_ai::breaker::Cause;
use tower_ai::ratelimit::Quota;
use tower_ai::{Client, Config};
use tower_ai_testkit::{MockProvider, Reply};

use crate::secs;

fn build(top: &str, url: &str, keys: &str) -> Result<Client, String> {
    let text = format!("{top}\n[[provider]]\nname = 'a'\nbase_url = '{url}'\nmodel = 'm'\n{keys}");
    let config = text.parse::<Config>().and_then(|config| config.build());
    config.map_err(|error| error.to_string())
}

#[tokio::test]
async fn every_layers_rules_can_be_set() {
    let mock = MockProvider::new(Reply::status(503));
    let server = mock.listen().await.unwrap();
    let retry = "retry = { base_delay = '1ms', budget = { ratio = 0, reserve = 1 } }";
    let keys = "breaker = { failure_rate = 0.5, window = 3, open_for = '1h' }\n\
        tokens_per_minute = 90000\n\
        limiter = { requests = [{ limit = 50, per = '1day' }], in_flight = 2000 }";
    let ai = build(retry, &server.url(), keys).unwrap();

    ai.chat("hello").await.unwrap_err();
    assert_eq!(mock.calls(), 2, "the budget pays for one retry");
    ai.chat("hello").await.unwrap_err();
    let opening = ai.breaker("a").unwrap().status().history[0];
    assert_eq!(
        (opening.cause, opening.open_for),
        (Cause::FailureRate, Some(secs(3600)))
    );

    let limiter = ai.limiter("a").unwrap();
    assert_eq!(
        limiter.limits().request_quotas(),
        [Quota::new(50, secs(86_400))]
    );
    assert_eq!(limiter.limits().token_quotas(), [Quota::per_minute(90_000)]);
    assert_eq!(limiter.status().in_flight_limit, Some(2000));
}

#[test]
fn a_mistake_in_them_is_named() {
    for (keys, expected) in [
        ("breaker.failure_rate = 2", "failure_rate` must be above 0"),
        (
            "breaker.window = 'long'",
            "in `provider[0].breaker.window`: must be a number of calls",
        ),
        (
            "limiter.requests = [{ limit = 0, per = '1s' }]",
            "requests` must have a limit",
        ),
        (
            "limiter.requests = []\nrequests_per_minute = 5",
            "`a.requests_per_minute` is set in `limiter` too",
        ),
    ] {
        let error = build("", "http://127.0.0.1:1/v1", keys).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
