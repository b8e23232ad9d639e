//! Rehearse failures before they happen: a scriptable AI provider.
//!
//! [`MockProvider`] answers as OpenAI, Anthropic or Gemini would. It is a plain tower service, so
//! it runs on tokio's paused clock, and it can also [listen](MockProvider::listen) on loopback.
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

mod hint;
mod mock;

pub use mock::{
    Ending, MockBody, MockProvider, MockProviderBuilder, MockServer, MockStatus, Received, Reply,
};
