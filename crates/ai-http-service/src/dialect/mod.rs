//! The APIs that providers speak. Each is one module behind [`Dialect`].
//!
//! A request is held as an OpenAI chat body. [`openai`] sends it nearly as it is, and the others
//! write theirs from a [`plan`], which is that body taken apart.
//!
//! Prompts are borrowed while a request is written, and serialised once.

mod anthropic;
mod chat;
mod effort;
mod gemini;
mod ids;
mod json;
mod openai;
mod plan;
mod responses;

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tower_ai_core::{Error, Verdict};

use crate::EmbeddingRequest;
use crate::error::unsent;
use crate::fields::Fields;
use crate::read::document::Document;
use crate::read::{Reader, ReplyFault};
pub(crate) use anthropic::vertex;
pub(crate) use chat::{Chat, Notes};
pub(crate) use openai::echoes;
pub(crate) use plan::is_blank;

/// Everything that differs between APIs.
pub(crate) trait Dialect {
    /// The paths for chat, streams and embeddings, under the base URL.
    fn paths(&self, model: &str, embedding_model: &str) -> [String; 3];

    /// The header that carries the key.
    fn key_header(&self) -> &'static str {
        "authorization"
    }

    /// A header that every request needs.
    fn version_header(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// The output cap to send if no other is set, where every chat request must state one.
    fn default_cap(&self, _model: &str, _fields: [&Fields; 3]) -> Option<u32> {
        None
    }

    /// The output cap, if `fields` state it in the API's own terms.
    fn native_cap(&self, _fields: &Fields) -> Option<u32> {
        None
    }

    /// How many answers `fields` ask for in the API's own terms.
    fn native_choices(&self, _fields: &Fields) -> Option<u64> {
        None
    }

    /// How the API's own token limits count a call.
    fn counting(&self) -> Counting {
        Counting::LargerOfInputAndCap
    }

    fn write_chat(&self, chat: &Chat<'_>) -> Written;

    fn write_embeddings(&self, request: &EmbeddingRequest, model: &str) -> Written;

    /// Whether a `whole` reply, or else an event of a stream, is in this dialect.
    fn recognises(&self, document: &Document<'_>, whole: bool) -> bool;

    /// Tells `reader` what a document that it recognises means.
    fn read(
        &self,
        reader: &mut Reader,
        document: &Document<'_>,
        whole: bool,
    ) -> Result<(), ReplyFault>;
}

/// The API that a provider speaks. It serialises as `openai`, `anthropic`, `gemini` or `responses`.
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
    /// OpenAI's Responses, which its newest models need for tools. It is asked to store nothing.
    Responses,
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OpenAi => "openai",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
            Self::Responses => "responses",
        })
    }
}

/// What a provider takes from its token limits for a call.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counting {
    InputAndOutput,
    LargerOfInputAndCap,
    UncachedInputAndOutput,
    Input,
}

/// Why a request is not sent.
pub(crate) enum Unsendable {
    /// The API has no way to say this.
    Unfit(String),
    /// No API would take it.
    Invalid(String),
}

/// A request's body or a part of one, or why it cannot be written.
pub(crate) type Written<T = Bytes> = Result<T, Unsendable>;

fn unfit<T>(what: impl Into<String>) -> Written<T> {
    Err(Unsendable::Unfit(what.into()))
}

fn invalid<T>(problem: impl Into<String>) -> Written<T> {
    Err(Unsendable::Invalid(problem.into()))
}

/// A name that the caller chose, fit for an error message.
fn quoted(name: &str) -> String {
    format!("`{}`", name.escape_debug().take(64).collect::<String>())
}

fn to_bytes(body: &impl Serialize, size: usize) -> Written {
    // Room for escapes, so that a long prompt is not moved as the buffer grows.
    let room = size + size / 8 + 256;
    let mut json = Vec::with_capacity(room);
    match serde_json::to_writer(&mut json, body) {
        Ok(()) => {
            // It is held for as long as the call, and may have doubled.
            json.shrink_to(room.max(json.len()));
            Ok(json.into())
        }
        Err(error) => invalid(error.to_string()),
    }
}

impl Api {
    pub(crate) const ALL: [Self; 4] =
        [Self::OpenAi, Self::Gemini, Self::Responses, Self::Anthropic];

    pub(crate) fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::OpenAi => &openai::OpenAi,
            Self::Anthropic => &anthropic::Anthropic,
            Self::Gemini => &gemini::Gemini,
            Self::Responses => &responses::Responses,
        }
    }

    pub(crate) fn chat(self, chat: &Chat<'_>) -> Result<Bytes, Error> {
        let written = if chat.request.messages().next().is_none() {
            invalid("the request has no messages")
        } else {
            self.dialect().write_chat(chat)
        };
        written.map_err(|refusal| self.refuse(refusal))
    }

    pub(crate) fn embeddings(
        self,
        request: &EmbeddingRequest,
        model: &str,
    ) -> Result<Bytes, Error> {
        // A clone, so that the request itself does not stay parsed while it waits.
        let request = &request.clone();
        let written = if request.inputs().is_empty() {
            invalid("the request has no input")
        } else if request.fields.get("encoding_format") == Some("base64_binary") {
            unfit("vectors of bits")
        } else {
            self.dialect().write_embeddings(request, model)
        };
        written.map_err(|refusal| self.refuse(refusal))
    }

    fn refuse(self, refusal: Unsendable) -> Error {
        match refusal {
            Unsendable::Unfit(what) => unsent(
                Verdict::Unfit,
                format!("the {self} API cannot express {what}"),
            ),
            Unsendable::Invalid(problem) => unsent(Verdict::Invalid, problem),
        }
    }
}
