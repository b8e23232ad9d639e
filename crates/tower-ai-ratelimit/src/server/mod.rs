//! Quotas for a server's own callers, told apart by API key or by address.
//!
//! ```
//! use std::net::SocketAddr;
//! use tower_ai_ratelimit::Quota;
//! use tower_ai_ratelimit::server::{CallerLimitLayer, Callers};
//!
//! let callers = Callers::builder()
//!     .key_header("x-api-key")
//!     .peer(SocketAddr::ip) // With axum: `|peer: &ConnectInfo<SocketAddr>| peer.ip()`.
//!     .trusted_proxies("x-forwarded-for", ["10.0.0.0/8"])
//!     .build()?;
//! let layer = CallerLimitLayer::new(callers, Quota::per_minute(60))?.headers();
//! # Ok::<(), tower_ai_ratelimit::SettingError>(())
//! ```
//!
//! For gRPC, give [`Callers::of`] to [`RateLimitLayer::keyed`](crate::RateLimitLayer::keyed).

mod caller;
mod callers;
mod headers;
mod layer;
mod proxy;

pub use caller::Caller;
pub use callers::{Callers, CallersBuilder};
pub use layer::{CallerLimitLayer, CallerLimitService, ResponseFuture};
