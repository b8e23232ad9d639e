//! What a request asks for, and whose shapes its caller expects.

use http::{Method, Request};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route<'a> {
    Chat,
    Messages,
    Responses,
    Embeddings,
    Rerank,
    Models,
    Model(&'a str),
}

/// The shape of errors and events.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    Chat,
    Messages,
    Responses,
}

/// The path after the API's root. SDKs keep their usual base URL, which may or may not end in `/v1`.
fn operation(path: &str) -> &str {
    path.split_once("/v1/")
        .map_or(path.trim_start_matches('/'), |(_, rest)| rest)
}

impl<'a> Route<'a> {
    pub(crate) fn of(path: &'a str) -> Option<Self> {
        Some(match operation(path) {
            "chat/completions" => Self::Chat,
            "messages" => Self::Messages,
            "responses" => Self::Responses,
            "embeddings" => Self::Embeddings,
            "rerank" => Self::Rerank,
            "models" => Self::Models,
            other => Self::Model(other.strip_prefix("models/")?),
        })
    }

    pub(crate) fn method(self) -> Method {
        match self {
            Self::Models | Self::Model(_) => Method::GET,
            _ => Method::POST,
        }
    }
}

impl Protocol {
    pub(crate) fn of<B>(request: &Request<B>) -> Self {
        match operation(request.uri().path()).split('/').next() {
            Some("messages") => Self::Messages,
            Some("responses") => Self::Responses,
            Some("chat" | "embeddings" | "rerank") => Self::Chat,
            _ if request.headers().contains_key("anthropic-version") => Self::Messages,
            _ => Self::Chat,
        }
    }
}
