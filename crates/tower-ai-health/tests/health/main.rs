//! The crate as its users drive it, on a paused clock.

mod alerts;
mod availability;
mod browser;
mod exports;
mod figures;
mod page;
mod support;
