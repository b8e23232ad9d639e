//! A resilient multi-provider AI client, and the tower layers it is made of.
//!
//! ```
//! use std::time::Duration;
//! use tower_ai::{Client, Provider};
//!
//! # use tower_ai_testkit::{MockProvider, Reply};
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower_ai::BoxError> {
//! # let server = MockProvider::new(Reply::text("It is a lease.")).listen().await?;
//! # let url = server.url();
//! # let down = MockProvider::new(Reply::status(503));
//! let ai = Client::builder()
//!     .provider(
//!         Provider::gemini("MODEL").requests_per_minute(60)
//! #       .key("test").http_service(down)
//!     )
//!     .provider(
//!         Provider::openai_compatible("deepseek", url, "MODEL").key_from_env("DEEPSEEK_API_KEY")
//! #       .key("test")
//!     )
//!     .serve_stale_for(Duration::from_secs(3600))
//!     .build()?;
//! let reply = ai.chat("Summarise this contract: ...").await?;
//! println!("{} (from {}, {} attempts)", reply.text(), reply.source(), reply.attempts().len());
//! # assert_eq!((reply.source().as_str(), reply.attempts().len()), ("deepseek", 2));
//! # Ok(()) }
//! ```
//!
//! [`Client`] is only a composition of layers that also stack by hand, in any order, over any
//! service: [`breaker`], [`retry`], [`ratelimit`], [`budget`], [`fallback`] and [`health`]. Each is a small
//! crate of its own. [`ai`] has the providers as plain services, and [`Config`] builds a client
//! from TOML. A [`Shield`] guards any async function with the usual layers in one call.

#[cfg(feature = "async-openai")]
pub mod async_openai;
mod client;
mod config;
mod guard;
#[cfg(feature = "reqwest")]
pub mod reqwest;
#[cfg(feature = "rig")]
pub mod rig;

pub use ai_http_service::{
    Api, ChatReply, ChatRequest, ChatStream, ContentFiltered, Credential, Credentials, Delta,
    EmbeddingReply, EmbeddingRequest, FinishReason, Price, PromptTooLong, RerankReply,
    RerankRequest, SavedRequest, SizeLimits, StreamRequest, Timeouts, ToolCall,
};
pub use client::{
    Account, Client, ClientBuilder, Preset, Provider, Record, RecordedAttempt, Tenant, UnknownModel,
};
pub use config::{Config, ConfigError};
pub use guard::{GuardBody, GuardLayer, GuardService};
#[cfg(feature = "redis")]
pub use tower_ai_redis as redis;

pub use ai_http_service as ai;
pub use tower_ai_breaker as breaker;
pub use tower_ai_budget::{self as budget, Period};
#[cfg(feature = "grpc")]
pub use tower_ai_core::grpc;
pub use tower_ai_core::http;
pub use tower_ai_fallback as fallback;
pub use tower_ai_health as health;
pub use tower_ai_ratelimit as ratelimit;
pub use tower_ai_retry as retry;
pub use tower_ai_shield::{self as shield, Failure, Shield};

tower_ai_core::reexport!();
