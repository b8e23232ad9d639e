//! A [`Client`](tower_ai::Client) as an HTTP service that speaks the providers' own APIs.
//!
//! A program keeps its SDK, and gets fail-over across vendors, quotas, budgets and records.
//! [`ClientService`] goes beneath async-openai, rig or reqwest in the same process, or is mounted in a
//! server for clients that take only a URL.
//!
//! ```
//! use tower_ai::{Client, Provider};
//! use tower_ai_serve::ClientService;
//!
//! let ai = Client::builder()
//!     .provider(Provider::openai_compatible("local", "http://127.0.0.1:8080/v1", "smollm2"))
//!     .build()?;
//! let app: axum::Router = axum::Router::new().nest_service("/ai", ClientService::new(ai));
//! # Ok::<(), tower_ai::SettingError>(())
//! ```
//!
//! A Messages or Responses request goes to a provider of that API as it came, and so does the reply.
//! For any other provider it is put in chat's terms, which the client writes in every dialect, and the
//! reply is written in the caller's API.

mod answer;
mod error;
mod events;
mod messages;
mod models;
mod options;
mod response;
mod responses;
mod route;
mod service;
mod translate;

pub use error::refusal;
pub use options::request_id;
pub use response::ServiceBody;
pub use service::ClientService;
