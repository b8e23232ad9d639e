//! Shares quotas, pauses, circuits and budgets between the replicas of a service, through Redis or Valkey.
//!
//! ```no_run
//! use tower_ai_breaker::Breaker;
//! use tower_ai_ratelimit::{Limiter, Quota};
//! use tower_ai_redis::Fleet;
//!
//! let fleet = Fleet::new("redis://127.0.0.1:6379")?;
//!
//! // 600 a minute for all replicas together.
//! let limiter = Limiter::builder("search", Quota::per_minute(600))
//!     .store(fleet.store("search"))
//!     .build()?;
//!
//! // When it opens in one replica, it opens in all.
//! let breaker = Breaker::new("search");
//! fleet.share_breaker(&breaker);
//! # Ok::<(), tower_ai_redis::SettingError>(())
//! ```
//!
//! Quotas are taken atomically, on the server's clock. While Redis is slow or down, [`WhenDown`]
//! says what happens to calls, and sharing resumes by itself. A breaker never waits on Redis.
//!
//! # Features
//!
//! - `tls`: `rediss://` URLs, with rustls, `ring` and the system's root certificates.
//! - `cluster`: the URL may name any node of a cluster.

mod builder;
mod circuit;
mod connection;
mod fleet;
mod ledger;
mod link;
mod meter;
mod settings;
mod spending;
mod store;
mod worker;

pub use builder::FleetBuilder;
pub use fleet::{Fleet, Status};
pub use settings::WhenDown;
pub use tower_ai_breaker as breaker;
pub use tower_ai_budget as budget;
pub use tower_ai_core::SettingError;
pub use tower_ai_ratelimit as ratelimit;
