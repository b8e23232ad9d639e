//! The crate as its users drive it, on a paused clock.

mod alerts;
mod availability;
mod browser;
mod chromium;
mod exports;
mod figures;
mod headline;
mod incidents;
mod page;
mod requests;
mod spend;
mod support;
