//! The real binary, against mock providers on loopback.
#![cfg(unix)]

mod answers;
mod bounds;
mod callers;
mod errors;
mod lifecycle;
mod losses;
mod models;
mod operator;
mod python;
mod replicas;
#[cfg(target_os = "linux")]
mod soak;
mod support;
mod tenants;
