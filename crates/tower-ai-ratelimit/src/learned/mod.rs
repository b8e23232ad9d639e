//! What replies teach a limiter: pauses, the quota that the service states, and a pace.
//!
//! A flow is slowed by a quarter at the least. Throttles with no success for 10 s pause everyone. A
//! stated remainder with no reset takes its window from the header's name, or else 10 s.

pub(crate) mod branch;
pub(crate) mod even;
pub(crate) mod pause;
pub(crate) mod stated;
pub(crate) mod throttles;
