//! What the `compare` and `outages` binaries share. `docs/performance.md` has the figures.

pub mod allocations;
pub mod compare;
pub mod layers;
pub mod report;
pub mod simulation;

/// Our name as a subject.
pub const OURS: &str = "tower-ai";

/// The nearest peer's.
pub const RESILIENCE: &str = "tower-resilience";
