//! The APIs that providers speak. Each is one module behind [`Dialect`].
//!
//! A request is held as an OpenAI chat body. [`openai`] sends it nearly as it is, and the others
//! write theirs from a [`plan`], which is that body taken apart.
//!
//! Prompts are borrowed while a request is written, and serialised once.
//!
//! An endpoint reads with its own dialect first, and tries the others for relays that answer in one
//! of those. What differs between servers of one API is data: a list of quirks, which starts from a
//! table of hosts and grows from refusals.

mod anthropic;
mod chat;
mod effort;
mod gemini;
mod ids;
pub(crate) mod interface;
mod json;
mod native;
mod openai;
mod plan;
mod responses;
mod sampling;
pub(crate) mod written;

use bytes::Bytes;
use tower_ai_core::{Error, Verdict};

use crate::EmbeddingRequest;
use crate::api::{Api, Counting};
use crate::chat::Native;
use crate::error::unsent;
pub(crate) use anthropic::vertex;
pub(crate) use chat::{Chat, Notes};
use interface::Dialect;
pub(crate) use json::is_blank;
pub(crate) use sampling::refused_sampling;
use written::{Unsendable, invalid, unfit};

impl Api {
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

    /// `chat` is a request with a turn and no fields, which stands in for `native`.
    pub(crate) fn native(self, chat: &Chat<'_>, native: &Native) -> Result<Bytes, Error> {
        let written = match self.dialect().native_form() {
            Some(form) => native::write(chat, form, &self.chat(chat)?, native),
            None => unfit("another API's request"),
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
