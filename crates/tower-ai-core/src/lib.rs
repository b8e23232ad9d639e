//! What the tower-ai layers share, so that they agree in any order.
//!
//! A [classifier](Classify) reads each reply or error as a [`Verdict`]. Every layer acts on that
//! verdict, and every layer fails with the same flat [`Error`].
//!
//! ```
//! use std::io;
//! use tower_ai_core::{Classify, Verdict, on_error};
//!
//! let classifier = on_error(|error: &io::Error| match error.kind() {
//!     io::ErrorKind::InvalidInput => Verdict::Invalid,
//!     _ => Verdict::Transient,
//! });
//!
//! let error = io::Error::from(io::ErrorKind::InvalidInput);
//! let outcome = Classify::<(), ()>::error(&classifier, &error);
//! assert_eq!(outcome.verdict(), Verdict::Invalid);
//! ```
//!
//! # Features
//!
//! - `http`: the `http` module, with a classifier for HTTP, wait hints and replayable bodies.
//! - `hyper-util`: that classifier also knows hyper-util's connect errors as never sent.
//! - `grpc`: the `grpc` module, with a classifier for gRPC and a layer that reads trailers.
//! - `metrics`: the layers built on this crate report to the `metrics` facade.
//! - `serde`: [`Usage`] can be written and read.

mod classify;
mod completion;
mod context;
mod deadline;
mod error;
#[cfg(feature = "grpc")]
pub mod grpc;
#[cfg(feature = "http")]
pub mod http;
#[doc(hidden)]
pub mod kit;
pub mod latency;
mod outcome;
pub mod parts;
mod priority;
mod repeat;
mod report;
mod setting;
mod stamp;
mod timeout;
mod usage;
mod verdict;

pub use classify::{Classify, OnError, Plain, on_error, on_result};
pub use completion::{Completer, Completion};
pub use context::{Context, OutageWait, Past, Patience};
pub use deadline::{Deadline, Scoped};
pub use error::{Error, ServiceError};
pub use outcome::Outcome;
pub use priority::Priority;
pub use repeat::Repeat;
pub use report::{Attempt, Report, Source};
pub use setting::SettingError;
pub use timeout::TimedOut;
pub use usage::{Allowance, Allowances, Usage};
pub use verdict::{Rejection, Verdict};

/// Any error, as classifiers see it.
pub type DynError = dyn std::error::Error + Send + Sync + 'static;

/// Any error, boxed. The same type as `tower::BoxError`.
pub type BoxError = Box<DynError>;
