//! Statistics, alerts, metrics and a status page for any tower service, in fixed memory.
//!
//! A [`Health`] has a [`Monitor`] for each provider, and a [`HealthLayer`] feeds one. Read the
//! result as a [`Status`] with its [`Incident`]s, as an HTML [page](Health::page), as
//! [alerts](Health::on_alert), through the `metrics` facade, or in `tracing` spans and events.
//!
//! ```
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_ai_health::{Health, HealthLayer};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower_ai_health::BoxError> {
//! let health = Health::new();
//! health.on_alert(|alert| eprintln!("{alert}"));
//!
//! let service = ServiceBuilder::new()
//!     .layer(HealthLayer::new(health.provider("parser")))
//!     .service_fn(|text: &'static str| async move { text.parse::<u32>() });
//! service.clone().oneshot("7").await?;
//! service.oneshot("seven").await.unwrap_err();
//!
//! assert_eq!(health.status().providers[0].error_rate, Some(0.5));
//! assert!(health.page().contains("invalid digit"));
//! # Ok(())
//! # }
//! ```
//!
//! [`Calls`] says which verdicts count as errors, and [`Summary::availability`] what counts as down.

mod alert;
mod builder;
mod call;
mod circuits;
mod epoch;
mod figures;
mod future;
mod headline;
mod health;
mod hub;
mod incident;
mod layer;
mod ledger;
mod meters;
mod monitor;
mod now;
mod page;
mod present;
mod recent;
mod settings;
mod spend;
mod status;
mod subject;
mod summary;
mod timeline;
mod trace;
mod trouble;
mod waiting;
mod wire;
mod words;

pub use alert::{Alert, AlertKind};
pub use builder::HealthBuilder;
pub use figures::{Calls, Circuit, CircuitChange, Condition, Failure, Latency, QuotaLeft};
pub use future::ResponseFuture;
pub use headline::Headline;
pub use health::Health;
pub use incident::Incident;
pub use layer::{HealthLayer, HealthService};
pub use monitor::Monitor;
pub use now::Now;
pub use spend::Spend;
pub use status::Status;
pub use summary::Summary;
pub use trouble::Trouble;
pub use {tower_ai_breaker as breaker, tower_ai_ratelimit as ratelimit};

tower_ai_core::reexport!();
