use tower_ai_breaker::{Breaker, State};

use crate::support::{HOUR, Server, drain, free_port, hourly, take, until};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn any_node_of_a_cluster_serves_every_name() {
    let mut nodes = Vec::new();
    for (first, last) in [("0", "8191"), ("8192", "16383")] {
        let bus = free_port().to_string();
        let node = Server::new(&["--cluster-enabled", "yes", "--cluster-port", &bus]).await;
        node.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", first, last]);
        nodes.push((node, bus));
    }
    let [(a, _), (b, bus)] = &nodes[..] else {
        unreachable!()
    };
    a.query::<()>(&["CLUSTER", "MEET", "127.0.0.1", &b.port.to_string(), bus]);
    let is_ready = |node: &Server| {
        node.query::<String>(&["CLUSTER", "INFO"])
            .contains("state:ok")
    };
    until("the cluster forms", || is_ready(a) && is_ready(b)).await;

    let fleets = [a, b].map(|node| node.builder().build().unwrap());
    for name in (0..8).map(|n| format!("api-{n}")) {
        take(&fleets[0].store(&name), &hourly(10), 7).await;
        assert_eq!(drain(&fleets[1].store(&name), &hourly(10), 0).await, 3);
    }
    for node in [a, b] {
        assert!(node.query::<u32>(&["DBSIZE"]) > 1);
    }

    let breakers = [Breaker::new("api"), Breaker::new("api")];
    fleets[0].share_breaker(&breakers[0]);
    fleets[1].share_breaker(&breakers[1]);
    breakers[0].trip(HOUR);
    until("the other opens", || breakers[1].state() == State::Open).await;
}
