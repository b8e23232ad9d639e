//! A circuit breaker for any tower service, or any future.
//!
//! After too many failures the circuit opens, and calls fail at once instead of piling onto a sick
//! service. Later a few probes are let through, and if they succeed the circuit closes.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower_ai_breaker::BoxError> {
//! use std::{io, time::Duration};
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_ai_breaker::{Breaker, BreakerLayer, State, Verdict};
//!
//! let breaker = Breaker::builder("orders-db").consecutive_failures(2).build()?;
//! let db = ServiceBuilder::new()
//!     .layer(BreakerLayer::new(breaker.clone()))
//!     .service_fn(|_query: &str| async { Err::<(), _>(io::Error::other("connection lost")) });
//!
//! for _ in 0..2 {
//!     db.clone().oneshot("select 1").await.unwrap_err();
//! }
//! assert_eq!(breaker.state(), State::Open);
//!
//! let error = db.oneshot("select 1").await.unwrap_err();
//! assert_eq!(error.verdict(), Verdict::Rejected);
//! assert_eq!(error.retry_after(), Some(Duration::from_millis(500)));
//! # Ok(()) }
//! ```
//!
//! Only [`Verdict::Transient`] is a failure. A reply that turns a request down is a sign of life.
//! Throttling, another layer's rejection and a dropped call are neutral: they neither count nor
//! reset a count. Say which is which with [`BreakerLayer::classifier`].
//!
//! [`BreakerBuilder`] lists the trip rules, [`Breaker`] works without tower, and [`Breakers`] keeps
//! one circuit for each key. The `http` feature adds the `http` module, with a classifier for which
//! a 503 response is a failure.
//!
//! The `serde` feature reads [`Settings`] from a file, and `metrics` reports to that facade.

mod batches;
mod breaker;
mod builder;
mod call;
mod callers;
mod circuit;
mod future;
mod keyed;
mod layer;
mod machine;
mod meters;
mod outage;
mod permit;
mod rules;
mod run;
mod service;
mod settings;
mod status;
mod sync;
mod window;

pub use breaker::Breaker;
pub use builder::BreakerBuilder;
pub use future::ResponseFuture;
pub use keyed::{Breakers, ByKey};
pub use layer::BreakerLayer;
pub use permit::Permit;
pub use service::BreakerService;
pub use settings::Settings;
pub use status::{Cause, State, Status, Transition};
#[cfg(feature = "grpc")]
pub use tower_ai_core::grpc;
#[cfg(feature = "http")]
pub use tower_ai_core::http;
pub use window::Window;

#[doc(no_inline)]
pub use tower_ai_core::{
    BoxError, Classify, DynError, Error, OnError, Outcome, Rejection, SettingError, Verdict,
    latency, on_error, on_result,
};
