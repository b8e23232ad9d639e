//! Tenants that are not listed, limits that are set while running, and the whole client's budget.

use futures_util::future::join_all;
use tokio::time::advance;
use tower_ai::budget::BudgetSpent;
use tower_ai::{ChatRequest, Client, Config, Period, Tenant};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{DAY, budgeted, from, millis, spent, two};

/// Each reply costs a cent.
fn a_cent() -> MockProvider {
    MockProvider::new(Reply::echo().usage(0, 1000).delay(millis(100)))
}

/// How many of five such requests are answered.
async fn answered(ai: &Client, request: ChatRequest) -> usize {
    let calls = (0..5).map(|_| ai.chat(request.clone().deadline(millis(5000))));
    join_all(calls).await.iter().flatten().count()
}

#[tokio::test(start_paused = true)]
async fn each_unlisted_tenant_has_its_own_copy_and_those_with_no_real_name_share_one() {
    for limits in [
        Tenant::default().requests_per_minute(2),
        Tenant::default().budget(0.02, DAY),
    ] {
        let settings = two(&a_cent(), &a_cent())
            .default_tenant(limits)
            .tenant(Tenant::new("Search"));
        let ai = settings.clone().build().unwrap();
        let mut made_up = from("made up");
        made_up.options_mut().is_tenant_unchecked = true;
        for (request, expected) in [
            (from("Search"), 5),
            (from("search"), 2),
            (from("other"), 2),
            (from("search"), 0),
            ("nobody's".into(), 2),
            (made_up, 0),
            (from(&"long".repeat(100)), 0),
            (from("(client)"), 0),
        ] {
            assert_eq!(answered(&ai, request).await, expected);
            ai.reload(settings.clone()).unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_tenant_s_limits_are_set_while_running_and_last_until_its_listing_changes() {
    let settings = two(&a_cent(), &a_cent()).default_tenant(Tenant::default().budget(0.01, DAY));
    let ai = settings.clone().build().unwrap();
    assert_eq!(answered(&ai, from("x")).await, 1);
    ai.set_tenant(budgeted("x", 0.03)).unwrap();
    ai.set_tenant(budgeted("x", -1.0)).unwrap_err();
    ai.reload(settings.clone()).unwrap();
    assert_eq!(
        (
            answered(&ai, from("x")).await,
            answered(&ai, from("y")).await
        ),
        (2, 1)
    );

    ai.reload(settings.tenant(budgeted("x", 0.04))).unwrap();
    assert_eq!((answered(&ai, from("x")).await, spent(&ai, "x")), (1, 0.04));

    let unpriced = tower_ai::Provider::openai_compatible("a", "http://127.0.0.1/v1", "m");
    let unpriced = Client::builder().provider(unpriced).build().unwrap();
    assert_eq!(
        unpriced
            .set_tenant(budgeted("x", 1.0))
            .unwrap_err()
            .setting(),
        "a.price"
    );
}

#[tokio::test(start_paused = true)]
async fn the_client_s_budget_binds_everyone_until_the_month_ends() {
    let settings = two(&a_cent(), &a_cent())
        .static_answer("Busy.")
        .tenant(budgeted("x", 0.02));
    let settings = settings.budget(0.05, Period::Month);
    let ai = settings.clone().build().unwrap();
    // Start just after a month begins, whatever today's date is.
    let budget = ai.overall_budget().unwrap();
    drop(budget.charge(0.05).reserve().await.unwrap());
    advance(ai.chat("hi").await.unwrap_err().retry_after().unwrap() + millis(1000)).await;

    assert_eq!(
        (
            answered(&ai, from("x")).await,
            answered(&ai, from("y")).await
        ),
        (2, 3)
    );
    ai.reload(settings).unwrap();
    advance(27 * DAY).await;
    let error = ai.chat("hi").await.unwrap_err();
    assert_eq!(
        &*error.downcast_ref::<BudgetSpent>().unwrap().name,
        "(client)"
    );
    let left_of_month = budget.status().period - 27 * DAY;
    assert!(left_of_month.abs_diff(error.retry_after().unwrap()) < millis(60_000));
    advance(left_of_month).await;
    assert_eq!(answered(&ai, from("y")).await, 5);
}

#[test]
fn a_file_sets_them() {
    let file = "spend_in_memory = true
        budget = { dollars = 5000, per = 'month' }
        provider = [{ name = 'a', base_url = 'http://127.0.0.1/v1', model = 'm', price = { input = 1, output = 2 } }]
        [default_tenant]
        requests_per_minute = 100
        budget = { dollars = 5, per = 'Month' }";
    let ai = file.parse::<Config>().unwrap().build().unwrap();
    for (budget, limit) in [(ai.overall_budget(), 5000.0), (ai.budget("anyone"), 5.0)] {
        let status = budget.unwrap().status();
        assert!(status.limit == limit && (28 * DAY..=31 * DAY).contains(&status.period));
    }
}
