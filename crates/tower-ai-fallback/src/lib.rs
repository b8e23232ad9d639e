//! What to do when a service fails: ask another, serve the last good answer, give a static one, or
//! put the request off until later.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower_ai_fallback::BoxError> {
//! use std::io;
//! use tower::{ServiceBuilder, ServiceExt, service_fn};
//! use tower_ai_fallback::{AnswerLayer, Chain};
//!
//! let chain = Chain::builder()
//!     .member("primary", service_fn(|_: u32| async { Err(io::Error::other("down")) }))
//!     .member("replica", service_fn(|id: u32| async move { io::Result::Ok(format!("user {id}")) }))
//!     .build()?;
//! let users = ServiceBuilder::new()
//!     .layer(AnswerLayer::new(|_: &u32, _| Some("a guest".to_owned())))
//!     .service(chain);
//!
//! assert_eq!(users.oneshot(7).await?, "user 7");
//! # Ok(()) }
//! ```
//!
//! | Step | Use it for |
//! |---|---|
//! | [`Chain`] | any number of services of any types, with weights, a preferred member and [`Rivals`] |
//! | [`FallbackLayer`] | one second service, with no allocation while the first succeeds |
//! | [`ValidateLayer`] | making a failure of an answer that is no use, so that the others act on it |
//! | [`CacheLayer`] | the last good answer, served only on failure |
//! | [`AnswerLayer`] | a static or computed answer |
//! | [`Queue`] | a ticket now, and the answer when capacity returns |
//!
//! None of them hides the caller's own mistake: [`Verdict::Invalid`] is returned. Where the
//! classifier has a place for a [`Report`], as the one in the `http` feature's `http` module has, a
//! response says who answered and carries the failures behind it.

pub mod answer;
pub mod cache;
mod chain;
mod degrade;
mod erased;
mod outcomes;
pub mod pair;
pub mod queue;
pub mod validate;

pub use answer::AnswerLayer;
pub use cache::{Cache, CacheLayer};
pub use chain::{Chain, ChainBuilder, ChainEvent, ChainStatus, MemberStatus, Rivals, Route};
pub use pair::FallbackLayer;
pub use queue::{Queue, Submitted};
#[cfg(feature = "grpc")]
pub use tower_ai_core::grpc;
#[cfg(feature = "http")]
pub use tower_ai_core::http;
pub use validate::ValidateLayer;

tower_ai_core::reexport!();
