//! Statistics, alerts, metrics and a status page for any tower service, in bounded memory.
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
//!
//! # Metrics
//!
//! These names follow `tower_ai_provider_`, with a `provider` label, or `tower_ai_overall_`.
//!
//! | Counter | Other labels, or what it counts |
//! |---|---|
//! | `calls_total` | `verdict`, or `abandoned` |
//! | `tokens_total` | `type`: `input`, `output` |
//! | `cost_microdollars_total`, `unpriced_total` | the cost, and the calls that it leaves out |
//! | `lost_total`, `lost_microdollars_total` | a provider's calls that lost to a rival, and their cost |
//! | `overruled_total` | a provider's refusals of requests that another answered |
//! | `degraded_total`, `incidents_total` | cached or static answers; incidents |
//!
//! | Gauge | Other labels, and value |
//! |---|---|
//! | `condition` | `condition`; 1 for the present one |
//! | `open_calls` | `state`: `waiting`, `late` (a part of `waiting`), `streaming` |
//! | `availability_ratio` | NaN with no data |
//! | `circuit_state` | `circuit`; 0 closed, 1 half-open, 2 open |
//! | `quota_left` | `quota`: `requests`, `tokens` |
//! | `limiter_calls` | `state`: `in_flight`, `queued` |
//! | `queue_wait_seconds`, `paused_seconds` | the longest wait in the queue, and what is left of a pause |
//! | `alert_firing` | `alert`; 0 or 1 |
//!
//! The histograms are `latency_seconds`, of successes and timeouts, and `first_token_seconds`.
//!
//! Spend is in `requests_total`, `unserved_total`, `tokens_total` and `cost_microdollars_total`,
//! after `tower_ai_model_` with a `model` label or `tower_ai_tenant_` with a `tenant` label.

mod alert;
mod budgets;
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
mod requests;
mod settings;
mod snapshot;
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
pub use budgets::BudgetLeft;
pub use builder::HealthBuilder;
pub use figures::{
    Calls, Circuit, CircuitChange, Condition, Failure, Latency, QuotaLeft, QuotaLimit,
};
pub use future::ResponseFuture;
pub use headline::Headline;
pub use health::Health;
pub use incident::Incident;
pub use layer::{HealthLayer, HealthService};
pub use monitor::Monitor;
pub use now::Now;
pub use requests::step::{Reason, Step, StepKind};
pub use requests::unanswered::WaitingRequest;
pub use requests::{Concern, Request};
pub use spend::Spend;
pub use status::Status;
pub use summary::Summary;
pub use trouble::Trouble;
pub use {tower_ai_breaker as breaker, tower_ai_ratelimit as ratelimit};

tower_ai_core::reexport!();
