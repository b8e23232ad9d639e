//! Retry and a breaker around SQLite, while another connection locks the database.
//!
//! `cargo run -p example-database`

mod orders;

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;
use tokio::time::sleep;
use tower::ServiceExt;
use tower_ai_breaker::{BoxError, Breaker};

const OPEN_FOR: Duration = Duration::from_secs(1);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let directory = tempfile::tempdir()?;
    run(&directory.path().join("orders.db"), &mut io::stdout()).await
}

async fn run(path: &Path, out: &mut impl Write) -> Result<(), BoxError> {
    let breaker = Breaker::builder("orders-db").open_for(OPEN_FOR).build()?;
    let orders = orders::open(path, breaker.clone())?;
    let other = Connection::open(path)?;

    let mut store = async |scene: &str, id| {
        let ending = match orders.clone().oneshot(id).await {
            Ok(()) => "stored".to_owned(),
            Err(error) => format!("{}: {error}", error.verdict()),
        };
        let status = breaker.status();
        let (state, failed) = (status.state, status.failed);
        writeln!(
            out,
            "{scene:<10}  {state:<9}  {failed:>2} failed  order {id} {ending}"
        )
    };

    store("healthy", 1).await?;
    store("duplicate", 1).await?;

    other.execute_batch("BEGIN EXCLUSIVE")?;
    let unlock_soon = async {
        sleep(Duration::from_millis(30)).await;
        other.execute_batch("COMMIT")
    };
    let (shown, unlocked) = tokio::join!(store("brief lock", 2), unlock_soon);
    shown?;
    unlocked?;

    other.execute_batch("BEGIN EXCLUSIVE")?;
    for id in 3..=8 {
        store("long lock", id).await?;
    }
    other.execute_batch("COMMIT")?;

    sleep(OPEN_FOR).await;
    for id in 9..=10 {
        store("unlocked", id).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lock_is_retried_and_opens_the_circuit_and_a_duplicate_does_neither() {
        let directory = tempfile::tempdir().unwrap();
        let (path, mut out) = (directory.path().join("orders.db"), Vec::new());
        run(&path, &mut out).await.unwrap();

        let out = String::from_utf8(out).unwrap();
        // How long the open circuit has left depends on the jitter.
        let lines = out.lines().filter_map(|line| line.split(';').next());
        assert_eq!(
            lines.collect::<Vec<_>>(),
            [
                "healthy     closed      0 failed  order 1 stored",
                "duplicate   closed      0 failed  order 1 invalid: UNIQUE constraint failed: orders.id",
                "brief lock  closed      1 failed  order 2 stored",
                "long lock   closed      4 failed  order 3 transient: database is locked",
                "long lock   closed      7 failed  order 4 transient: database is locked",
                "long lock   closed     10 failed  order 5 transient: database is locked",
                "long lock   closed     13 failed  order 6 transient: database is locked",
                "long lock   open       14 failed  order 7 transient: database is locked",
                "long lock   open       14 failed  order 8 rejected: the `orders-db` circuit is open",
                "unlocked    half-open  14 failed  order 9 stored",
                "unlocked    closed     14 failed  order 10 stored",
            ]
        );

        let db = Connection::open(path).unwrap();
        let query = "SELECT group_concat(id ORDER BY id) FROM orders";
        let ids: String = db.query_row(query, [], |row| row.get(0)).unwrap();
        assert_eq!(ids, "1,2,9,10");
    }
}
