//! Deadline, retry, breaker, limiter and timeout in one value, in the recommended order and under
//! one classifier. A [`Shield`] guards a plain async function, and is a tower layer too.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! use std::{io, time::Duration};
//! use tower_ai_shield::{Failure, Shield, Verdict, on_error};
//!
//! # async fn find_order(_: u32) -> io::Result<String> { Err(io::ErrorKind::NotFound.into()) }
//! let orders = Shield::new("orders-db")
//!     .timeout(Duration::from_secs(2))
//!     .classifier(on_error(|error: &io::Error| match error.kind() {
//!         io::ErrorKind::NotFound => Verdict::Invalid, // No retry, and no fault of the database.
//!         _ => Verdict::Transient,
//!     }));
//!
//! match orders.run(|| find_order(7)).await {
//!     Ok(order) => println!("{order}"),
//!     Err(Failure::Service(error)) if error.kind() == io::ErrorKind::NotFound => println!("none"),
//!     Err(failure) => println!("try later: {failure}"),
//! }
//! # assert_eq!(orders.status().breaker.failed, 0);
//! # }
//! ```
//!
//! Your function's own errors are retried. A call that the shield cut at its timeout is not, since it
//! may have taken effect. [`Shield::repeat`] says otherwise, for a read or for a write.
//!
//! # Features
//!
//! - `serde`: reads [`Settings`] from a file.
//! - `metrics`: its retry, breaker and limiter report to the `metrics` facade.
//! - `http`, `grpc`: the modules of those names, with their classifiers.

mod failure;
mod run;
mod service;
mod settings;
mod shield;
mod time_limit;
mod timed;

pub use failure::Failure;
pub use service::ShieldService;
pub use settings::Settings;
pub use shield::{Shield, Status};
pub use timed::{Timed, TimedFuture};
pub use tower_ai_breaker as breaker;
#[cfg(feature = "grpc")]
pub use tower_ai_core::grpc;
#[cfg(feature = "http")]
pub use tower_ai_core::http;
pub use tower_ai_ratelimit as ratelimit;
pub use tower_ai_retry as retry;

tower_ai_core::reexport!();
