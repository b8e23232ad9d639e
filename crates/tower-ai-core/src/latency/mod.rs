//! How long a service takes, and whether it has fallen silent.

mod layer;
mod silence;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::kit::lock;
pub use layer::{LatencyFuture, LatencyLayer, LatencyService};
pub use silence::Silence;
use silence::Tracker;

/// What is learned of how long a service takes to answer. Clones share it.
///
/// A [`LatencyLayer`] feeds it. A breaker can then open when the service falls silent, and a chain
/// can give an overdue call a rival. Keep one for each kind of work that takes a different time.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// use std::time::Duration;
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_ai_core::latency::{Latency, LatencyLayer};
///
/// let latency = Latency::new();
/// let search = LatencyLayer::new(latency.clone()).layer(service_fn(async |_: &str| {
///     tokio::time::sleep(Duration::from_millis(200)).await;
///     std::io::Result::Ok(())
/// }));
/// search.oneshot("tide tables").await.unwrap();
/// assert_eq!(latency.quantile(0.5).unwrap().as_millis() / 100, 2);
/// # }
/// ```
#[derive(Clone, Default)]
pub struct Latency(Arc<Mutex<Tracker>>);

crate::opaque_debug!(Latency);

impl Latency {
    /// Nothing is known yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The time within which this share of the last 256 answers came, rounded up by at most 9%.
    ///
    /// It is `None` until there has been an answer. A stream answers at its first content.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        lock(&self.0).samples.quantile(share)
    }

    /// The evidence, if the service is silent.
    ///
    /// It is silent when the calls begun since the newest one that it answered have gone unanswered
    /// for longer than chance explains once in a million times, even if its work had doubled. That
    /// takes at least 20 earlier answers, three calls and a second. One [caller](crate::Context::with_caller)'s
    /// calls are never enough.
    pub fn silence(&self) -> Option<Silence> {
        lock(&self.0).silence(Instant::now())
    }

    /// Forgets the calls that went unanswered, once the service is known to be back.
    pub fn forget_silence(&self) {
        lock(&self.0).forget_silence();
    }

    /// When the newest of the calls that the service has answered was sent.
    pub fn last_answered(&self) -> Option<Instant> {
        lock(&self.0).last_answered
    }
}
