//! The database restarts under steady reads, made with no guard and through `Shield::new`.

use std::path::Path;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;
use tower_ai_shield::{BoxError, Shield};

use crate::sqlite::Table;

const CALLS: u32 = 400;
const GAP: Duration = Duration::from_millis(5);

/// Fails unless the shield loses almost no call, and fewer than no guard.
pub(crate) async fn run(db: &Path) -> Result<(), BoxError> {
    let (table, shield) = (Table::open(db)?, Shield::new("orders-db"));
    let (mut unguarded, mut shielded) = (JoinSet::new(), JoinSet::new());
    for call in 0..CALLS {
        // Down for about a tenth of a second.
        match call {
            100 => table.stop(),
            120 => table.start(db)?,
            _ => {}
        }
        unguarded.spawn(table.clone().count());
        let (table, shield) = (table.clone(), shield.clone());
        shielded.spawn(async move { shield.run(|| table.clone().count()).await });
        sleep(GAP).await;
    }

    let (unguarded, shielded) = (failures(unguarded).await, failures(shielded).await);
    println!("a restart, with no guard     {unguarded:>3} of {CALLS} calls failed");
    println!("a restart, with Shield::new  {shielded:>3} of {CALLS} calls failed");
    if shielded > 2 || shielded >= unguarded {
        return Err("the shield did not ride out the restart".into());
    }
    Ok(())
}

async fn failures<E: 'static>(calls: JoinSet<Result<u32, E>>) -> usize {
    let results = calls.join_all().await;
    results.iter().filter(|it| it.is_err()).count()
}
