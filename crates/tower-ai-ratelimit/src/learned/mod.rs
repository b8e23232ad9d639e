//! What replies teach a limiter: pauses, the quota that the service states, and a pace.

pub(crate) mod branch;
pub(crate) mod even;
pub(crate) mod pause;
pub(crate) mod stated;
pub(crate) mod throttles;
