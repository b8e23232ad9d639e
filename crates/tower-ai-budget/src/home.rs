//! What keeps a budget's costs for the next process.

use std::pin::Pin;
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::Error;

use crate::ledger::{Nanos, SpendLog};

pub(crate) type Flushing = Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>;

pub(crate) trait Home: Send {
    /// Keeps `amount`, which was paid `age` ago, and the ledger's period.
    fn write(&self, ledger: &SpendLog, now: Instant, age: Duration, amount: Nanos);

    /// The part of a restored cost that it did not hold already.
    fn claim(&mut self, ledger: &SpendLog, now: Instant, age: Duration, amount: Nanos) -> Nanos;

    fn flush(&self) -> Flushing;
}
