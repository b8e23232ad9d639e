//! The part to copy: a blocking database as a tower service, behind retry and a breaker.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode};
use tower::ServiceBuilder;
use tower::util::BoxCloneSyncService;
use tower_ai_breaker::{Breaker, BreakerLayer};
use tower_ai_retry::{
    Backoff, BoxError, Error, Outcome, RetryLayer, RetryPolicy, Verdict, on_error,
};

/// Stores an order by its id.
pub(crate) type Orders = BoxCloneSyncService<u32, (), Error>;

pub(crate) fn open(path: &Path, breaker: Breaker) -> Result<Orders, BoxError> {
    let db = Connection::open(path)?;
    db.execute_batch("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY)")?;
    // SQLite would wait for a lock itself, on a blocked thread and unseen by the breaker.
    db.busy_timeout(Duration::ZERO)?;
    let db = Arc::new(Mutex::new(db));

    let classifier = on_error(|error: &rusqlite::Error| match error.sqlite_error_code() {
        // Nothing was written, so it is safe to try again.
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Verdict::Transient.into(),
        // The caller's mistake: not retried, and not held against the database.
        Some(ErrorCode::ConstraintViolation) => Verdict::Invalid.into(),
        // A full disk, say: it counts towards opening the circuit, but a retry will not help.
        _ => Outcome::new(Verdict::Transient).with_retryable(false),
    });
    let backoff = Backoff::exponential(Duration::from_millis(100), Duration::from_secs(1));
    let policy = RetryPolicy::builder().backoff(backoff).build()?;

    let service = ServiceBuilder::new()
        .layer(RetryLayer::new().policy(policy).classifier(classifier))
        .layer(BreakerLayer::new(breaker).classifier(classifier))
        .service_fn(move |id| insert(Arc::clone(&db), id));
    Ok(Orders::new(service))
}

async fn insert(db: Arc<Mutex<Connection>>, id: u32) -> Result<(), BoxError> {
    let write = move || {
        let db = db.lock().unwrap_or_else(PoisonError::into_inner);
        db.execute("INSERT INTO orders (id) VALUES (?1)", [id])
    };
    tokio::task::spawn_blocking(write).await??;
    Ok(())
}
