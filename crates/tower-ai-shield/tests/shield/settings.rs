//! Settings from a file.

use std::future::{pending, ready};

use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};
use tower_ai_shield::breaker::{State, Window};
use tower_ai_shield::ratelimit::Quota;
use tower_ai_shield::retry::{Budget, Jitter};
use tower_ai_shield::{Settings, Shield};

use crate::{DbError, db, secs};

fn load<C>(shield: &Shield<C>, text: &str) -> Result<(), String> {
    let settings = toml::from_str(text).map_err(|error| error.message().to_owned())?;
    shield
        .configure(&settings)
        .map_err(|error| error.to_string())
}

#[test]
fn every_kind_of_value_is_read_and_what_is_missing_stays_unset() {
    let text = "\u{feff}retry = { jitter = 'Full', budget = { ratio = 1, reserve = 5 } }\r\n\
        breaker = { failures = 3, window = '1m' }\r\n\
        limiter.requests = [{ limit = 9, per = '1s', burst = 20 }]\r\n";
    let mut expected = Settings::default();
    expected.retry.jitter = Some(Jitter::Full);
    expected.retry.budget = Some(Budget::Fixed {
        ratio: 1.0,
        reserve: 5,
    });
    expected.breaker.consecutive_failures = Some(3);
    expected.breaker.window = Some(Window::Time(secs(60)));
    expected.limiter.requests = Some(vec![Quota::per_second(9).burst(20)]);
    assert_eq!(toml::from_str(text), Ok(expected));

    let other: Settings =
        toml::from_str("retry.budget = 'Unlimited'\nbreaker.window = 50").unwrap();
    assert_eq!(other.retry.budget, Some(Budget::Unlimited));
    assert_eq!(other.breaker.window, Some(Window::Calls(50)));
}

#[tokio::test(start_paused = true)]
async fn a_mistake_is_named_and_changes_no_part() {
    let shield = db();
    for (line, expected) in [
        ("timeout = '0s'", "`timeout` must be longer than zero"),
        ("timout = '1s'", "unknown field `timout`"),
        (
            "retry.max_attempts = 0",
            "`retry.max_attempts` must be at least 1",
        ),
        ("retry.jitter = 'some'", "must be one of"),
        (
            "retry.budget = { ratio = 0.1 }",
            "a table of `ratio` and `reserve`",
        ),
        (
            "retry.budget = { ratio = nan, reserve = 1 }",
            "`retry.budget` must have a ratio",
        ),
        (
            "breaker.failure_rate = 50",
            "`breaker.failure_rate` must be above 0 and at most 1",
        ),
        ("breaker.window = -1", "a number of calls, or a duration"),
        ("limiter.requests = [60]", "a table of `limit` and `per`"),
        (
            "limiter.max_queue = 0",
            "`limiter.max_queue` must be at least 1",
        ),
    ] {
        let text = format!("breaker.failures = 1\nlimiter.in_flight = 1\n{line}");
        let error = load(&shield, &text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    shield.run(|| ready(Err(DbError::Busy))).await.unwrap_err();
    let status = shield.status();
    assert_eq!(
        (status.breaker.state, status.limiter.in_flight_limit),
        (State::Closed, None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_service_made_earlier_follows_each_change() {
    let shield = db().timeout(secs(9));
    let hung = shield.layer(service_fn(|()| pending::<Result<u32, DbError>>()));
    for (text, seconds) in [
        ("timeout = '2s'\nretry.max_attempts = 1", 2),
        ("deadline = '5s'", 5),
        ("retry.max_attempts = 1", 9),
    ] {
        load(&shield, text).unwrap();
        let start = Instant::now();
        hung.clone().oneshot(()).await.unwrap_err();
        assert_eq!(start.elapsed(), secs(seconds), "{text}");
    }
    assert_eq!(shield.status().retry.requests, 3);
}
