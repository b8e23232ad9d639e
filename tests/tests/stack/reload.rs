//! New settings and maintenance, with no restart.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_ai::breaker::State;
use tower_ai::{Account, Api, ChatRequest, Client, ClientBuilder, Config, Provider, Rejection};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{pair, provider, read, secs, story};

fn alone(provider: Provider) -> ClientBuilder {
    Client::builder().provider(provider)
}

fn shown(ai: &Client) -> Vec<String> {
    let providers = ai.health().status().providers;
    providers
        .into_iter()
        .map(|it| it.name.to_string())
        .collect()
}

/// Each round changes the chains, and which providers there are. The mock enforces the quota.
#[tokio::test(start_paused = true)]
async fn reloading_every_100_ms_under_load_loses_nothing_and_keeps_the_quota() {
    for (per_minute, workers, most_in_flight) in [(150, 20, 7), (47, 9, 3)] {
        let reply = Reply::text("one two three").delay(Duration::from_millis(730));
        let mock = MockProvider::builder(reply.gap(Duration::from_millis(90)));
        let mock = mock.requests_per_minute(per_minute).build().unwrap();
        let account = Account::new("org", Api::OpenAi, "http://127.0.0.1/v1")
            .requests_per_minute(per_minute.into())
            .max_in_flight(most_in_flight)
            .http_service(mock.clone());
        let settings = |round: usize| {
            let [first, second] = [round, round + 1].map(|n| format!("p{}", n % 3));
            Client::builder()
                .account(account.clone())
                .provider(Provider::on_account(&first, "org", "m"))
                .provider(Provider::on_account(&second, "org", "m"))
                .model("fast", [first, second])
                .deadline(secs(200 + round as u64 % 2))
        };
        let ai = settings(0).build().unwrap();
        let end = Instant::now() + secs(65);
        let work = async |worker: usize| {
            let mut answered = 0;
            while Instant::now() < end {
                let request = ChatRequest::from("x").model("fast");
                let text = match worker % 2 {
                    0 => ai.chat(request).await.unwrap().text().to_owned(),
                    _ => read(&mut ai.stream(request).await.unwrap()).await.0,
                };
                assert_eq!(text, "one two three");
                answered += 1;
            }
            answered
        };
        let reload = async {
            for round in 1.. {
                sleep(Duration::from_millis(100)).await;
                ai.reload(settings(round)).unwrap();
            }
        };
        let answered: usize = tokio::select! {
            counts = join_all((0..workers).map(work)) => counts.iter().sum(),
            () = reload => unreachable!(),
        };
        let status = mock.status();
        assert_eq!((status.calls, status.throttled), (answered, 0));
        assert!(
            answered > per_minute as usize,
            "the quota was spent and came back"
        );
        assert_eq!(status.peak_in_flight, most_in_flight as usize);
    }
}

#[tokio::test(start_paused = true)]
async fn circuits_quota_health_and_cached_answers_are_kept_by_name() {
    let (a, b) = (
        MockProvider::new(Reply::echo()),
        MockProvider::new(Reply::echo()),
    );
    let settings = |per_minute| {
        alone(provider("a", &a).requests_per_minute(per_minute)).serve_stale_for(secs(3600))
    };
    let ai = settings(10).build().unwrap();
    let (clone, breaker) = (ai.clone(), ai.breaker("a").unwrap());
    for _ in 0..4 {
        ai.chat("x").await.unwrap();
    }
    breaker.trip(secs(30));

    clone.reload(settings(7)).unwrap();
    assert_eq!(ai.limiter("a").unwrap().status().requests_left, Some(3));
    assert_eq!(ai.breaker("a").unwrap().state(), State::Open);
    assert_eq!(ai.chat("x").await.unwrap().source().as_str(), "cache");
    assert_eq!(ai.health().status().providers[0].calls.succeeded, 4);

    ai.reload(alone(provider("b", &b))).unwrap();
    assert!(ai.breaker("a").is_none() && ai.limiter("a").is_none());
    assert_eq!(ai.providers().collect::<Vec<_>>(), ["b"]);
    assert_eq!(shown(&ai), ["b"]);

    ai.reload(settings(7)).unwrap();
    assert_eq!(ai.limiter("a").unwrap().status().requests_left, Some(3));
    assert_eq!(shown(&ai), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn new_settings_reach_the_circuits_and_the_retries_that_were_kept() {
    let mock = MockProvider::new(Reply::status(503));
    let ai = alone(provider("a", &mock)).build().unwrap();
    let touchy = provider("a", &mock)
        .max_in_flight(3)
        .breaker(|it| it.consecutive_failures(2));
    ai.reload(alone(touchy).retry(|it| it.max_attempts(1)))
        .unwrap();
    assert_eq!(ai.limiter("a").unwrap().status().in_flight_limit, Some(3));
    for state in [State::Closed, State::Open] {
        assert_eq!(
            story(ai.chat("x").await.unwrap_err().attempts()),
            "a transient"
        );
        assert_eq!(ai.breaker("a").unwrap().state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_in_flight_ends_with_the_provider_that_it_began_with() {
    let old = MockProvider::new(Reply::text("old and slow").gap(secs(1)));
    let new = MockProvider::new(Reply::text("new"));
    let ai = alone(provider("a", &old)).build().unwrap();
    let mut stream = ai.stream("x").await.unwrap();
    ai.reload(alone(provider("b", &new))).unwrap();
    assert_eq!(ai.chat("x").await.unwrap().text(), "new");
    assert_eq!(read(&mut stream).await.0, "old and slow");
    assert_eq!(shown(&ai), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn bad_settings_change_nothing() {
    let mock = MockProvider::new(Reply::echo());
    let ai = alone(provider("a", &mock).requests_per_minute(10))
        .build()
        .unwrap();
    let changed = alone(
        provider("a", &mock)
            .requests_per_minute(1)
            .maintenance(true),
    );
    let changed = changed.provider(provider("new", &mock));
    let last = || provider("z", &mock);
    let mut no_queue = tower_ai::ratelimit::Settings::default();
    no_queue.max_queue = Some(0);
    let with_redis = "redis = 'redis://127.0.0.1:1'".parse::<Config>().unwrap();
    for bad in [
        changed.clone().provider(last().name("new")),
        changed.clone().provider(last().name("new/embeddings")),
        changed.clone().provider(last().key("")),
        changed.clone().provider(last().max_in_flight(0)),
        changed.clone().provider(last().breaker(|it| it.probes(0))),
        changed.clone().retry(|it| it.max_attempts(0)),
        changed.clone().model("m", ["z"]),
        changed.clone().provider(last().limiter_settings(no_queue)),
        changed.clone().max_cost(1.0),
        with_redis.builder().unwrap().provider(last()),
    ] {
        ai.reload(bad).unwrap_err();
        assert_eq!(ai.limiter("a").unwrap().status().requests_left, Some(10));
        assert_eq!(shown(&ai), ["a"]);
    }
    assert_eq!(story(ai.chat("x").await.unwrap().attempts()), "a success");
}

#[tokio::test(start_paused = true)]
async fn maintenance_sends_nothing_and_raises_no_alert() {
    let (a, b) = (
        MockProvider::new(Reply::echo()),
        MockProvider::new(Reply::echo()),
    );
    let ai = pair(&a, &b).build().unwrap();
    let alerts = Arc::new(Mutex::new(Vec::new()));
    let heard = Arc::clone(&alerts);
    ai.health()
        .on_alert(move |alert| heard.lock().unwrap().push(format!("{alert:?}")));
    ai.set_maintenance("nobody", true).unwrap_err();
    ai.set_maintenance("a", true).unwrap();
    for _ in 0..40 {
        assert_eq!(story(ai.chat("x").await.unwrap().attempts()), "b success");
        sleep(secs(20)).await;
        ai.reload(pair(&a, &b)).unwrap();
    }
    assert_eq!(*alerts.lock().unwrap(), [""; 0]);
    assert!(ai.health().page().to_lowercase().contains("maintenance"));

    let error = ai.embed("x").await.unwrap_err();
    assert_eq!(error.rejection(), Some(Rejection::CircuitOpen));
    assert!(error.to_string().contains("maintenance"), "{error}");
    assert_eq!(a.calls(), 0);

    ai.set_maintenance("a", false).unwrap();
    assert_eq!(story(ai.chat("x").await.unwrap().attempts()), "a success");
    for (is_out, source) in [(true, "b"), (false, "a")] {
        let settings = alone(provider("a", &a).maintenance(is_out));
        ai.reload(settings.provider(provider("b", &b))).unwrap();
        assert_eq!(ai.chat("x").await.unwrap().source().as_str(), source);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_name_is_kept_until_its_quota_has_lapsed_and_no_longer() {
    let mock = MockProvider::new(Reply::echo());
    let settings = |name| {
        let mut daily = tower_ai::ratelimit::Settings::default();
        daily.requests = Some(vec![tower_ai::ratelimit::Quota::new(5, secs(86_400))]);
        Client::builder().provider(provider(name, &mock).limiter_settings(daily))
    };
    let ai = settings("a").build().unwrap();
    ai.chat("hello").await.unwrap();
    for (away, admitted) in [(80_000, 1), (86_400, 0)] {
        ai.reload(settings("b")).unwrap();
        tokio::time::advance(secs(away)).await;
        ai.reload(settings("b")).unwrap();
        ai.reload(settings("a")).unwrap();
        assert_eq!(ai.limiter("a").unwrap().status().admitted, admitted);
    }
}
