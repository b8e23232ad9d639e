use std::pin::pin;
use std::time::Duration;

use futures_util::future::{join_all, poll_immediate};
use tower_ai_budget::{Budget, BudgetSpent, Error, Period};
use tower_ai_redis::{Fleet, WhenDown};

use crate::support::{HOUR, Server, hourly, numbers, take, until};

const KEY: &str = "tower-ai:v1:budget:team%20a";

fn dollar(fleet: &Fleet) -> Budget {
    let budget = Budget::new("team a", 1.0, HOUR).unwrap();
    fleet.share_budget(&budget);
    budget
}

async fn pay(budget: &Budget, worst: f64, cost: f64) -> Result<(), Error> {
    let hold = budget.charge(worst).reserve().await?;
    tokio::task::yield_now().await;
    hold.settle(cost);
    Ok(())
}

fn stored(server: &Server) -> f64 {
    let list = server.hash(KEY).remove("spent").filter(|it| !it.is_empty());
    list.map_or(0.0, |it| numbers(&it).iter().skip(1).step_by(2).sum()) / 1e9
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_thousand_calls_on_four_replicas_spend_one_budget() {
    let server = Server::new(&[]).await;
    let budgets = server.fleets::<4>().await.map(|fleet| dollar(&fleet));
    let results = join_all((0..1000).map(|n| pay(&budgets[n % 4], 0.05, 0.02))).await;
    let refusals: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    assert_eq!(refusals.len(), 950);
    assert!(
        refusals
            .iter()
            .all(|it| it.downcast_ref::<BudgetSpent>().is_some())
    );
    let wait = refusals[0].retry_after().unwrap();
    assert!(wait > HOUR / 2 && wait < HOUR + HOUR / 100, "{wait:?}");
    assert_eq!(stored(&server), 1.0);
    assert!(server.query::<i64>(&["TTL", KEY]) > 3600);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_budget_outlives_its_process_and_the_server_s_memory() {
    let server = Server::new(&[]).await;
    pay(&dollar(&server.builder().build().unwrap()), 0.9, 0.75)
        .await
        .unwrap();
    until("the cost is reported", || stored(&server) == 0.75).await;

    let restarted = dollar(&server.builder().build().unwrap());
    until("it is read", || restarted.status().spent == 0.75).await;
    server.query::<()>(&["FLUSHALL"]);
    pay(&restarted, 0.5, 0.25).await.unwrap();
    let error = pay(&restarted, 0.01, 0.01).await.unwrap_err();
    assert!(error.downcast_ref::<BudgetSpent>().is_some(), "{error}");
    assert_eq!(stored(&server), 1.0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flush_ends_once_redis_has_the_cost_or_is_found_to_be_down() {
    let mut server = Server::new(&[]).await;
    let fleet = server.builder().timeout(Duration::from_secs(10));
    let budget = dollar(&fleet.build().unwrap());
    let hold = budget.charge(0.5).reserve().await.unwrap();
    server.signal("STOP");
    hold.settle(0.25);
    let mut flush = pin!(budget.flush());
    assert!(poll_immediate(&mut flush).await.is_none());
    server.signal("CONT");
    flush.await.unwrap();
    assert_eq!(stored(&server), 0.25);

    let hold = budget.charge(0.5).reserve().await.unwrap();
    server.kill();
    budget.flush().await.expect("nothing is left to report");
    hold.settle(0.25);
    let error = budget.flush().await.unwrap_err();
    assert!(error.to_string().contains("cannot reach"), "{error}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_a_dead_replica_set_aside_is_freed_and_what_it_paid_is_not() {
    let server = Server::new(&[]).await;
    let (seconds, _): (u64, u64) = server.query(&["TIME"]);
    let then = (seconds - 31) * 1000;
    let (spent, dead) = (
        format!("{then} 400000000"),
        format!("{then} 900000000 400000000"),
    );
    server.query::<()>(&["HSET", KEY, "spent", &spent, "replica:dead", &dead]);
    let budget = dollar(&server.builder().build().unwrap());
    pay(&budget, 0.1, 0.1).await.unwrap();
    until("both costs count", || stored(&server) == 0.5).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_old_cost_ages_out_while_new_ones_are_added() {
    let server = Server::new(&[]).await;
    let (seconds, _): (u64, u64) = server.query(&["TIME"]);
    let spent = format!("{} 400000000", (seconds + 3 - HOUR.as_secs()) * 1000);
    server.query::<()>(&["HSET", KEY, "spent", &spent]);
    let budget = dollar(&server.builder().build().unwrap());
    for _ in 0..5 {
        pay(&budget, 0.1, 0.1).await.unwrap();
    }
    let has_aged_out = || budget.status().spent == 0.5 && stored(&server) == 0.5;
    until("only the new ones count", has_aged_out).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_outage_follows_the_policy_and_its_costs_are_reported_afterwards() {
    for (policy, calls) in [
        (WhenDown::LocalShare, 4),
        (WhenDown::Allow, 8),
        (WhenDown::Reject, 0),
    ] {
        let mut server = Server::new(&[]).await;
        let fleet = server.builder().replicas(2).when_down(policy);
        let budget = dollar(&fleet.timeout(Duration::from_secs(5)).build().unwrap());
        pay(&budget, 0.2, 0.2).await.unwrap();
        // A later call's answer brings back the first's cost.
        pay(&budget, 0.0, 0.0).await.unwrap();
        server.kill();
        let mut paid = 0;
        while pay(&budget, 0.1, 0.1).await.is_ok() {
            paid += 1;
        }
        assert_eq!(paid, calls, "{policy:?}");
        server.start().await;
        let total = f64::from(2 + calls) / 10.0;
        until("Redis has it all", || stored(&server) == total).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_month_s_budget_leaves_out_the_month_before_and_refuses_a_call_far_too_dear() {
    let (server, month) = (
        Server::new(&[]).await,
        Budget::new("team a", 1.0, Period::Month).unwrap(),
    );
    let (seconds, _): (u64, u64) = server.query(&["TIME"]);
    let spent = format!(
        "{} 400000000 {} 250000000",
        (seconds - 32 * 24 * 3600) * 1000,
        (seconds + 1) * 1000
    );
    server.query::<()>(&["HSET", KEY, "spent", &spent]);
    server.builder().build().unwrap().share_budget(&month);
    let error = pay(&month, 7.6, 0.0).await.unwrap_err();
    assert_eq!(error.downcast_ref::<BudgetSpent>().unwrap().left, 0.75);
    pay(&month, 7.5, 0.25).await.unwrap();
    until("it is reported", || stored(&server) == 0.5).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_idle_tenant_sends_nothing_but_puts_its_budget_back_after_a_restart() {
    let mut server = Server::new(&[]).await;
    let [fleet] = server.fleets().await;
    let (budget, quota) = (dollar(&fleet), fleet.store_on_demand("tenant"));
    take(&quota, &hourly(5), 1).await;
    pay(&budget, 0.5, 0.25).await.unwrap();
    budget.flush().await.unwrap();

    // Only those two scripts read a whole hash, and the roll call shows time passing.
    let hash_reads = || {
        let stats = server.query::<String>(&["INFO", "commandstats"]);
        stats
            .lines()
            .find(|it| it.starts_with("cmdstat_hgetall"))
            .unwrap()
            .to_owned()
    };
    let heard = || server.roll("tower-ai").into_values().max().unwrap();
    let (before, began) = (hash_reads(), heard());
    until("a lease's renewal is due", || heard() > began + 6000).await;
    assert_eq!(hash_reads(), before);

    server.kill();
    server.start().await;
    until("it is put back", || stored(&server) == 0.25).await;
}
