//! AI providers as tower services.
//!
//! An [`Endpoint`] sends one [`ChatRequest`] to an OpenAI-compatible server, OpenAI's Responses API,
//! Anthropic or Gemini, and turns whatever comes back into a reply or a [verdict](tower_ai_core::Verdict). It has no
//! resilience of its own: put the tower-ai layers around it, with [`Ai`] as their classifier. If
//! you have a client already, [`InspectLayer`] gives the same verdicts over any HTTP service.
//!
//! ```
//! use ai_http_service::{Api, ChatRequest, Endpoint};
//! use tower::ServiceExt;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let canned = tower::service_fn(|_| async {
//! #     let body = r#"{"choices":[{"message":{"content":"At noon."}}]}"#;
//! #     Ok::<_, std::io::Error>(http::Response::new(body.to_owned()))
//! # });
//! let local = Endpoint::builder("local", Api::OpenAi, "http://127.0.0.1:8080/v1", "smollm2")
//! #   .transport(canned)
//!     .build()?;
//! let reply = local.oneshot(ChatRequest::from("When is low tide?")).await?;
//! println!("{} (from {})", reply.text(), reply.source());
//! # assert_eq!(reply.text(), "At noon.");
//! # Ok(())
//! # }
//! ```

mod api;
mod chat;
mod classify;
mod compact;
mod credentials;
mod dialect;
mod embedding;
mod endpoint;
mod error;
mod fields;
mod inspect;
mod limits;
mod operation;
mod options;
mod payload;
mod price;
mod quirks;
mod read;
mod reasoning;
mod receipt;
mod rerank;
mod secrets;
mod tokens;
mod transport;

#[doc(no_inline)]
pub use ::http::StatusCode;
pub use api::{Api, Counting};
#[doc(no_inline)]
pub use bytes::Bytes;
pub use chat::{
    ChatReply, ChatRequest, ChatStream, Delta, FinishReason, OpenAiEvents, ReasoningEffort, Relay,
    Relayed, SavedRequest, StreamRequest, ToolCall, ToolCallDelta, ToolChoice,
};
pub use classify::Ai;
pub use credentials::{Credential, Credentials, Unsigned};
pub use embedding::{EmbeddingReply, EmbeddingRequest};
pub use endpoint::{CallLimits, Endpoint, EndpointBuilder, OutputBounds};
pub use error::{ContentFiltered, PromptTooLong, ProviderError};
#[doc(no_inline)]
pub use http_body_util::Full;
pub use inspect::{InspectBody, InspectLayer, InspectService};
pub use limits::{SizeLimits, Timeouts};
pub use options::RequestOptions;
pub use price::Price;
pub use rerank::{RerankReply, RerankRequest};
#[doc(no_inline)]
pub use serde_json::Value;
pub use tokens::{estimate_json_tokens, estimate_tokens};
pub use transport::{Transport, TransportBody, TransportBuilder};

tower_ai_core::reexport!();
