//! Faults injected into a real service.

mod body;
mod builder;
mod fault;
mod future;
mod http;
pub(crate) mod plan;
mod service;

use std::sync::{Arc, Mutex};

use tokio::time::Instant;
use tower_ai_core::kit::lock;

pub use body::ChaosBody;
pub use builder::ChaosBuilder;
pub use fault::{Fault, Injected};
pub use future::ChaosFuture;
pub use http::{HttpChaosFuture, HttpChaosLayer, HttpChaosService};
use plan::ChaosPlan;
pub use service::{ChaosLayer, ChaosService};

/// Decides which calls meet a [`Fault`]. Clones share the plan, the switch and the counts.
///
/// The same seed and the same order of calls give the same faults.
///
/// ```
/// use std::time::Duration;
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_ai_testkit::{Chaos, ChaosLayer, Fault};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let chaos = Chaos::builder(7).rate(0.1, Fault::Latency(Duration::from_secs(2))).build()?;
/// let double = ServiceBuilder::new()
///     .layer(ChaosLayer::new(chaos.clone()))
///     .service_fn(|n: u32| async move { Ok::<_, std::io::Error>(n * 2) });
/// assert_eq!(double.clone().oneshot(21).await?, 42);
///
/// chaos.force(Fault::Error);
/// assert!(double.oneshot(21).await.is_err());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Chaos(Arc<Mutex<ChaosState>>);

#[derive(Debug)]
struct ChaosState {
    plan: ChaosPlan,
    start: Instant,
    random: fastrand::Rng,
    switch: Switch,
    status: ChaosStatus,
}

#[derive(Debug)]
enum Switch {
    Planned,
    Always(Option<Fault>),
}

/// What a [`Chaos`] has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChaosStatus {
    /// Calls seen.
    pub calls: u64,
    /// Calls that were given a fault.
    pub injected: u64,
}

impl Chaos {
    fn start(seed: u64, plan: ChaosPlan) -> Self {
        Self(Arc::new(Mutex::new(ChaosState {
            plan,
            start: Instant::now(),
            random: fastrand::Rng::with_seed(seed),
            switch: Switch::Planned,
            status: ChaosStatus::default(),
        })))
    }

    /// Gives every new call this fault, whatever the plan says.
    pub fn force(&self, fault: Fault) {
        lock(&self.0).switch = Switch::Always(Some(fault));
    }

    /// Leaves every new call alone. A call that already hangs goes on hanging.
    pub fn pause(&self) {
        lock(&self.0).switch = Switch::Always(None);
    }

    /// Goes back to the plan, whose clock has kept running.
    pub fn resume(&self) {
        lock(&self.0).switch = Switch::Planned;
    }

    /// The counts so far.
    pub fn status(&self) -> ChaosStatus {
        lock(&self.0).status
    }

    fn next_fault(&self) -> Option<Fault> {
        let mut state = lock(&self.0);
        // Drawn for every call, so that switching does not change the fate of later ones.
        let draw = state.random.f64();
        let fault = match state.switch {
            Switch::Always(fault) => fault,
            Switch::Planned => state
                .plan
                .pick(state.status.calls, state.start.elapsed(), draw),
        };
        state.status.calls += 1;
        state.status.injected += u64::from(fault.is_some());
        fault
    }
}

impl Default for Chaos {
    fn default() -> Self {
        Self::new()
    }
}
