//! Writes a request in each provider's terms. Prompts are borrowed, and serialised once.

mod anthropic;
mod gemini;
mod json;
mod openai;
mod plan;

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tower_ai_core::{Error, Verdict};

use crate::error::unsent;
use crate::fields::Fields;
use crate::tokens::json_size;
use crate::{ChatRequest, EmbeddingRequest};

/// The API that a provider speaks. It serialises as `openai`, `anthropic` or `gemini`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Api {
    /// OpenAI's chat completions, which most relays and local servers speak too.
    #[default]
    OpenAi,
    /// Anthropic's messages.
    Anthropic,
    /// Google's `generateContent`.
    Gemini,
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OpenAi => "openai",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
        })
    }
}

/// A chat request, and what one provider adds to it.
pub(crate) struct Chat<'a> {
    pub(crate) request: &'a ChatRequest,
    pub(crate) model: &'a str,
    pub(crate) params: &'a Fields,
    pub(crate) cap: Option<u32>,
    pub(crate) cap_field: &'a str,
    pub(crate) stream: bool,
}

/// Why a request is not sent.
enum Refusal {
    /// The API has no way to say this.
    Unfit(String),
    /// No API would take it.
    Invalid(String),
}

type Written<T = Bytes> = Result<T, Refusal>;

fn unfit<T>(what: impl Into<String>) -> Written<T> {
    Err(Refusal::Unfit(what.into()))
}

fn invalid<T>(problem: impl Into<String>) -> Written<T> {
    Err(Refusal::Invalid(problem.into()))
}

/// A name that the caller chose, fit for an error message.
fn quoted(name: &str) -> String {
    format!("`{}`", name.escape_debug().take(64).collect::<String>())
}

fn to_bytes(body: &impl Serialize, size: usize) -> Written {
    // Room for escapes, so that a long prompt is not moved as the buffer grows.
    let mut json = Vec::with_capacity(size + size / 8 + 256);
    match serde_json::to_writer(&mut json, body) {
        Ok(()) => Ok(json.into()),
        Err(error) => invalid(error.to_string()),
    }
}

impl Api {
    /// The paths for chat, streams and embeddings, under the base URL.
    pub(crate) fn paths(self, model: &str, embedding_model: &str) -> [String; 3] {
        match self {
            Self::OpenAi => {
                ["chat/completions", "chat/completions", "embeddings"].map(String::from)
            }
            Self::Anthropic => ["messages"; 3].map(String::from),
            Self::Gemini => [
                format!("{}:generateContent", gemini::resource(model)),
                format!("{}:streamGenerateContent?alt=sse", gemini::resource(model)),
                format!("{}:batchEmbedContents", gemini::resource(embedding_model)),
            ],
        }
    }

    pub(crate) fn chat(self, chat: &Chat<'_>) -> Result<Bytes, Error> {
        let written = match self {
            _ if chat.request.messages.is_empty() => invalid("the request has no messages"),
            Self::OpenAi => openai::chat(chat),
            Self::Anthropic => anthropic::chat(chat),
            Self::Gemini => gemini::chat(chat),
        };
        written.map_err(|refusal| self.refuse(refusal))
    }

    pub(crate) fn embeddings(
        self,
        request: &EmbeddingRequest,
        model: &str,
    ) -> Result<Bytes, Error> {
        let size = json_size(&request.input);
        let written = match self {
            _ if request.inputs().is_empty() => invalid("the request has no input"),
            Self::OpenAi => openai::embeddings(request, model, size),
            Self::Anthropic => unfit("embeddings"),
            Self::Gemini => gemini::embeddings(request, model, size),
        };
        written.map_err(|refusal| self.refuse(refusal))
    }

    fn refuse(self, refusal: Refusal) -> Error {
        match refusal {
            Refusal::Unfit(what) => unsent(
                Verdict::Unfit,
                format!("the {self} API cannot express {what}"),
            ),
            Refusal::Invalid(problem) => unsent(Verdict::Invalid, problem),
        }
    }
}
