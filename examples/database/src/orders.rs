//! The part to copy: a database behind a shield, whose settings come from a file.

use std::path::Path;

use rusqlite::{Error, ErrorCode};
use tower_ai_shield::{BoxError, Failure, OnError, Outcome, Shield, Verdict, on_error};

use crate::sqlite::Table;

type Judge = fn(&Error) -> Outcome;

pub(crate) struct Orders {
    table: Table,
    pub(crate) shield: Shield<OnError<Error, Judge>>,
}

fn judge(error: &Error) -> Outcome {
    match error.sqlite_error_code() {
        // Nothing was written, so it is safe to try again.
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Verdict::Transient.into(),
        // The caller's mistake: not retried, and not held against the database.
        Some(ErrorCode::ConstraintViolation) => Verdict::Invalid.into(),
        // A full disk, say: it counts towards opening the circuit, but a retry will not help.
        _ => Outcome::new(Verdict::Transient).with_retryable(false),
    }
}

impl Orders {
    pub(crate) fn new(table: Table) -> Self {
        let shield = Shield::new("orders-db").classifier(on_error(judge as Judge));
        Self { table, shield }
    }

    /// Call it at the start, and whenever the file changes.
    pub(crate) fn load(&self, file: &Path) -> Result<(), BoxError> {
        let settings = toml::from_str(&std::fs::read_to_string(file)?)?;
        Ok(self.shield.configure(&settings)?)
    }

    pub(crate) async fn store(&self, id: u32) -> Result<(), Failure<Error>> {
        self.shield.run(|| self.table.clone().insert(id)).await
    }
}
