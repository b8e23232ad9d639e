//! A blocking database as an async function.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rusqlite::Connection;

#[derive(Clone)]
pub(crate) struct Table(Arc<Mutex<Connection>>);

impl Table {
    pub(crate) fn open(path: &Path) -> rusqlite::Result<Self> {
        let db = Connection::open(path)?;
        db.execute_batch("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY)")?;
        // SQLite would wait for a lock itself, on a blocked thread and unseen by the breaker.
        db.busy_timeout(Duration::ZERO)?;
        Ok(Self(Arc::new(Mutex::new(db))))
    }

    pub(crate) async fn insert(self, id: u32) -> rusqlite::Result<()> {
        let write = tokio::task::spawn_blocking(move || {
            let db = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            db.execute("INSERT INTO orders (id) VALUES (?1)", [id])
        });
        write.await.expect("the write should not panic").map(drop)
    }
}
