//! Who is blamed for a failure, and what a wrong opening costs.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tower_ai::ai::ProviderError;
use tower_ai::breaker::State;
use tower_ai::{Client, ClientBuilder, Provider, Rejection, Verdict};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{pair, provider, secs, story};

const MS: Duration = Duration::from_millis(1);

fn alone(provider: Provider) -> ClientBuilder {
    Client::builder().provider(provider)
}

fn saying(status: u16, error: serde_json::Value) -> Reply {
    Reply::raw(status, json!({"error": error}).to_string())
}

fn state(ai: &Client) -> State {
    ai.breaker("a").unwrap().state()
}

/// Opens the circuit of `a`, which must be failing, and drops the requests that did it.
async fn open(ai: &Client) {
    let requests = join_all((0..5).map(|_| ai.chat("fails")));
    let _ = tokio::time::timeout(MS, requests).await;
    assert_eq!(state(ai), State::Open);
}

#[tokio::test(start_paused = true)]
async fn what_only_one_request_asks_for_never_opens_the_circuit() {
    for (status, message) in [
        (
            403,
            "You do not have permission to access the File abc or it may not exist.",
        ),
        (404, "No endpoints found that support image input"),
        (404, "No endpoints found that support tool use."),
        (
            500,
            "image input is not supported - hint: provide the mmproj",
        ),
        (500, "Jinja Exception: Conversation roles must alternate"),
    ] {
        let mock = MockProvider::new(saying(status, json!({"message": message})));
        let ai = alone(provider("a", &mock)).build().unwrap();
        for _ in 0..30 {
            assert_eq!(ai.chat("1").await.unwrap_err().verdict(), Verdict::Unfit);
        }
        assert_eq!(state(&ai), State::Closed, "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_status_opens_the_circuit_at_once_only_if_it_names_the_key_credit_or_model() {
    for (status, error, calls) in [
        (401, json!({"code": "invalid_api_key"}), 1),
        (401, json!({"message": "Invalid API Key"}), 1),
        (402, json!({}), 1),
        (404, json!({"code": "model_not_found"}), 1),
        (
            404,
            json!({"type": "not_found_error", "message": "model: demo"}),
            1,
        ),
        (302, json!({}), 5),
        (401, json!({}), 5),
        (403, json!({"message": "Forbidden"}), 5),
        (
            404,
            json!({"type": "not_found_error", "message": "File not found"}),
            5,
        ),
    ] {
        let (mock, start) = (MockProvider::new(saying(status, error)), Instant::now());
        let ai = alone(provider("a", &mock)).build().unwrap();
        for _ in 0..10 {
            ai.chat("1").await.unwrap_err();
        }
        assert_eq!(
            (mock.calls(), start.elapsed()),
            (calls, secs(0)),
            "{status}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_young_outage_is_waited_out_and_an_old_one_refuses_within_four_seconds() {
    for (outage, is_answered) in [(6, true), (3600, false)] {
        let mock = MockProvider::new(Reply::status(503));
        let ai = alone(provider("a", &mock)).retry(|it| it.seed(1));
        let ai = ai.build().unwrap();
        open(&ai).await;
        let start = Instant::now();
        let healing = mock.clone();
        tokio::spawn(async move {
            sleep(secs(outage)).await;
            healing.set(Reply::echo());
        });
        let results = join_all((0..100).map(|_| ai.chat("1"))).await;
        let answered = results.iter().filter(|it| it.is_ok()).count();
        assert_eq!(answered, if is_answered { 100 } else { 0 });
        assert!(start.elapsed() < secs(30));
        if !is_answered {
            let refusal = async |_| {
                let asked = Instant::now();
                let error = ai.chat("2").await.unwrap_err();
                (error.rejection() == Some(Rejection::CircuitOpen)).then(|| asked.elapsed())
            };
            // The few that are probes get the provider's own error.
            let waits = Vec::from_iter(join_all((0..100).map(refusal)).await.into_iter().flatten());
            assert!(waits.len() >= 96, "{waits:?}");
            assert!(
                waits
                    .iter()
                    .all(|it| (3.0..4.3).contains(&it.as_secs_f64())),
                "{waits:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_waits_with_an_open_time_set_or_a_stand_in_at_hand() {
    let mock = MockProvider::new(Reply::echo());
    let a = || provider("a", &mock);
    for (client, prompt, waits) in [
        (
            alone(a().breaker(|it| it.open_for(secs(2)))),
            "known",
            false,
        ),
        (alone(a()).static_answer("Busy."), "new", false),
        (alone(a()).serve_stale_for(secs(60)), "known", false),
        (alone(a()).serve_stale_for(secs(60)), "new", true),
    ] {
        let ai = client.build().unwrap();
        mock.set(Reply::echo());
        ai.chat("known").await.unwrap();
        mock.set(Reply::status(503));
        open(&ai).await;
        let start = Instant::now();
        let _ = ai.chat(prompt).await;
        assert_eq!(!start.elapsed().is_zero(), waits, "{prompt}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_blip_costs_no_more_for_answers_that_take_a_minute() {
    let mock = MockProvider::new(Reply::status(503));
    let ai = alone(provider("a", &mock)).build().unwrap();
    open(&ai).await;
    mock.set(Reply::echo().delay(secs(55)));
    let start = Instant::now();
    let results = join_all((0..50).map(|_| ai.chat("1"))).await;
    assert!(results.iter().all(Result::is_ok) && start.elapsed() < secs(57));
}

#[tokio::test(start_paused = true)]
async fn retries_that_work_are_not_rationed_unless_a_budget_was_set() {
    for (is_set, expected) in [(false, 100), (true, 19)] {
        let mock = MockProvider::new(Reply::echo());
        let budget = move |it: tower_ai::retry::RetryPolicyBuilder| match is_set {
            true => it.budget(0.1, 10),
            false => it,
        };
        let ai = alone(provider("a", &mock)).retry(budget).build().unwrap();
        ai.breaker("a").unwrap().force_closed();
        let mut answered = 0;
        for _ in 0..100 {
            mock.push(Reply::status(503));
            answered += usize::from(ai.chat("1").await.is_ok());
        }
        assert_eq!(answered, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_providers_own_retry_leaves_a_long_wait_to_the_next_provider() {
    let (a, b) = (
        MockProvider::new(Reply::echo()),
        MockProvider::new(Reply::echo()),
    );
    a.push(Reply::throttled(secs(40)));
    let first = provider("a", &a).retry(|retry| retry.max_attempts(3));
    let ai = alone(first).provider(provider("b", &b)).build().unwrap();
    let start = Instant::now();
    for expected in ["a throttled, b success", "a rejected, b success"] {
        assert_eq!(story(ai.chat("1").await.unwrap().attempts()), expected);
    }
    assert_eq!(start.elapsed(), secs(0));
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_frees_soon_is_waited_for_when_no_retry_follows() {
    let (a, b) = (
        MockProvider::new(Reply::echo()),
        MockProvider::new(Reply::status(503)),
    );
    for tune in [(1, 10), (3, 0)] {
        let retry = move |it: tower_ai::retry::RetryPolicyBuilder| {
            it.max_attempts(tune.0).budget(0.0, tune.1)
        };
        let ai = pair(&a, &b).retry(retry).build().unwrap();
        ai.limiter("a").unwrap().pause(secs(3));
        let (start, reply) = (Instant::now(), ai.chat("1").await.unwrap());
        assert_eq!(
            story(reply.attempts()),
            "a rejected, b transient, a success"
        );
        assert_eq!(start.elapsed().as_secs(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_from_an_earlier_pass_keeps_its_own_status_and_code() {
    let a = MockProvider::new(saying(503, json!({"code": "from_a"})));
    let b = MockProvider::new(saying(400, json!({"code": "from_b"})));
    let ai = pair(&a, &b).retry(|it| it.max_attempts(3));
    let error = ai.build().unwrap().chat("1").await.unwrap_err();
    let code = |(_, failure): (_, &tower_ai::Error)| {
        let said = failure.downcast_ref::<ProviderError>().unwrap();
        said.code().unwrap().to_owned()
    };
    assert_eq!(
        error.failures().map(code).collect::<Vec<_>>(),
        ["from_a", "from_b"]
    );
    assert_eq!((a.calls(), b.calls()), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn past_ten_thousand_in_flight_callers_wait_while_the_line_moves() {
    let mock = MockProvider::new(Reply::echo().delay(secs(20)));
    let (ai, start) = (alone(provider("a", &mock)).build().unwrap(), Instant::now());
    let ask = |_| {
        let ai = ai.clone();
        tokio::spawn(async move { ai.chat("1").await.map(|_| start.elapsed().as_secs()) })
    };
    let ends = join_all((0..10_100).map(ask)).await;
    let ends: Vec<_> = ends.into_iter().map(|it| it.unwrap().unwrap()).collect();
    let by = |second| ends.iter().filter(|end| **end == second).count();
    assert_eq!((by(20), by(40)), (10_000, 100));
}
