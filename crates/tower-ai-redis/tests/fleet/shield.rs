//! A `Shield` around a program's own calls to Redis, while the server restarts or is paused.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, RedisError, RedisResult, cmd};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower_ai_shield::{Classify, Failure, Outcome, Shield, Verdict, on_error};

use crate::support::Server;

const TIMEOUT: Duration = Duration::from_millis(200);

/// With none of the driver's own time limits, so that only the shield cuts a call.
async fn connect(url: &str) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    let client = Client::open(url)?;
    client
        .get_multiplexed_async_connection_with_config(&config)
        .await
}

type Reads = JoinSet<Result<(), Failure<RedisError>>>;

/// Starts `count` reads, about 200 a second, and does not wait for them to end.
async fn start_reads(shield: &Shield, server: &Server, count: usize) -> Reads {
    let mut reads = Reads::new();
    for _ in 0..count {
        let (shield, url) = (shield.clone(), server.url());
        reads.spawn(async move {
            let read = || async {
                cmd("GET")
                    .arg("n")
                    .exec_async(&mut connect(&url).await?)
                    .await
            };
            shield.run(read).await
        });
        sleep(Duration::from_millis(5)).await;
    }
    reads
}

async fn failures(reads: Reads) -> usize {
    let results = reads.join_all().await;
    results.iter().filter(|it| it.is_err()).count()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_restart_under_steady_reads_fails_at_most_a_handful() {
    let (mut server, shield) = (Server::new(&[]).await, Shield::new("r"));
    assert_eq!(failures(start_reads(&shield, &server, 200).await).await, 0);
    server.kill();
    let during = start_reads(&shield, &server, 17).await;
    server.start().await;
    let after = start_reads(&shield, &server, 400).await;

    let failed = failures(during).await + failures(after).await;
    assert!(
        shield.status().breaker.failed > 0,
        "no read met the restart"
    );
    assert!(failed <= 5, "{failed} of 417 failed");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn reads_succeed_again_soon_after_a_pause() {
    let (server, shield) = (Server::new(&[]).await, Shield::new("r").timeout(TIMEOUT));
    start_reads(&shield, &server, 200).await.join_all().await;
    server.signal("STOP");
    let _during = start_reads(&shield, &server, 300).await;
    server.signal("CONT");
    let _while_probing = start_reads(&shield, &server, 400).await;

    let failed = failures(start_reads(&shield, &server, 200).await).await;
    assert!(shield.status().breaker.failed > 0, "no read met the pause");
    // A busy machine may hold up a few past the timeout.
    assert!(failed <= 10, "{failed} of 200 failed");
}

/// How often one `INCR`, sent to a paused server and cut by the timeout, takes effect.
async fn increments(shield: Shield<impl Classify<(), ()> + Clone>) -> u32 {
    let (server, shield) = (Server::new(&[]).await, shield.timeout(TIMEOUT));
    let mut connection = connect(&server.url()).await.unwrap();
    server.signal("STOP");
    let increment = || async {
        cmd("INCR")
            .arg("n")
            .exec_async(&mut connection.clone())
            .await
    };
    let result = shield.run(increment).await;
    assert!(matches!(result, Err(Failure::TimedOut(_))), "{result:?}");
    server.signal("CONT");
    // On the same connection, so Redis answers it after every `INCR`.
    cmd("GET")
        .arg("n")
        .query_async(&mut connection)
        .await
        .unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_write_that_timed_out_is_not_sent_again() {
    assert_eq!(increments(Shield::new("r")).await, 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_write_that_timed_out_is_not_sent_again_under_a_classifier_that_forbids_retries() {
    let never = on_error(|_: &RedisError| Outcome::new(Verdict::Transient).with_retryable(false));
    assert_eq!(increments(Shield::new("r").classifier(never)).await, 1);
}
