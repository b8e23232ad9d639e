//! A blocking database as an async function.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, Error, Result, ffi};

/// It has no connection while it is stopped.
#[derive(Clone)]
pub(crate) struct Table(Arc<Mutex<Option<Connection>>>);

impl Table {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let table = Self(Arc::default());
        table.start(path)?;
        Ok(table)
    }

    pub(crate) fn start(&self, path: &Path) -> Result<()> {
        let db = Connection::open(path)?;
        db.execute_batch("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY)")?;
        // SQLite would wait for a lock itself, on a blocked thread and unseen by the breaker.
        db.busy_timeout(Duration::ZERO)?;
        *self.connection() = Some(db);
        Ok(())
    }

    /// Every call fails until the next `start`, as at a server that is restarting.
    pub(crate) fn stop(&self) {
        *self.connection() = None;
    }

    pub(crate) async fn insert(self, id: u32) -> Result<()> {
        let insert = "INSERT INTO orders (id) VALUES (?1)";
        self.query(move |db| db.execute(insert, [id]).map(drop))
            .await
    }

    pub(crate) async fn count(self) -> Result<u32> {
        let count = "SELECT count(*) FROM orders";
        self.query(|db| db.query_row(count, [], |row| row.get(0)))
            .await
    }

    async fn query<T: Send + 'static>(
        self,
        query: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let result = tokio::task::spawn_blocking(move || match &*self.connection() {
            Some(db) => query(db),
            None => Err(Error::SqliteFailure(
                ffi::Error::new(ffi::SQLITE_CANTOPEN),
                None,
            )),
        });
        result.await.expect("the query should not panic")
    }

    fn connection(&self) -> MutexGuard<'_, Option<Connection>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
