//! Retry, hedging, timeouts and deadlines for any tower service.
//!
//! Retry backs off with jitter, obeys a service's wait hints, and pays from a shared budget so that
//! an outage is not multiplied.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() {
//! use std::{io, time::Duration};
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_ai_retry::{DeadlineLayer, RetryLayer, TimeoutLayer};
//!
//! let db = ServiceBuilder::new()
//!     .layer(DeadlineLayer::new(Duration::from_secs(10))) // All attempts together.
//!     .layer(RetryLayer::new())
//!     .layer(TimeoutLayer::new(Duration::from_secs(2))) // Each attempt.
//!     .service_fn(|_query: &str| async { Err::<(), _>(io::Error::other("connection lost")) });
//!
//! let error = db.oneshot("select 1").await.unwrap_err();
//! assert_eq!(error.attempts().len(), 3);
//! assert!(error.downcast_ref::<io::Error>().is_some());
//! # }
//! ```
//!
//! [`Verdict::Transient`] and [`Verdict::Throttled`] are retried; say which is which with
//! [`RetryLayer::classifier`]. [`RetryPolicy`] holds the settings and works without tower.
//!
//! Requests must be `Clone`. For HTTP bodies that are not, the `http` feature adds the `http`
//! module, with `ReplayLayer` and a classifier that repeats only what is safe.
//!
//! The `serde` feature reads [`Settings`] from a file, and `metrics` reports to that facade.

mod backoff;
mod budget;
mod builder;
pub mod deadline;
mod future;
pub mod hedge;
mod layer;
mod policy;
mod progress;
mod release;
mod rules;
mod run;
mod service;
mod settings;
mod status;
pub mod timeout;

pub use backoff::{Backoff, Jitter};
pub use builder::RetryPolicyBuilder;
pub use deadline::DeadlineLayer;
pub use future::ResponseFuture;
pub use hedge::{HedgeDelay, HedgeLayer};
pub use layer::RetryLayer;
pub use policy::RetryPolicy;
pub use service::RetryService;
pub use settings::{Budget, Settings};
pub use status::{Event, OutOf, Status};
pub use timeout::TimeoutLayer;
#[cfg(feature = "grpc")]
pub use tower_ai_core::grpc;
#[cfg(feature = "http")]
pub use tower_ai_core::http;

tower_ai_core::reexport!();
