//! A shield around SQLite while another connection locks the database. Its settings come from a
//! file, which changes halfway, and at the end its metrics are scraped. Then the database restarts under
//! steady calls, behind a shield with no settings.
//!
//! `cargo run -p example-database`

mod orders;
#[cfg(test)]
mod peer;
mod restart;
mod sqlite;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use rusqlite::Connection;
use tokio::time::sleep;
use tower_ai_shield::{BoxError, Failure};

use orders::Orders;
use sqlite::Table;

const SETTINGS: &str = include_str!("../orders.toml");

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    run(folder.path(), &mut io::stdout()).await?;
    restart::run(&folder.path().join("orders.db")).await
}

async fn run(folder: &Path, out: &mut impl Write) -> Result<(), BoxError> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let (db, file) = (folder.join("orders.db"), folder.join("orders.toml"));
    fs::write(&file, SETTINGS)?;
    let orders = Orders::new(Table::open(&db)?);
    orders.load(&file)?;
    let other = Connection::open(&db)?;

    let mut store = async |scene: &str, id| {
        let ending = match orders.store(id).await {
            Ok(()) => "stored".to_owned(),
            Err(Failure::Service(error)) => format!("failed: {error}"),
            Err(ours) => format!("refused: {ours}"),
        };
        let status = orders.shield.status().breaker;
        let (state, failed) = (status.state, status.failed);
        writeln!(
            out,
            "{scene:<10}  {state:<9}  {failed} failed  order {id} {ending}"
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
    store("long lock", 3).await?;

    // An operator turns retries off. The breaker keeps the three failures that it has counted.
    fs::write(
        &file,
        SETTINGS.replace("max_attempts = 3", "max_attempts = 1"),
    )?;
    orders.load(&file)?;
    for id in 4..=6 {
        store("no retries", id).await?;
    }
    other.execute_batch("COMMIT")?;

    sleep(Duration::from_secs(1)).await;
    for id in 7..=8 {
        store("unlocked", id).await?;
    }

    // A server would give this text at `/metrics`.
    Ok(write!(out, "\n{}", metrics.render())?)
}
