//! A rate limiter for any tower service that fills a quota and never exceeds it.
//!
//! It meters requests, tokens and calls in flight together, and serves waiters in order:
//! by [`Priority`], then with [tenants](Cost::tenant) taking turns, then first in, first out. It can
//! also [shed overload](LimiterBuilder::shed_overload), and
//! [find](LimiterBuilder::adaptive_concurrency) how many calls a service can take at once.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower_ai_ratelimit::BoxError> {
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_ai_ratelimit::{Quota, RateLimitLayer};
//!
//! let api = ServiceBuilder::new()
//!     .layer(RateLimitLayer::new(Quota::per_second(2)))
//!     .service_fn(|n: u32| async move { Ok::<_, std::io::Error>(n) });
//!
//! let start = tokio::time::Instant::now();
//! for n in 0..3 {
//!     api.clone().oneshot(n).await?;
//! }
//! assert_eq!(start.elapsed().as_millis(), 1010); // The third call waited for a slot.
//! # Ok(()) }
//! ```
//!
//! It also learns from what the [classifier](RateLimitLayer::classifier) reads in replies, so it
//! works with no numbers configured, and when another program spends the same quota:
//!
//! - [`Throttled`](Verdict::Throttled) replies slow the flow by their share, for as long as that makes
//!   them rarer.
//! - One that shows the quota to be spent, or comes in a long run or after 10 s with no success, pauses
//!   all callers for its hint (a day at most), or else for 1 s. They are then released over about 2 s.
//! - What the service says remains is a further quota, which refills evenly until its reset.
//! - In a learned wait of over a minute, one call goes each minute as a scout. Its success ends the wait.
//! - A waiter with a deadline leaves time for the call itself, going by how long recent calls took.
//!
//! [`Limiter`] works without tower, [`Limiters`] keeps one for each key, and a [`store`] shares one
//! between processes. The `http` feature adds the `http` module, with a classifier for HTTP, and
//! `server` a module that limits a server's own callers. The `serde` feature reads [`Settings`] from
//! a file, and `metrics` reports to that facade.

mod admission;
mod builder;
mod concurrency;
mod cost;
mod future;
mod keyed;
mod layer;
mod learned;
mod limiter;
mod machine;
mod permit;
mod place;
mod queue;
mod quota;
mod refusal;
mod rules;
#[cfg(feature = "server")]
pub mod server;
mod service;
mod settings;
mod state;
mod status;
pub mod store;
mod unsent;

pub use builder::LimiterBuilder;
pub use cost::{Cost, CostOf, NoTokens};
pub use future::ResponseFuture;
pub use keyed::{ByKey, Limiters};
pub use layer::RateLimitLayer;
pub use limiter::Limiter;
pub use permit::Permit;
pub use quota::{Limits, Quota};
pub use service::RateLimitService;
pub use settings::Settings;
pub use status::Status;
#[cfg(feature = "grpc")]
pub use tower_ai_core::grpc;
#[cfg(feature = "http")]
pub use tower_ai_core::http;

tower_ai_core::reexport!();
