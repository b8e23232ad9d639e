use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tower_ai_testkit::Reply;

use crate::support::*;

#[tokio::test]
#[ignore = "needs redis-server on PATH"]
async fn gateways_with_the_same_redis_and_prefix_share_a_quota() {
    let free = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = free.local_addr().unwrap();
    drop(free);
    let folder = tempfile::tempdir().unwrap();
    let _redis = Command::new("redis-server")
        .args(["--bind", "127.0.0.1", "--save", "", "--logfile", "log"])
        .args(["--port", &address.port().to_string()])
        .current_dir(&folder)
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    until("it listens", async || {
        TcpStream::connect(address).await.is_ok()
    })
    .await;

    let (mock, server) = mock(Reply::echo()).await;
    let url = format!("redis://{address}");
    let start = async |prefix| {
        let top = format!("deadline = '10s'\nredis_prefix = '{prefix}'");
        Gateway::over(&server, &top, "requests_per_minute = 6", &["--redis", &url]).await
    };
    let (one, two, apart) = (
        start("ours").await,
        start("ours").await,
        start("other").await,
    );

    // An uneven split, which fixed shares of the quota would refuse.
    let mut statuses = Vec::new();
    for gateway in [&one, &one, &one, &one, &one, &two, &two, &one, &apart] {
        statuses.push(gateway.chat(&ask("hi", false)).await.status());
    }
    assert_eq!(statuses, [200, 200, 200, 200, 200, 200, 429, 429, 200]);
    assert_eq!(mock.calls(), 7);
}
