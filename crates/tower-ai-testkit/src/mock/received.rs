use std::{fmt, io};

use http::{HeaderMap, Method, Request};
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::Value;
use tokio::time::Instant;
use tower_ai_core::BoxError;

const MAX_BODY: usize = 64 << 20;

/// A request as the mock saw it. A body of over 64 MiB fails the call and is not recorded.
#[derive(Clone)]
#[non_exhaustive]
pub struct Received {
    /// When it arrived, on tokio's clock.
    pub at: Instant,
    /// The method.
    pub method: Method,
    /// The path, without the query.
    pub path: String,
    /// The query, without its `?`.
    pub query: Option<String>,
    /// The headers, keys included.
    pub headers: HeaderMap,
    /// The body, or `Null` if it was not JSON.
    pub body: Value,
}

impl Received {
    pub(super) async fn read<B>(request: Request<B>) -> io::Result<Self>
    where
        B: Body,
        B::Error: Into<BoxError>,
    {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_BODY)
            .collect()
            .await
            .map_err(|error| {
                if error.is::<LengthLimitError>() {
                    return io::Error::other("the mock takes request bodies of up to 64 MiB");
                }
                io::Error::other(error)
            })?;
        Ok(Self {
            at: Instant::now(),
            method: head.method,
            path: head.uri.path().to_owned(),
            query: head.uri.query().map(str::to_owned),
            headers: head.headers,
            body: serde_json::from_slice(&body.to_bytes()).unwrap_or_default(),
        })
    }

    /// The text of the conversation's last turn, in any dialect.
    pub fn prompt(&self) -> String {
        let last = self.turns().last();
        last.map(texts).unwrap_or_default().concat()
    }

    /// The messages, contents or items of a chat.
    pub(super) fn turns(&self) -> &[Value] {
        let input = self
            .body
            .get("input")
            .filter(|_| self.path.ends_with("/responses"));
        match self
            .body
            .get("messages")
            .or(self.body.get("contents"))
            .or(input)
        {
            Some(Value::Array(turns)) => turns,
            // The Responses API takes a lone prompt too.
            _ => input.map_or(&[], std::slice::from_ref),
        }
    }

    /// A header's value, if it is there and is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Whether it asks for a stream, in any dialect.
    pub fn is_stream(&self) -> bool {
        self.body["stream"] == true || self.path.ends_with(":streamGenerateContent")
    }
}

// Keys and prompts stay out of test logs.
impl fmt::Debug for Received {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Received")
            .field("at", &self.at)
            .field("method", &self.method)
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}

/// The text that a model would read in a request, or in a part of one, in any dialect.
pub(super) fn texts(value: &Value) -> Vec<&str> {
    const HOLDERS: [&str; 9] = [
        "system",
        "systemInstruction",
        "messages",
        "contents",
        "requests",
        "input",
        "content",
        "parts",
        "text",
    ];
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(_) => HOLDERS.iter().flat_map(|key| texts(&value[key])).collect(),
        _ => Vec::new(),
    }
}
