//! Rehearse failures before they happen: a scriptable AI provider, and chaos for real services.
//!
//! [`MockProvider`] answers as OpenAI, Anthropic or Gemini would. It is a plain tower service, so
//! it runs on tokio's paused clock, and it can also [listen](MockProvider::listen) on loopback.
//! [`Chaos`] injects seeded faults into any service with [`ChaosLayer`], or into an HTTP one with
//! [`HttpChaosLayer`].
//!
//! ```
//! use http_body_util::BodyExt;
//! use tower::ServiceExt;
//! use tower_ai_testkit::{MockProvider, Reply};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mock = MockProvider::new(Reply::echo());
//! mock.push(Reply::status(503));
//!
//! let chat = r#"{"model": "m", "messages": [{"role": "user", "content": "ping"}]}"#;
//! let request = http::Request::post("/v1/chat/completions").body(chat.to_owned())?;
//! assert_eq!(mock.clone().oneshot(request.clone()).await?.status(), 503);
//!
//! let body = mock.clone().oneshot(request).await?.collect().await?.to_bytes();
//! let reply: serde_json::Value = serde_json::from_slice(&body)?;
//! assert_eq!(reply["choices"][0]["message"]["content"], "ping");
//! assert_eq!(mock.calls(), 2);
//! # Ok(()) }
//! ```

mod chaos;
mod hint;
mod mock;

pub use chaos::{
    Chaos, ChaosBody, ChaosBuilder, ChaosFuture, ChaosLayer, ChaosService, ChaosStatus, Fault,
    HttpChaosFuture, HttpChaosLayer, HttpChaosService, Injected,
};
pub use mock::{
    Ending, MockBody, MockProvider, MockProviderBuilder, MockServer, MockStatus, Received, Reply,
};
#[doc(no_inline)]
pub use {
    bytes::Bytes,
    http::{HeaderMap, Method, Request, Response, StatusCode},
    serde_json::Value,
    tokio::time::Instant,
};

tower_ai_core::reexport!();
