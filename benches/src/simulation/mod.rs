//! Seeded traffic through failing providers, on tokio's paused clock.

mod peer;
mod run;
mod scenario;
mod subjects;
pub mod sweep;
mod work;
mod world;

pub use peer::PeerSettings;
pub use run::{Request, Run, simulate, watch};
pub use scenario::{Crowd, Fault, Latency, Scenario, minutes, seconds};
pub use subjects::Subject;
pub use work::Work;
