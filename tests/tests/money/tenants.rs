use futures_util::future::join_all;
use tokio::time::{Instant, advance};
use tower_ai::budget::BudgetSpent;
use tower_ai::http::status_for;
use tower_ai::{ClientBuilder, Config, Priority, Record, Tenant};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{DAY, Log, charged, from, millis, total, two};

/// Each reply costs $0.005, of a worst case of just over $0.01.
fn half_a_cent() -> Reply {
    Reply::echo().usage(0, 500).delay(millis(100))
}

fn allowing(dollars: f64, a: &MockProvider, b: &MockProvider) -> ClientBuilder {
    two(a, b).tenant(Tenant::new("search").budget(dollars, 30 * DAY))
}

#[tokio::test(start_paused = true)]
async fn a_thousand_calls_at_once_spend_the_budget_and_the_rest_get_no_degraded_answer() {
    for first in [half_a_cent(), Reply::status(503)] {
        let (a, b) = (MockProvider::new(first), MockProvider::new(half_a_cent()));
        let (ai, log) = Log::of(allowing(0.2, &a, &b).static_answer("Busy."));
        let results = join_all((0..1000).map(|_| ai.chat(from("search")))).await;
        let refusals: Vec<_> = results.into_iter().filter_map(Result::err).collect();
        assert_eq!(refusals.len(), 960);
        for error in &refusals {
            assert!(error.downcast_ref::<BudgetSpent>().is_some(), "{error}");
            assert_eq!(status_for(error).0, 429);
        }
        let records = log.take();
        assert!(records.len() == 1000 && (total(&records) - 0.2).abs() < 1e-9);
        assert_eq!(
            a.requests()[0].body["max_tokens"],
            1000,
            "the reserved cap is sent"
        );
        assert_eq!(ai.health().status().overall.calls.failed, 0);

        ai.chat(from("unlisted")).await.unwrap();
        advance(31 * DAY).await;
        ai.chat(from("search")).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_rival_goes_only_if_the_budget_has_room_beside_its_leader() {
    for (dollars, source) in [(0.01, "a"), (0.02, "b")] {
        let a = MockProvider::new(half_a_cent().delay(millis(90_000)));
        let (ai, log) = Log::of(allowing(dollars, &a, &MockProvider::new(half_a_cent())));
        assert_eq!(
            ai.chat(from("search")).await.unwrap().source().as_str(),
            source
        );
        let status = ai.budget("search").unwrap().status();
        assert!((status.spent - charged(&log.take())).abs() < 1e-8 && status.reserved == 0.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_survives_reloads_and_is_restored_from_records() {
    let mock = MockProvider::new(half_a_cent());
    let (ai, log) = Log::of(allowing(0.01, &mock, &mock));
    ai.chat(from("search")).await.unwrap();
    ai.reload(two(&mock, &mock)).unwrap();
    assert!(ai.budget("search").is_none());
    ai.reload(allowing(0.01, &mock, &mock)).unwrap();
    ai.chat(from("search")).await.unwrap();
    ai.reload(allowing(9.0, &mock, &mock).max_cost(-1.0))
        .unwrap_err();
    ai.chat(from("search")).await.unwrap_err();
    ai.reload(allowing(0.015, &mock, &mock)).unwrap();
    ai.chat(from("search")).await.unwrap();

    let restarted = allowing(0.015, &mock, &mock).build().unwrap();
    for line in log
        .take()
        .iter()
        .map(|it| serde_json::to_string(it).unwrap())
    {
        restarted.restore(&serde_json::from_str::<Record>(&line).unwrap());
    }
    assert_eq!(restarted.budget("search").unwrap().status().spent, 0.015);
    restarted.chat(from("search")).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_tenant_waits_for_its_own_quota_through_reloads_and_holds_up_nobody() {
    let tenant = Tenant::new("search");
    for tenant in [
        tenant.clone().requests_per_minute(3),
        tenant.tokens_per_minute(1990),
    ] {
        let mock = MockProvider::new(half_a_cent());
        let settings = two(&mock, &mock).tenant(tenant);
        let (ai, start) = (settings.clone().build().unwrap(), Instant::now());
        for _ in 0..3 {
            ai.chat(from("search")).await.unwrap();
            ai.reload(settings.clone()).unwrap();
        }
        let error = ai
            .chat(from("search").deadline(millis(5000)))
            .await
            .unwrap_err();
        assert_eq!(status_for(&error).0, 429);
        ai.chat(from("other")).await.unwrap();
        assert!(start.elapsed() < millis(6000));
        ai.chat(from("search")).await.unwrap();
        assert!(start.elapsed() >= millis(60_000));
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_s_priority_orders_the_queue_and_a_request_cannot_raise_it() {
    let mock = MockProvider::new(half_a_cent());
    let one_at_a_time = crate::priced(tower_ai::Api::OpenAi, "a", &mock).max_in_flight(1);
    let (ai, log) = Log::of(
        (tower_ai::Client::builder().provider(one_at_a_time))
            .tenant(Tenant::new("jobs").priority(Priority::Background))
            .tenant(Tenant::new("web"))
            .tenant(Tenant::new("boss").priority(Priority::High)),
    );
    let requests = [
        from("first"),
        from("jobs").priority(Priority::High),
        from("web").priority(Priority::High),
        from("boss"),
    ];
    join_all(requests.map(|it| ai.chat(it))).await;
    let order: Vec<_> = log.take().into_iter().filter_map(|it| it.tenant).collect();
    assert_eq!(order, ["first", "boss", "web", "jobs"]);
}

const PROVIDER: &str = "[[provider]]\nname = 'a'\nbase_url = 'http://127.0.0.1/v1'\nmodel = 'm'\n";

fn configured(keys: &str) -> Result<tower_ai::Client, String> {
    let config: Result<Config, _> = format!("{PROVIDER}{keys}").parse();
    config
        .and_then(|it| it.build())
        .map_err(|error| error.to_string())
}

#[tokio::test]
async fn a_file_sets_prices_and_tenants() {
    let mock = MockProvider::new(Reply::raw(
        200,
        r#"{"choices":[{"message":{"content":"ok"}}],"usage":{"prompt_tokens":300000,
            "prompt_tokens_details":{"cached_tokens":100000,"cache_write_tokens":100000}}}"#,
    ));
    let server = mock.listen().await.unwrap();
    let file = "spend_in_memory = true\n".to_owned() + &PROVIDER.replace("http://127.0.0.1/v1", &server.url())
        + "price = { input = 2, output = 8, cache_read = 0.5, cache_write = 2.5, above = { tokens = 200000, input = 4, output = 9 } }
        [[tenant]]
        name = 'search'
        requests_per_minute = 100
        budget = { dollars = 200, per = '30d' }
        priority = 'Background'";
    let ai = file.parse::<Config>().unwrap().build().unwrap();
    ai.chat(from("search")).await.unwrap();
    let status = ai.budget("search").unwrap().status();
    assert_eq!(
        (status.limit, status.period, status.spent),
        (200.0, 30 * DAY, 1.0)
    );
}

#[test]
fn a_tenant_s_mistake_is_named() {
    for (keys, named) in [
        ("budget = { dollars = 1, per = '1d' }", "a.price"),
        (
            "budget = { dollars = -1, per = '1d' }",
            "tenant.t.budget.dollars",
        ),
        (
            "budget = { dollars = 1, per = '0s' }",
            "tenant.t.budget.per",
        ),
        ("budget = { dollars = 1 }", "per"),
        (
            "budget = { dollars = 1, per = 'fortnight' }",
            "tenant.t.budget.per",
        ),
        ("[[tenant]]\nname = 'u '", "end with a space"),
        ("[[tenant]]\nrequests_per_minute = 1", "tenant.name"),
        ("[default_tenant]\nname = 'u'", "default_tenant.name"),
        (
            "[default_tenant]\ntokens_per_minute = 0",
            "default_tenant.tokens_per_minute",
        ),
        (
            "[default_tenant]\nbudget = { dollars = 1, per = 'month' }",
            "a.price",
        ),
        ("priority = 'urgent'", "tenant.t.priority"),
        ("tokens_per_minute = 0", "tenant.t.tokens_per_minute"),
        ("[[tenant]]\nname = 't'", "two tenants"),
    ] {
        let error = configured(&format!("[[tenant]]\nname = 't'\n{keys}")).unwrap_err();
        assert!(error.contains(named), "{error}");
    }
}
