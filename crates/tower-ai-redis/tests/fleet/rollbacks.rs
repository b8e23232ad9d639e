//! Redis comes back with an older copy of its keys.

use std::time::Duration;

use tower_ai_budget::{Budget, BudgetSpent, Error};
use tower_ai_ratelimit::Limits;
use tower_ai_ratelimit::Quota;
use tower_ai_redis::{Fleet, WhenDown};

use crate::support::{HOUR, Server, drain, take, until};

#[derive(Clone, Copy, Debug)]
enum Loss {
    Snapshot,
    LaggingReplica,
}

/// A server, and the means to bring back what it held at one moment.
struct Rollback {
    server: Server,
    replica: Option<Server>,
}

impl Rollback {
    async fn mark(server: Server, loss: Loss) -> Self {
        let replica = match loss {
            Loss::Snapshot => server.query::<Option<()>>(&["SAVE"]).and(None),
            Loss::LaggingReplica => {
                server.query::<()>(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
                let replica =
                    Server::new(&["--replicaof", "127.0.0.1", &server.port.to_string()]).await;
                let info = || replica.query::<String>(&["INFO", "replication"]);
                until("it has a copy", || info().contains("link_status:up")).await;
                replica.query::<()>(&["REPLICAOF", "NO", "ONE"]);
                Some(replica)
            }
        };
        Self { server, replica }
    }

    async fn roll_back(&mut self) {
        self.server.kill();
        match &self.replica {
            // It takes over the address, as through a name or a proxy.
            Some(replica) => {
                replica.query(&["CONFIG", "SET", "port", &self.server.port.to_string()])
            }
            None => self.server.start().await,
        }
    }
}

fn strict(server: &Server) -> Fleet {
    server
        .builder()
        .when_down(WhenDown::Reject)
        .build()
        .unwrap()
}

async fn rejoined(fleets: &[Fleet], server: &Server) {
    // A fleet answers the roll call only once it has put its quotas back.
    server.refreshed(fleets.len()).await;
    until("all are back", || {
        fleets.iter().all(|it| it.status().connected)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn no_quota_comes_back() {
    let daily = Quota::new(40, 24 * HOUR);
    for (loss, quota) in [
        (Loss::Snapshot, daily),
        (Loss::LaggingReplica, daily.burst(40)),
    ] {
        let (server, limits) = (Server::new(&[]).await, Limits::from(quota));
        let fleets = [strict(&server), strict(&server)];
        let [a, b] = fleets.each_ref().map(|it| it.store("api"));
        let [idle, busy] = fleets.each_ref().map(|it| it.store_on_demand("tenant"));
        take(&a, &limits, 2).await;
        take(&idle, &limits, 2).await;
        let mut rollback = Rollback::mark(server, loss).await;
        take(&b, &limits, 33).await;
        take(&busy, &limits, 33).await;

        rollback.roll_back().await;
        rejoined(&fleets, &rollback.server).await;
        assert_eq!(
            drain(&a, &limits, 0).await + drain(&b, &limits, 0).await,
            5,
            "{loss:?}"
        );
        assert_eq!(drain(&idle, &limits, 0).await, 5, "{loss:?}");
    }
}

async fn pay(budget: &Budget) -> Result<(), Error> {
    (budget.charge(1.0).reserve().await).map(|hold| hold.settle(1.0))
}

/// How many dollars it can still spend, asking without pause through any outage.
async fn spend_all(budget: &Budget) -> u32 {
    let mut paid = 0;
    loop {
        match pay(budget).await {
            Ok(()) => paid += 1,
            Err(error) if error.downcast_ref::<BudgetSpent>().is_some() => return paid,
            Err(_) => tokio::time::sleep(Duration::from_millis(1)).await,
        }
    }
}

fn shared(fleet: &Fleet) -> Budget {
    let budget = Budget::new("team", 40.0, 30 * 24 * HOUR).unwrap();
    fleet.share_budget(&budget);
    budget
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn no_budget_comes_back_though_the_replica_that_spent_it_is_idle() {
    for loss in [Loss::Snapshot, Loss::LaggingReplica] {
        let server = Server::new(&[]).await;
        let [a, b] = [(); 2].map(|()| shared(&strict(&server)));
        pay(&a).await.unwrap();
        a.flush().await.unwrap();
        let mut rollback = Rollback::mark(server, loss).await;
        for _ in 0..34 {
            pay(&b).await.unwrap();
        }
        b.flush().await.unwrap();

        rollback.roll_back().await;
        assert_eq!(spend_all(&a).await, 5, "{loss:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_that_starts_while_redis_is_paused_gets_no_fresh_budget() {
    let server = Server::new(&[]).await;
    let first = shared(&strict(&server));
    for _ in 0..35 {
        pay(&first).await.unwrap();
    }
    first.flush().await.unwrap();

    server.signal("STOP");
    let late = shared(&Fleet::new(server.url()).unwrap());
    let error = pay(&late).await.unwrap_err();
    assert!(error.to_string().contains("cannot reach"), "{error}");
    let allowed = Fleet::builder(server.url()).when_down(WhenDown::Allow);
    let allowed = shared(&allowed.build().unwrap());
    pay(&allowed).await.unwrap();

    server.signal("CONT");
    until("Redis hears of it", || first.status().spent == 36.0).await;
    assert_eq!(spend_all(&late).await, 4);
}
